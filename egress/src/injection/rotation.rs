//! A secret whose file can get a new token while its server runs. The server keeps the placeholder that it has.

use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::{Scrubber, Secret};

/// A replaced token may be valid for some time yet, so it is still taken out of replies.
const MAX_REMEMBERED: usize = 4;

pub(super) struct Rotation {
    /// The wrapper keeps [`Secret`] as safe to unwind past as it was released.
    read_file: AssertUnwindSafe<Box<dyn Fn() -> Result<String> + Send + Sync>>,
    /// The newest is last. Each has a placeholder of its own length, for replies.
    later: Mutex<Vec<Secret>>,
}

impl Secret {
    /// From now on each request has what `read_file` returns at that time, unless that is empty.
    pub fn follow(&mut self, read_file: impl Fn() -> Result<String> + Send + Sync + 'static) {
        self.rotation = Some(Rotation { read_file: AssertUnwindSafe(Box::new(read_file)), later: Mutex::default() });
    }

    /// `scrubber` learns of the tokens that have come since the start.
    pub(crate) fn as_it_is_now(&self, scrubber: &mut Scrubber) -> Result<Self> {
        let mut now = Self { real: self.real.clone(), placeholder: self.placeholder.clone(), rotation: None };
        let Some(Rotation { read_file, later }) = &self.rotation else { return Ok(now) };
        let mut later = later.lock().unwrap_or_else(PoisonError::into_inner);
        // A file is empty for a moment while it is written, and some are removed once the server has started.
        let text = (read_file.0)()?;
        let token = text.trim();
        if !token.is_empty() && token != later.last().unwrap_or(self).real {
            later.push(Self::new(token.to_owned())?);
            if later.len() > MAX_REMEMBERED {
                later.remove(0);
            }
        }
        for secret in later.iter() {
            scrubber.add_secret(secret);
            now.real.clone_from(&secret.real);
        }
        Ok(now)
    }
}
