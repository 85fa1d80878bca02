//! Lets a relay see with one system call whether its supervisor may have something to tell.
//!
//! A refusal is announced before the server can notice it. So a relay that sees no news when it has an answer knows that
//! the call has met none, and need not ask.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use rustix::event::{EventfdFlags, epoll, eventfd};

#[derive(Clone)]
pub struct News {
    announced: Arc<OwnedFd>,
    /// Holds `announced`, and the watch on the server's home.
    epoll: Arc<OwnedFd>,
}

impl News {
    pub fn new() -> Result<Self> {
        let announced = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let news = Self::from_descriptors(announced, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        news.include(news.announced.as_fd())?;
        Ok(news)
    }

    pub(super) fn from_descriptors(announced: OwnedFd, epoll: OwnedFd) -> Self {
        Self { announced: announced.into(), epoll: epoll.into() }
    }

    /// For [`super::Greeting`].
    pub fn descriptors(&self) -> Result<[OwnedFd; 2]> {
        Ok([self.announced.try_clone()?, self.epoll.try_clone()?])
    }

    /// From now on there is news whenever `source` is readable.
    pub(crate) fn include(&self, source: BorrowedFd) -> Result<()> {
        Ok(epoll::add(&self.epoll, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
    }

    pub(crate) fn announce(&self) {
        // It fails only if the count is at its greatest, and then it is readable anyway.
        let _ = rustix::io::write(&self.announced, &1_u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&self.announced, &mut [0; 8]);
    }
}

/// It is readable while there is news.
impl AsFd for News {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
