//! The one judge of what an attempt's outcome means, what pauses, and what its request does next.
//! It keeps evidence, reads the host's lanes, and changes none of them. No other code outside
//! `signal` looks at a response's `Kind`.

mod attribution;
mod backoff;
mod breaker;
mod diagnosis;
mod evidence;
mod load_trial;
mod noise;
mod outcome;
mod pauses;
mod retry;
mod url_failures;
mod verdict;

use foldhash::HashMap;
use rand::Rng;

pub use attribution::{Attribution, Attributions, Placement};
use backoff::RetryBudget;
pub use breaker::Block;
use breaker::{BlockSignal, Breaker};
use evidence::{Case, Evidence};
pub use outcome::{Class, Outcome, spends_a_quota, wait_for_others};
use retry::Advice;
pub use retry::{HostCondition, Next, Setback, Then, Tries, Wait};
pub use verdict::{Cause, Order, Verdict};

use super::controller::Turn;
use super::known::Balance;
use super::lane::Lanes;
use super::{LaneId, PauseCause, PermitState, Seconds};
use crate::signal::Kind;

pub struct Judge {
    pub breaker: Breaker,
    /// The request that began the present run of 403s.
    run_start: Turn,
    retries: RetryBudget,
    main: Evidence,
    others: HashMap<LaneId, Evidence>,
}

/// One outcome, and all that is known of its attempt.
#[derive(Clone, Copy)]
pub struct Hearing<'a> {
    pub permit: &'a PermitState,
    pub outcome: &'a Outcome,
    pub attribution: &'a Attribution,
    /// What the response has shown of the quota of the lane that counts it.
    pub balance: Balance,
    pub now: Seconds,
}

impl Judge {
    pub fn new(now: Seconds) -> Self {
        Self {
            breaker: Breaker::default(),
            run_start: Turn::default(),
            retries: RetryBudget::new(now),
            main: Evidence::default(),
            others: HashMap::default(),
        }
    }

    pub fn weigh(&mut self, hearing: Hearing<'_>, lanes: &Lanes, random: &mut impl Rng) -> Verdict {
        let Hearing {
            permit,
            outcome,
            attribution,
            ..
        } = hearing;
        let mut verdict = Verdict::default();
        if outcome.is_served() {
            verdict.cause = Cause::Served;
            if permit.is_for_a_page() {
                self.retries.earn();
            }
        }
        let may_test_403 = self.may_be_limited_by_403();
        for (id, turn) in permit.turns() {
            let case = Case {
                id,
                lane: &lanes[id],
                turn,
                hearing,
                is_learner: attribution.learners.contains(id),
                may_test_403,
            };
            let finding = self.evidence_mut(id).weigh(&case, &mut verdict);
            pauses::order(&case, finding, &mut verdict, random);
            finding.order_cut(&case, &mut verdict);
        }
        self.watch_for_a_block(hearing, lanes, &mut verdict);
        verdict
    }

    fn watch_for_a_block(&mut self, hearing: Hearing<'_>, lanes: &Lanes, verdict: &mut Verdict) {
        let Hearing {
            permit,
            outcome,
            now,
            ..
        } = hearing;
        let Some((cooldown, seen)) = permit
            .request
            .limits
            .cooldown
            .zip(block_signal(outcome, permit))
        else {
            return;
        };
        if let BlockSignal::Forbidden(_) = seen {
            // Only the leader sees all of a run.
            if lanes.main.is_following() && self.breaker.block().is_none() {
                return;
            }
            if !self.breaker.is_in_a_run() {
                self.run_start = permit.main;
            }
        }
        self.breaker.expects_lockout = self.main.urls.limits_with_403();
        let before = self.breaker.block();
        let rest = self.breaker.watch(seen, permit.sent_at(), cooldown, now);
        if self
            .breaker
            .block()
            .is_some_and(|block| Some(block) != before)
        {
            verdict.cause = Cause::Block;
        }
        if let Some(rest) = rest {
            verdict.cause = Cause::Lockout;
            pauses::order_rest(&lanes.main, rest, now, verdict);
            self.main
                .note_lockout(&lanes.main, permit, self.run_start, verdict);
        }
    }

