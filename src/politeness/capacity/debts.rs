//! The waits that pages have run up. Cheap and dear pages each owe their own, so that neither waits
//! for the other's, and while both owe they pay at half the speed.

use crate::politeness::Seconds;

/// No page makes the next wait longer than this, since a large file may say little of the site.
const MAX_DEBT: Seconds = 60.0;
/// To pay for all that was taken in haste would only put the next requests in haste too.
const MAX_DEBT_IN_HASTE: Seconds = 5.0;

#[derive(Clone, Default)]
pub struct Debts {
    /// Of cheap pages and of dear ones, as of `at`.
    owed: [Seconds; 2],
    at: Seconds,
}

impl Debts {
    pub fn due(&self, is_dear: bool) -> Seconds {
        let own = self.owed[usize::from(is_dear)];
        self.at + own + own.min(self.owed[usize::from(!is_dear)])
    }

    /// Idle time earns no credit.
    pub fn pay_until(&mut self, now: Seconds) {
        let passed = (now - self.at).max(0.0);
        let together = self.owed[0].min(self.owed[1]).min(passed / 2.0);
        self.owed = self.owed.map(|owed| (owed - passed + together).max(0.0));
        self.at = now;
    }

    /// Call for a request that could not wait.
    pub fn forgive(&mut self, is_dear: bool) {
        let owed = &mut self.owed[usize::from(is_dear)];
        *owed = owed.min(MAX_DEBT_IN_HASTE);
    }

    /// It counts from the last `pay_until`, so a page's own time in flight goes towards its debt.
    pub fn add(&mut self, is_dear: bool, seconds: Seconds) {
        let owed = &mut self.owed[usize::from(is_dear)];
        *owed = (*owed + seconds).clamp(0.0, MAX_DEBT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cheap_pages_go_at_half_speed_while_a_dear_one_is_paid_for() {
        let mut debts = Debts::default();
        debts.add(true, 9.0);
        assert_eq!((debts.due(false), debts.due(true)), (0.0, 9.0));
        debts.add(false, 1.0);
        assert_eq!((debts.due(false), debts.due(true)), (2.0, 10.0));
        debts.pay_until(4.0);
        assert_eq!((debts.due(false), debts.due(true)), (4.0, 10.0));
    }

    #[test]
    fn a_rest_earns_nothing_and_a_debt_is_bounded() {
        let mut debts = Debts::default();
        debts.pay_until(100.0);
        debts.add(false, 1e9);
        assert_eq!(debts.due(false), 100.0 + MAX_DEBT);
    }
}
