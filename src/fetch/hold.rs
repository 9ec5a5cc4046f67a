//! Tells the time that the proxy holds a request from the time that its site takes to answer.

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct HoldTime {
    ended_at: Mutex<Option<Instant>>,
}

impl HoldTime {
    /// When the request went to its site. `None` while the proxy has it, before an attempt or
    /// between two.
    pub fn ended_at(&self) -> Option<Instant> {
        *self.ended_at.lock()
    }

    /// The request counts as being with its site until the result is dropped.
    pub fn suspend(&self) -> impl Drop {
        *self.ended_at.lock() = Some(Instant::now());
        scopeguard::guard(self, |hold| *hold.ended_at.lock() = None)
    }
}
