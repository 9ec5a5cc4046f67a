//! What a host shows of its limit to traffic that the proxy does not pace.

use super::judge::{spends_a_quota, wait_for_others};
use super::{Class, MEMORY, Seconds};
use crate::signal::{Quota, RateLimit, Signal};

/// A rate is measured over at least this long.
const SHORTEST_SPAN: Seconds = 2.0;

/// A moment, and the count of pages served until then.
type Mark = (Seconds, u64);

#[derive(Clone, Default)]
pub struct Observation {
    /// The end of the wait that the site last asked for.
    pub wait_until: Seconds,
    served: u64,
    is_refusing: bool,
    /// Where the first and the latest run of refusals began. The site had nothing to spare at
    /// either.
    onsets: Option<[Mark; 2]>,
    /// Pages a second that the site served between those.
    pub limit: Option<f64>,
    /// The pages that it had served before its first refusal.
    pub served_before_refusal: Option<u64>,
    /// The most pages a second that it has served, and the start of the span that is being
    /// measured.
    pub peak_rate: Option<f64>,
    span_start: Option<Mark>,
    pub quota: Option<Quota>,
    pub published: Option<RateLimit>,
}

impl Observation {
    pub fn note_wait(&mut self, signal: &Signal, max_pause: Seconds, now: Seconds) {
        if let Some(wait) = wait_for_others(signal).filter(|_| !spends_a_quota(signal)) {
            self.wait_until = self.wait_until.max(now + wait.min(max_pause));
        }
    }

    pub fn note_page(&mut self, signal: &Signal, now: Seconds) {
        self.quota = signal.quota.or(self.quota);
        let slowest = signal
            .rate_limits
            .iter()
            .max_by(|a, b| a.gap().total_cmp(&b.gap()));
        self.published = slowest.copied().or(self.published);
        match Class::of(signal.kind) {
            Class::Page => self.note_served(now),
            Class::Throttle | Class::Overload if !self.is_refusing => self.note_onset(now),
            _ => {}
        }
    }

    fn note_served(&mut self, now: Seconds) {
        self.served += 1;
        self.is_refusing = false;
        let mark = (now, self.served);
        if let Some(rate) = rate_between(*self.span_start.get_or_insert(mark), mark) {
            self.peak_rate = Some(rate.max(self.peak_rate.unwrap_or(0.0)));
            self.span_start = Some(mark);
        }
    }

    fn note_onset(&mut self, now: Seconds) {
        let mark = (now, self.served);
        // After a long time with no refusal the client has probably rested, and the measurement
        // begins again.
        let first = self
            .onsets
            .filter(|[_, latest]| now - latest.0 <= MEMORY)
            .map_or(mark, |[first, _]| first);
        self.onsets = Some([first, mark]);
        self.is_refusing = true;
        self.limit = rate_between(first, mark).or(self.limit);
        self.served_before_refusal.get_or_insert(self.served);
    }
}

fn rate_between((start, before): Mark, (end, after): Mark) -> Option<f64> {
    (end - start >= SHORTEST_SPAN).then(|| (after - before) as f64 / (end - start))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signal::Kind;

    /// 50 requests a second for a minute.
    fn observe(mut serves: impl FnMut(Seconds) -> bool) -> Observation {
        let mut observation = Observation::default();
        for now in (0..3000).map(|turn| f64::from(turn) / 50.0) {
            observation.note_page(
                &Signal::bare(if serves(now) {
                    Kind::Served
                } else {
                    Kind::Throttled
                }),
                now,
            );
        }
        observation
    }

    #[test]
    fn the_limit_leaves_out_a_buckets_burst() {
        let mut used = 0.0;
        let bucket = observe(|now| {
            (used + 1.0 <= 200.0 + 4.0 * now)
                .then(|| used += 1.0)
                .is_some()
        });
        assert!(
            (bucket.limit.unwrap() - 4.0).abs() < 0.1,
            "{:?}",
            bucket.limit
        );
    }

    #[test]
    fn a_fixed_window_is_measured_over_whole_windows() {
        let mut served = [0; 3];
        let window = observe(|now| {
            served[now as usize / 25] += 1;
            served[now as usize / 25] <= 100
        });
        assert_eq!(
            (window.limit, window.served_before_refusal),
            (Some(4.0), Some(100))
        );
    }

    #[test]
    fn a_site_that_never_refuses_shows_only_what_it_served() {
        let open = observe(|_| true);
        assert!(open.limit.is_none() && (open.peak_rate.unwrap() - 50.0).abs() < 0.1);
    }
}
