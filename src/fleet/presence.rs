//! Whether this daemon has kept in touch with the others of its state directory. One that has not,
//! as after Ctrl-Z, may have missed a pause and lost its budgets, and sends nothing until it knows.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// It is less than the silence after which the hub gives a daemon's budgets to others.
pub(super) const AWAY_AFTER: Duration = Duration::from_millis(1250);
/// The connection gives up on finding a hub well before this.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Stay {
    since: Instant,
    confirmed_at: Instant,
}

/// It holds nothing back until it is first renewed.
#[derive(Default)]
pub struct Presence(watch::Sender<Option<Stay>>);

impl Stay {
    fn is_over(&self) -> bool {
        self.confirmed_at.elapsed() > AWAY_AFTER
    }
}

impl Presence {
    /// Notes a word from the hub. False if the daemon must catch up first.
    pub(super) fn confirm(&self) -> bool {
        let mut is_present = false;
        self.0.send_if_modified(|stay| {
            if let Some(stay) = stay.as_mut().filter(|stay| !stay.is_over()) {
                stay.confirmed_at = Instant::now();
                is_present = true;
            }
            false
        });
        is_present
    }

    /// Call once all that the daemon may have missed has been applied.
    pub fn renew(&self) {
        let now = Instant::now();
        self.0.send_modify(|stay| {
            let unbroken = stay.filter(|stay| !stay.is_over());
            *stay = Some(Stay {
                since: unbroken.map_or(now, |stay| stay.since),
                confirmed_at: now,
            });
        });
    }

    /// For a daemon that has no hub to hear from, and keeps to a share instead.
    pub(super) fn waive(&self) {
        self.0.send_replace(None);
    }

    /// When the daemon last came back. `Err` while it is away.
    pub fn since(&self) -> Result<Option<Instant>, Away> {
        match *self.0.borrow() {
            Some(stay) if stay.is_over() => Err(Away),
            stay => Ok(stay.map(|stay| stay.since)),
        }
    }

    pub async fn regained(&self) {
        let mut changes = self.0.subscribe();
        let is_back = |stay: &Option<Stay>| !stay.as_ref().is_some_and(Stay::is_over);
        let is_late = timeout(LONGEST_WAIT, changes.wait_for(is_back))
            .await
            .is_err();
        if is_late {
            self.waive();
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Away;

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_word_that_comes_after_an_absence_does_not_end_it() {
        let presence = Presence::default();
        presence.renew();
        let began = Instant::now();
        for _ in 0..5 {
            sleep(AWAY_AFTER / 2).await;
            assert!(presence.confirm());
        }
        assert_eq!(presence.since(), Ok(Some(began)));
        sleep(2 * AWAY_AFTER).await;
        assert!(!presence.confirm() && presence.since() == Err(Away));
        presence.renew();
        assert_eq!(presence.since(), Ok(Some(Instant::now())));
    }
}
