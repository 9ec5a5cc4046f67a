//! Tells the user when their scraper's timeout is shorter than the waits that politeness takes.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::net::origin::Host;

/// One hang-up is a Ctrl-C; several are a timeout.
const HANG_UPS_BEFORE_ADVICE: u32 = 3;
const ADVICE_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct TimeoutWarning(Mutex<Option<(Instant, u32)>>);

impl TimeoutWarning {
    pub fn note(&self, host: &Host, waited: Duration) {
        let mut spell = self.0.lock();
        spell.take_if(|(began, _)| began.elapsed() > ADVICE_INTERVAL);
        let (_, hang_ups) = spell.get_or_insert((Instant::now(), 0));
        *hang_ups = hang_ups.saturating_add(1);
        if *hang_ups == HANG_UPS_BEFORE_ADVICE {
            tracing::warn!(
                host = host.as_str(),
                waited_ms = waited.as_millis() as u64,
                "clients keep hanging up while their requests wait; raise the scraper's timeout above `max_wait`, or lower `max_wait`"
            );
        }
    }
}
