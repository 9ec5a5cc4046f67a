//! Records when requests were sent: the latest ones, to estimate a limit from.

use crate::politeness::Seconds;

/// Entries. A full history drops its older half, which bounds a host's memory.
const CAPACITY: usize = 256;
/// Seconds. Spans are at least this long, so that they can be divided by.
pub const SHORTEST_SPAN: Seconds = 1e-6;

#[derive(Clone, Debug, Default)]
pub struct SendHistory {
    /// The number of a request and when it was sent, oldest first.
    entries: Vec<(u64, Seconds)>,
}

impl SendHistory {
    pub fn record(&mut self, number: u64, at: Seconds) {
        if self.entries.len() >= CAPACITY {
            self.entries.drain(..CAPACITY / 2);
        }
        self.entries.push((number, at));
        // A fleet's instances report in batches. The nth request is taken to be the nth in time.
        for index in (1..self.entries.len()).rev() {
            if self.entries[index - 1].1 <= at {
                break;
            }
            self.entries[index].1 = self.entries[index - 1].1;
            self.entries[index - 1].1 = at;
        }
    }

    /// The requests before request `number`, as far back as request `first`.
    pub fn before(&self, number: u64, sent_at: Seconds, first: u64) -> RecentSends {
        let earlier = self
            .entries
            .iter()
            .rev()
            .filter(|(older, _)| (first..number).contains(older));
        RecentSends(
            earlier
                .map(|&(older, at)| ((number - older) as f64, (sent_at - at).max(SHORTEST_SPAN)))
                .collect(),
        )
    }
}

/// The requests before a given one, as pairs of a count and the seconds that they span. Both grow
/// along the list.
#[derive(Clone, Debug, Default)]
pub struct RecentSends(Vec<(f64, Seconds)>);

impl RecentSends {
    #[cfg(test)]
    pub fn evenly(count: u32, rate: f64) -> Self {
        Self(
            (1..=count)
                .map(f64::from)
                .map(|count| (count, count / rate))
                .collect(),
        )
    }

    /// How many were sent in the last `span`, interpolated between entries.
    pub fn count_within(&self, span: Seconds) -> f64 {
        let after = self.0.partition_point(|&(_, age)| age <= span);
        let (count, age) = after
            .checked_sub(1)
            .map_or((0.0, 0.0), |index| self.0[index]);
        count
            + self.0.get(after).map_or(0.0, |&(more, older)| {
                (more - count) * (span - age) / (older - age)
            })
    }

    /// The rate that the last gap between requests shows.
    pub fn latest_rate(&self) -> Option<f64> {
        self.0.first().map(|&(count, age)| count / age)
    }

    /// The mean rate over the shortest span, of more than one gap, that holds as many requests as
    /// it does in `other`.
    pub fn rate_where_as_dense_as(&self, other: &Self) -> Option<f64> {
        let found = self
            .0
            .iter()
            .find(|&&(count, age)| count > 1.0 && count >= other.count_within(age));
        found.map(|&(count, age)| count / age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history_of(times: impl IntoIterator<Item = Seconds>) -> SendHistory {
        let mut history = SendHistory::default();
        for (number, at) in (1..).zip(times) {
            history.record(number, at);
        }
        history
    }

    #[test]
    fn only_requests_between_the_first_and_the_given_one_are_counted() {
        let sends = history_of([1.0, 2.0, 3.0, 3.5, 4.0]).before(4, 3.5, 2);
        assert_eq!(
            (sends.count_within(60.0), sends.latest_rate()),
            (2.0, Some(2.0))
        );
    }

    #[test]
    fn a_long_history_stays_small_and_still_counts_a_hundred_requests() {
        let history = history_of((1..100_000).map(|number| f64::from(number) / 100.0));
        assert!(history.entries.len() <= CAPACITY);
        for span in [0.05, 1.0] {
            let count = history.before(100_000, 1000.0, 0).count_within(span);
            assert!((count - span * 100.0).abs() < 0.01, "{span} {count}");
        }
    }

    #[test]
    fn requests_that_are_reported_late_are_put_in_order_of_time() {
        assert_eq!(
            history_of([1.0, 4.0, 2.0, 3.0]).entries,
            [(1, 1.0), (2, 2.0), (3, 3.0), (4, 4.0)]
        );
    }

    #[test]
    fn a_slower_run_is_as_dense_as_a_burst_once_it_holds_as_many_requests() {
        let burst = RecentSends::evenly(10, 40.0);
        assert_eq!(
            RecentSends::evenly(30, 5.0).rate_where_as_dense_as(&burst),
            Some(5.0)
        );
        assert_eq!(
            RecentSends::evenly(9, 5.0).rate_where_as_dense_as(&burst),
            None
        );
    }
}
