//! The pages that a server wants opened in the user's browser. Each yes opens one, and nothing is stored.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use anyhow::{Context, Result};
use bulkhead_policy::{Grantee, OPEN_PAGE, Permission};
use bulkhead_profiles::{Dirs, Offer, Page};
use bulkhead_relay::Standing;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};
use tempfile::TempPath;

use super::supervisor::Supervisor;
use crate::approvals::requests::Request;

/// Further ones are told, but cannot be opened.
const MAX_KEPT: usize = 50;

pub struct Pages<'a> {
    grantee: &'a Grantee,
    dirs: &'a Dirs,
    /// By name, the last that the server has asked for.
    waiting: BTreeMap<String, Page>,
    /// The origins that the user has said no to in this session.
    denied: Vec<String>,
    opened: Vec<String>,
    pipe: Option<TempPath>,
}

/// `None` for any other offer.
pub fn page_of(offer: &Offer) -> Option<&str> {
    offer.permissions.first().filter(|it| it.key == OPEN_PAGE).map(|it| it.value.as_str())
}

fn origin_in(name: &str) -> &str {
    name.split('+').next().unwrap_or(name)
}

impl<'a> Pages<'a> {
    pub fn new(grantee: &'a Grantee, dirs: &'a Dirs) -> Self {
        Self { grantee, dirs, waiting: BTreeMap::new(), denied: Vec::new(), opened: Vec::new(), pipe: None }
    }

    /// For a server that is about to start. Returns the pipe's path, and the relay's end of it.
    pub fn make_pipe(&mut self) -> Result<(std::path::PathBuf, OwnedFd)> {
        let make = |path: &std::path::Path| Ok(mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?);
        let pipe = tempfile::Builder::new().prefix("pages-").make_in(&self.dirs.state, make)?.into_temp_path();
        // Open for writing too, or it would be at its end each time that a writer has closed it.
        let end = open(&*pipe, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        Ok((self.pipe.insert(pipe).to_path_buf(), end))
    }

    pub fn add(&mut self, page: Page) {
        if self.waiting.len() < MAX_KEPT {
            self.opened.retain(|opened| *opened != page.name);
            self.waiting.insert(page.name.clone(), page);
        }
    }

    pub fn standing(&self, name: &str) -> Standing {
        if self.denied.iter().any(|denied| denied == origin_in(name)) {
            Standing::Denied
        } else if self.opened.iter().any(|opened| opened == name) {
            Standing::Allowed
        } else {
            Standing::Open
        }
    }

    pub fn deny(&mut self, name: &str) {
        self.denied.push(origin_in(name).into());
        self.close(name);
    }

    pub fn has_been_opened(&mut self, name: &str) {
        self.opened.push(name.into());
        self.close(name);
    }

    /// Forwards its ports, and returns its address. It waits until [`Self::has_been_opened`].
    pub fn prepare(&self, name: &str, supervisor: Option<&mut Supervisor>) -> Result<String> {
        let page = self.waiting.get(name).context("the server waits for no such page any more")?;
        let supervisor = supervisor.context("no server has been started")?;
        for port in &page.ports {
            supervisor.forward_callback(*port)?;
        }
        Ok(page.address.clone())
    }

    fn close(&mut self, name: &str) {
        self.waiting.remove(name);
        let offer = Offer::of(Permission::new(OPEN_PAGE, name));
        Request { grantee: self.grantee.clone(), offer, time: SystemTime::now() }.close(self.dirs);
    }

    /// For when the server has ended, which alone could have taken a page's answer.
    pub fn close_all(&mut self) {
        for name in std::mem::take(&mut self.waiting).into_keys() {
            self.close(&name);
        }
    }
}
