//! Notices when the gate's thread has had nothing to do for a while, and costs no wake-up after that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

/// For how long the thread must have been quiet, and what it then does.
pub type WhenQuiet = (Duration, fn());

#[derive(Default)]
pub struct WakeUps {
    count: AtomicU64,
    next: Notify,
}

impl WakeUps {
    /// For the runtime to call each time that its thread wakes.
    pub fn add_one(&self) {
        self.count.fetch_add(1, Ordering::Relaxed);
        self.next.notify_waiters();
    }

    pub async fn act_when_quiet(self: Arc<Self>, (delay, action): WhenQuiet) {
        // The timer may wake the thread once before it is due.
        const BY_THE_TIMER: u64 = 2;
        loop {
            let before = self.count.load(Ordering::Relaxed);
            tokio::time::sleep(delay).await;
            if self.count.load(Ordering::Relaxed) - before <= BY_THE_TIMER {
                action();
                self.next.notified().await;
            }
        }
    }
}
