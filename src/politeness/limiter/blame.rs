//! Decides whether a failure counts against the host or only against its URL, and undoes a cut that proves mistaken.

use super::Limiter;
use crate::politeness::controller::Controller;
use crate::politeness::retry::HOLD_403;
use crate::politeness::url_failures::{Blame, UrlFailures};
use crate::politeness::{PauseCause, PermitState, Seconds};
use crate::signal::{Kind, Signal};

/// This many cuts can be undone, each for this long. By then the retries that could disprove one have been made.
const MAX_UNDOABLE: usize = 8;
const UNDOABLE_FOR: Seconds = 60.0;

#[derive(Default)]
pub struct Evidence {
    urls: UrlFailures,
    /// The latest cuts, oldest first.
    cuts: Vec<Cut>,
    /// The number and time of the request that began the present run of 403s.
    pub run_start: (u64, Seconds),
}

struct Cut {
    url: u64,
    at: Seconds,
    controller_before: Controller,
}

/// What the host's other answers say about retrying a request that has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryAdvice {
    /// Go by the response alone.
    None,
    /// The URL is broken, and retries have seldom helped on this host.
    Futile,
    /// This 403 may be a rate limit. Hold the request, and then ask [`Limiter::suspects_403`].
    MayBeLimit,
}

impl<W> Limiter<W> {
    /// Returns the failure that now counts against the host, if any. A served retry can make an earlier one count.
    pub(super) fn assign_blame(
        &mut self,
        permit: &PermitState,
        signal: &Signal,
        now: Seconds,
    ) -> Option<(Signal, Blame)> {
        // A 403 counts only where it is known to be the site's way to say 429.
        let as_refusal = |kind| if kind == Kind::Forbidden { Kind::Throttled } else { kind };
        match (signal.kind, permit.target) {
            (Kind::Served, Some(target)) => {
                let (kind, sent_at) = self.evidence.as_mut()?.urls.served(target, permit.sent_at)?;
                (sent_at > self.last_incident).then(|| (Signal::bare(as_refusal(kind)), Blame::Host))
            }
            (Kind::Throttled | Kind::Unavailable | Kind::Failed | Kind::Forbidden, Some(target)) => {
                let may_test = signal.kind == Kind::Forbidden && self.may_be_limited_by_403();
                // Where the whole host fails, a retry that fails says as much as it would with a 503.
                let is_hosts = signal.kind == Kind::Failed && self.controller.blames_host_for_failures();
                let kind = if is_hosts { Kind::Unavailable } else { signal.kind };
                let urls = &mut self.evidence.get_or_insert_default().urls;
                let blame =
                    urls.failed(target, &Signal { wait: signal.wait, ..Signal::bare(kind) }, permit.sent_at, now);
                let is_undecided = blame == Blame::Url && urls.is_broken(target.url) == Some(false);
                if may_test && urls.begins_403_test(target.url, now) {
                    self.impose_pause(PauseCause::Backoff, HOLD_403, now);
                }
                if is_undecided {
                    self.controller.count_unserved();
                }
                (blame != Blame::Url).then(|| (Signal { kind: as_refusal(signal.kind), ..signal.clone() }, blame))
            }
            (Kind::Throttled | Kind::Unavailable | Kind::Failed, None) => Some((signal.clone(), Blame::Host)),
            _ => None,
        }
    }

    /// Keeps the controller as it was before a cut, until the URL that caused the cut is served or proves broken.
    pub(super) fn note_cut(&mut self, permit: &PermitState, controller_before: Controller, now: Seconds) {
        let Some(Evidence { cuts, .. }) = self.evidence.as_deref_mut() else { return };
        if permit.target.is_none() || cuts.len() >= MAX_UNDOABLE {
            cuts.clear();
        }
        cuts.extend(permit.target.map(|target| Cut { url: target.url, at: now, controller_before }));
    }

    pub(super) fn undo_mistaken_cuts(&mut self, now: Seconds) {
        let Some(Evidence { urls, cuts, .. }) = self.evidence.as_deref_mut() else { return };
        // A cut that stands was made from the rate that the earlier ones left, so they stand too.
        if let Some(last) =
            cuts.iter().rposition(|cut| urls.is_broken(cut.url).is_none() || now - cut.at > UNDOABLE_FOR)
        {
            cuts.drain(..=last);
        }
        while let Some(cut) = cuts.pop_if(|cut| urls.is_broken(cut.url) == Some(true)) {
            self.controller.undo_cut(cut.controller_before);
        }
    }

    /// Call this once the response has been reported to the limiter and to its circuit breaker.
    pub fn retry_advice(&self, permit: &PermitState, kind: Kind, now: Seconds) -> RetryAdvice {
        let Some((Evidence { urls, .. }, target)) = self.evidence.as_deref().zip(permit.target) else {
            return RetryAdvice::None;
        };
        if kind != Kind::Forbidden {
            return if urls.is_futile(target.url) { RetryAdvice::Futile } else { RetryAdvice::None };
        }
        // With other requests under way, the next moment will show whether this 403 stands alone.
        let will_know_more = urls.may_test_403(target.url) && (self.in_flight > 1 || !self.queue.is_empty());
        let may_be_limit = self.may_be_limited_by_403() && will_know_more || self.suspects_403(target.url, now);
        if may_be_limit { RetryAdvice::MayBeLimit } else { RetryAdvice::None }
    }

    /// Whether the 403 that `url` got is worth a retry.
    pub fn suspects_403(&self, url: u64, now: Seconds) -> bool {
        let Some(Evidence { urls, .. }) = self.evidence.as_deref() else { return false };
        // A follower learns of a rest only as a pause.
        let is_resting =
            self.breaker.is_resting() || self.is_following() && self.pause.cause(now) == Some(PauseCause::Backoff);
        self.may_be_limited_by_403()
            && urls.is_broken(url) != Some(true)
            && (is_resting || urls.limits_with_403() || urls.may_test_403(url) && urls.has_frequent_403s())
    }

    pub(super) fn limits_with_403(&self) -> bool {
        self.evidence.as_ref().is_some_and(|evidence| evidence.urls.limits_with_403())
    }

    fn may_be_limited_by_403(&self) -> bool {
        self.breaker.was_serving() && self.breaker.block().is_none()
    }
}