    /// What a request does after `setback`. Call it once the outcome has been weighed.
    pub fn next(
        &mut self,
        permit: &PermitState,
        setback: Setback<'_>,
        tries: &Tries,
        surroundings: HostCondition,
        random: &mut impl Rng,
    ) -> Next {
        let advice = self.advice(permit, setback, surroundings);
        let mut next = Next::after(setback, tries, advice, surroundings, random);
        if next.spends_a_retry && !self.retries.spend(surroundings.now) {
            next.then = Then::GiveUp;
        }
        next
    }

    /// What the host's other answers say about trying the request again.
    fn advice(
        &self,
        permit: &PermitState,
        setback: Setback<'_>,
        surroundings: HostCondition,
    ) -> Advice {
        let Some(target) = permit.page() else {
            return Advice::None;
        };
        if !matches!(setback, Setback::Response(signal) if signal.kind == Kind::Forbidden) {
            let is_futile = |(id, _)| {
                self.evidence(id)
                    .is_some_and(|known| known.urls.is_futile(target.url))
            };
            return if permit.turns().any(is_futile) {
                Advice::Futile
            } else {
                Advice::None
            };
        }
        // With other requests under way, the next moment will show whether this 403 stands alone.
        let will_know_more =
            surroundings.has_other_requests && self.main.urls.may_test_403(target.url);
        let may_be_limit = self.may_be_limited_by_403() && will_know_more;
        match may_be_limit || self.takes_for_a_limit(target.url, surroundings.leaders_pause) {
            true => Advice::MayBeLimit,
            false => Advice::None,
        }
    }

    /// Whether the 403 that `url` got now looks like a rate limit. A follower learns of a rest only
    /// as a pause.
    pub fn takes_for_a_limit(&self, url: u64, leaders_pause: Option<PauseCause>) -> bool {
        let urls = &self.main.urls;
        let is_resting = self.breaker.is_resting() || leaders_pause == Some(PauseCause::Backoff);
        let is_worth_a_test = urls.may_test_403(url) && urls.has_frequent_403s();
        let is_suspect = is_resting || urls.limits_with_403() || is_worth_a_test;
        self.may_be_limited_by_403() && urls.is_broken(url) != Some(true) && is_suspect
    }

    pub fn forget_lane(&mut self, id: &LaneId) {
        self.others.remove(id);
    }

    fn may_be_limited_by_403(&self) -> bool {
        self.breaker.was_serving() && self.breaker.block().is_none()
    }

    fn evidence(&self, id: &LaneId) -> Option<&Evidence> {
        if *id == LaneId::Main {
            Some(&self.main)
        } else {
            self.others.get(id)
        }
    }

    fn evidence_mut(&mut self, id: &LaneId) -> &mut Evidence {
        if *id == LaneId::Main {
            &mut self.main
        } else {
            self.others.entry(id.clone()).or_default()
        }
    }
}

/// What the circuit breaker is told. A site that blocks its pages often serves robots.txt, and the
/// other way round.
fn block_signal(outcome: &Outcome, permit: &PermitState) -> Option<BlockSignal> {
    let page = permit.target.filter(|_| permit.is_for_a_page());
    match outcome {
        Outcome::Response(signal) => match (signal.kind, page) {
            (Kind::Served | Kind::Forbidden, None) => None,
            (Kind::Served, _) => Some(BlockSignal::Served),
            (Kind::Forbidden, Some(page)) => Some(BlockSignal::Forbidden(page.url)),
            (Kind::Blocked, Some(_)) => Some(BlockSignal::Challenge),
            _ => Some(BlockSignal::Unserved),
        },
        Outcome::Tunnel => Some(BlockSignal::Served),
        Outcome::Ban => Some(BlockSignal::Challenge),
        Outcome::Silence { was_read, .. } => was_read.then_some(BlockSignal::Unserved),
        Outcome::Head(_) => None,
    }
}
