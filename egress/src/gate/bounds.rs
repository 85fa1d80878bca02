//! The server is hostile, so all that it can make the gate hold or wait for is bounded: here, or beside the one
//! function that a bound concerns.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Cause;

const CONNECTIONS: u64 = 2048;
/// Connections that have sent part of a ClientHello or of a request's head.
pub const HANDSHAKES: usize = 128;
pub const HANDSHAKE_BYTES: usize = 32 * 1024;
/// A hello is read anew whenever more of it comes, and each record costs time.
pub const HANDSHAKE_RECORDS: usize = 128;
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// For the name's lookup, the connection and a proxy's answer together.
pub const CONNECT_TIME: Duration = Duration::from_secs(10);

/// Connections to hosts that have a secret. Each holds a few buffers of this size, which also bounds a head.
pub const DECRYPTED: usize = 256;
pub const HTTP_BUFFER: usize = 64 * 1024;

/// Behind a proxy, how long a port other than 80 and 443 is tried directly first.
pub const DIRECT_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);

pub const QUERIES: usize = 256;
/// Lookups that are with the caller's resolver, each on a thread.
pub const LOOKUPS: usize = 32;
pub const LOOKUP_TIME: Duration = Duration::from_secs(8);
/// Behind a proxy the resolver often never answers, and the name can go on without it.
pub const LOOKUP_TIME_BEHIND_PROXY: Duration = Duration::from_secs(2);
/// For SRV and TXT: how many of the caller's name servers are asked, how long each, and how many records are passed on.
pub const NAME_SERVERS: usize = 3;
pub const RECORD_TIME: Duration = Duration::from_secs(3);
pub const RECORDS: usize = 64;
/// Names that a wildcard matched. Those that a rule spells out are never forgotten.
pub const NAMES: usize = 1024;
/// In one answer, of each family. As many fit a plain DNS packet with the longest name.
pub const ADDRESSES: usize = 8;
/// How many of the addresses that a name has had stay good for it.
pub const PAST_ADDRESSES: usize = 64;

/// How long the last bytes of a server that has ended may take.
pub const DRAIN_TIME: Duration = Duration::from_secs(10);
/// Between two tries of something that a server could otherwise make the gate spin on.
pub const PAUSE: Duration = Duration::from_millis(5);

/// Each connection takes two descriptors, so this also raises the process's limit on those, as far as it may.
pub fn connections() -> usize {
    const SPARE: u64 = 400;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (4 * CONNECTIONS).min(maximum.unwrap_or(u64::MAX)).max(current.unwrap_or(u64::MAX));
    let granted = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
        .map_or(current.unwrap_or(0), |()| wanted);
    usize::try_from((granted.saturating_sub(SPARE) / 2).clamp(16, CONNECTIONS)).unwrap_or(0)
}

pub struct Slots {
    taken: Rc<Cell<usize>>,
    capacity: usize,
    what: &'static str,
}

/// Free again when dropped.
pub struct Slot(Rc<Cell<usize>>);

impl Slots {
    pub fn new(capacity: usize, what: &'static str) -> Self {
        Self { taken: Rc::default(), capacity, what }
    }

    pub fn take(&self) -> Result<Slot, Cause> {
        if self.taken.get() >= self.capacity {
            return Err(Cause::TooMany(self.what));
        }
        self.taken.set(self.taken.get() + 1);
        Ok(Slot(self.taken.clone()))
    }

    pub async fn all_free(&self) {
        while self.taken.get() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}
