//! Divides a host's time among the causes that held it. Each moment is given out once, however many
//! requests wait in it. What is left over is the time in which the clients asked for nothing.

use crate::history::{HeldBy, Span};
use crate::politeness::Seconds;

pub struct Timeline {
    /// The time before this has been given out.
    mark: Seconds,
    queued: u32,
    at_site: u32,
    /// A wait that clients have been told of. It holds them even while they send nothing.
    stop: Option<(HeldBy, Seconds)>,
}

#[derive(Clone, Copy)]
pub enum Activity<'a> {
    JoinedQueue,
    /// The spans of a wait are given with the most recent first.
    LeftQueue(&'a [Span]),
    /// A wait that holds one request only, such as its backoff. It counts only while nothing else
    /// goes on.
    WaitedAlone(&'a [Span]),
    WentToSite,
    LeftSite,
    Stopped(HeldBy, Seconds),
    Nothing,
}

impl Timeline {
    pub fn new(now: Seconds) -> Self {
        Self {
            mark: now,
            queued: 0,
            at_site: 0,
            stop: None,
        }
    }

    pub fn queued(&self) -> u32 {
        self.queued
    }

    pub fn is_idle(&self) -> bool {
        self.queued == 0
            && self.at_site == 0
            && self.stop.is_none_or(|(_, until)| until <= self.mark)
    }

    pub fn note(
        &mut self,
        activity: Activity<'_>,
        now: Seconds,
        mut give: impl FnMut(HeldBy, Seconds),
    ) {
        match activity {
            Activity::LeftQueue(spans) => {
                self.give_out(spans, now, &mut give);
                self.queued -= 1;
            }
            Activity::WaitedAlone(spans) if self.is_idle() => self.give_out(spans, now, &mut give),
            _ => {}
        }
        self.advance(now, &mut give);
        match activity {
            Activity::JoinedQueue => self.queued += 1,
            Activity::WentToSite => {
                self.at_site += 1;
                self.stop = None;
            }
            Activity::LeftSite => self.at_site -= 1,
            Activity::Stopped(cause, seconds) => self.stop = Some((cause, now + seconds)),
            _ => {}
        }
    }

    fn give_out(&mut self, spans: &[Span], now: Seconds, give: &mut impl FnMut(HeldBy, Seconds)) {
        for span in spans {
            let seconds = span.seconds.min(now - self.mark).max(0.0);
            self.mark += seconds;
            give(span.cause, seconds);
        }
    }

    /// While requests are queued the time is left for the next that leaves the queue, which knows
    /// the causes.
    fn advance(&mut self, now: Seconds, give: &mut impl FnMut(HeldBy, Seconds)) {
        if self.queued > 0 {
            return;
        }
        if let Some((cause, until)) = self.stop.filter(|&(_, until)| until > self.mark) {
            give(cause, until.min(now) - self.mark);
            self.mark = until.min(now);
        }
        if self.at_site > 0 {
            give(HeldBy::Site, now - self.mark);
        }
        self.mark = now;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{Activity::*, *};
    use crate::politeness::{Constraint, PauseCause};

    const PAUSE: HeldBy = HeldBy::Budget(Constraint::Paused(PauseCause::RetryAfter));
    const PACE: HeldBy = HeldBy::Budget(Constraint::MaxRate);

    fn spans(parts: &[(HeldBy, Seconds)]) -> Vec<Span> {
        parts
            .iter()
            .map(|&(cause, seconds)| Span {
                cause,
                seconds,
                budget: None,
                caused_by: None,
            })
            .collect()
    }

    fn shares<const N: usize>(
        events: [(Seconds, Activity<'_>); N],
    ) -> Vec<(&'static str, Seconds)> {
        let mut timeline = Timeline::new(0.0);
        let mut sums = BTreeMap::new();
        for (now, activity) in events {
            timeline.note(activity, now, |cause, seconds| {
                *sums.entry(cause.as_str()).or_insert(0.0) += seconds
            });
        }
        sums.into_iter()
            .filter(|&(_, seconds)| seconds != 0.0)
            .collect()
    }

    #[test]
    fn a_pause_counts_once_however_many_requests_wait_in_it() {
        let first = spans(&[(PAUSE, 30.0)]);
        let second = spans(&[(PACE, 1.0), (PAUSE, 29.0)]);
        let events = [
            (0.0, JoinedQueue),
            (1.0, JoinedQueue),
            (30.0, LeftQueue(&first)),
            (31.0, LeftQueue(&second)),
        ];
        assert_eq!(shares(events), [("max-rate", 1.0), ("retry-after", 30.0)]);
    }

    #[test]
    fn a_request_that_goes_ahead_of_an_older_one_loses_no_time() {
        let short = spans(&[(PACE, 1.0)]);
        let long = spans(&[(PACE, 10.0)]);
        let events = [
            (0.0, JoinedQueue),
            (4.0, JoinedQueue),
            (5.0, LeftQueue(&short)),
            (10.0, LeftQueue(&long)),
        ];
        assert_eq!(shares(events), [("max-rate", 10.0)]);
    }

    #[test]
    fn time_between_a_clients_requests_is_given_to_no_cause() {
        let events = [
            (0.0, WentToSite),
            (0.5, WentToSite),
            (1.0, LeftSite),
            (2.0, LeftSite),
            (60.0, Nothing),
        ];
        assert_eq!(shares(events), [("site", 2.0)]);
    }

    #[test]
    fn one_backoff_does_not_hold_a_host_whose_other_requests_go_on() {
        let backoff = spans(&[(HeldBy::Retry, 10.0)]);
        assert_eq!(shares([(10.0, WaitedAlone(&backoff))]), [("retry", 10.0)]);
        let events = [
            (8.0, WentToSite),
            (9.0, LeftSite),
            (10.0, WaitedAlone(&backoff)),
        ];
        assert_eq!(shares(events), [("retry", 1.0), ("site", 1.0)]);
    }

    #[test]
    fn a_pause_holds_a_client_that_was_told_of_it_until_it_ends_or_is_lifted() {
        assert_eq!(
            shares([(1.0, Stopped(PAUSE, 20.0)), (60.0, Nothing)]),
            [("retry-after", 20.0)]
        );
        let lifted = [
            (1.0, Stopped(PAUSE, 20.0)),
            (6.0, WentToSite),
            (6.0, LeftSite),
            (60.0, Nothing),
        ];
        assert_eq!(shares(lifted), [("retry-after", 5.0)]);
    }
}
