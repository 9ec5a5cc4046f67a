//! The one judge of what an attempt's outcome means, what pauses, and what its request does next.
//! It keeps evidence, reads the host's lanes, and changes none of them. No other code outside
//! `signal` looks at a response's `Kind`.
//!
//! It hears of each attempt once, and gives a `Verdict`: a cause, and orders for the request's
//! lanes. `attribution` picks the lanes, `evidence` decides whether a failure counts against them,
//! `diagnosis` names the limit, `pauses` sets the wait, and `retry` the request's next step.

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
mod room;
mod url_failures;
mod verdict;
mod walls;

use foldhash::HashMap;
use rand::Rng;

pub use attribution::{Attribution, Attributions, Placement};
use backoff::RetryBudget;
pub use breaker::{Block, Breaker};
use breaker::{BlockSignal, LONGEST_REST, Ruling, Source};
use evidence::{Case, Evidence};
pub use outcome::{Class, Outcome, spends_a_quota, wait_for_others};
use retry::Advice;
pub use retry::{HostCondition, Next, Setback, Then, Tries, Wait};
use room::Room;
pub use verdict::{Cause, Order, Verdict};
use walls::{WALL_PAUSE, Walls};

use super::controller::Turn;
use super::known::Balance;
use super::lane::Lanes;
use super::{LaneId, PauseCause, PermitState, Seconds};
use crate::signal::{Kind, Signal};

pub struct Judge {
    pub breaker: Breaker,
    /// The request that began the present run of 403s.
    run_start: Turn,
    retries: RetryBudget,
    /// These are `None` until the host has shown a quota, or has redirected.
    room: Option<Box<Room>>,
    walls: Option<Box<Walls>>,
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
            room: None,
            walls: None,
            main: Evidence::default(),
            others: HashMap::default(),
        }
    }

    /// Whether a refusal is put down to its request, and to none of the lanes in `attribution`.
    pub fn is_about_its_request(
        &self,
        permit: &PermitState,
        outcome: &Outcome,
        attribution: &Attribution,
        now: Seconds,
    ) -> bool {
        let Some(signal) = outcome.signal().filter(|_| permit.is_for_a_page()) else {
            return false;
        };
        if signal.kind != Kind::Throttled || permit.is_check {
            return false;
        }
        // A sentence such as "try again in 12 hours" may speak of one file. The check will show.
        let needs_a_check = signal.is_wait_in_prose
            && signal.wait.is_some_and(|wait| wait > LONGEST_REST)
            && attribution.paused.contains(&LaneId::Main)
            && permit.request.limits.cooldown.is_some()
            && self.is_serving();
        let room = self.room.as_deref();
        needs_a_check
            || room
                .unwrap_or(&Room::default())
                .is_about_its_request(signal, now)
    }

    pub fn weigh(&mut self, hearing: Hearing<'_>, lanes: &Lanes, random: &mut impl Rng) -> Verdict {
        let Hearing {
            permit,
            outcome,
            attribution,
            now,
            ..
        } = hearing;
        let mut verdict = Verdict::default();
        if attribution.is_own {
            verdict.cause = Cause::ThisRequest;
        }
        if outcome.is_served() {
            verdict.cause = self.look_for_a_wall(permit, outcome);
            if permit.is_for_a_page() {
                self.retries.earn();
            }
        }
        if verdict.cause == Cause::Wall {
            pauses::order_rest(&lanes.main, WALL_PAUSE, now, &mut verdict);
        }
        let has_counts = |signal: &Signal| signal.shows_room || signal.units.is_some();
        if self.room.is_some() || outcome.signal().is_some_and(has_counts) {
            let room = self.room.get_or_insert_default();
            room.note(outcome, permit.is_retry(), now);
        }
        let may_test_403 = self.is_serving();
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

    fn look_for_a_wall(&mut self, permit: &PermitState, outcome: &Outcome) -> Cause {
        let redirect = outcome.signal().and_then(|signal| signal.redirect);
        match permit.page() {
            Some(page) if self.walls.is_some() || redirect.is_some() => {
                self.walls.get_or_insert_default().judge(page.url, redirect)
            }
            _ => Cause::Served,
        }
    }

    fn watch_for_a_block(&mut self, hearing: Hearing<'_>, lanes: &Lanes, verdict: &mut Verdict) {
        let Hearing { permit, now, .. } = hearing;
        let Some((cooldown, seen)) = permit.request.limits.cooldown.zip(block_signal(hearing))
        else {
            return;
        };
        let main = &lanes.main;
        // Only a fleet's leader sees all of a run, and only it orders a check.
        let leaves_it_to_the_leader = main.is_following() && self.breaker.block().is_none();
        match seen {
            BlockSignal::Forbidden(_) if leaves_it_to_the_leader => return,
            BlockSignal::Challenge(_) | BlockSignal::LongWait(_) if leaves_it_to_the_leader => {
                return pauses::order_rest(main, self.breaker.short_rest(cooldown), now, verdict);
            }
            BlockSignal::Forbidden(_) if !self.breaker.is_in_a_run() => {
                self.run_start = permit.main;
            }
            _ => {}
        }
        self.breaker.expects_lockout = self.main.urls.limits_with_403();
        let source = Source {
            sent_at: permit.sent_at(),
            is_check: permit.is_check,
            cooldown,
        };
        match self.breaker.watch(seen, source, now) {
            Some(Ruling::Lockout(rest)) => {
                verdict.cause = Cause::Lockout;
                pauses::order_rest(main, rest, now, verdict);
                self.main
                    .note_lockout(main, permit, self.run_start, verdict);
            }
            Some(Ruling::Rest(rest)) => pauses::order_rest(main, rest, now, verdict),
            Some(Ruling::Excuse(urls)) => self.main.excuse(&urls, permit.main, verdict),
            Some(Ruling::PauseUntil(end)) => pauses::order_named(main, end, now, verdict),
            None => {}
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
        let advice = match setback {
            Setback::Response(signal) if permit.cause == Cause::ThisRequest => {
                self.advice_on_own_refusal(permit, signal, tries, surroundings.now)
            }
            _ => self.advice(permit, setback, surroundings),
        };
        let mut next = Next::after(setback, tries, advice, surroundings, random);
        if next.spends_a_retry && !self.retries.spend(surroundings.now) {
            next.then = Then::GiveUp;
        }
        next
    }

    fn advice_on_own_refusal(
        &mut self,
        permit: &PermitState,
        signal: &Signal,
        tries: &Tries,
        now: Seconds,
    ) -> Advice {
        if let Some(wait) = signal.wait {
            return match wait > tries.time_left {
                true => Advice::Futile,
                false => Advice::WaitAlone,
            };
        }
        let may_be_too_large = permit.page().is_none() || signal.units.is_some();
        let room = self.room.get_or_insert_default();
        match room.gives_up(tries.attempts, may_be_too_large, now) {
            true => Advice::Futile,
            false => Advice::None,
        }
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
        let may_be_limit = self.is_serving() && will_know_more;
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
        self.is_serving() && urls.is_broken(url) != Some(true) && is_suspect
    }

    pub fn forget_lane(&mut self, id: &LaneId) {
        self.others.remove(id);
    }

    fn is_serving(&self) -> bool {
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
fn block_signal(hearing: Hearing<'_>) -> Option<BlockSignal> {
    let Hearing {
        permit, outcome, ..
    } = hearing;
    let page = permit.target.filter(|_| permit.is_for_a_page());
    match outcome {
        Outcome::Response(signal) => match (signal.kind, page) {
            (Kind::Served | Kind::Forbidden, None) => None,
            (Kind::Served, _) => Some(BlockSignal::Served),
            (Kind::Forbidden, Some(page)) => Some(BlockSignal::Forbidden(page.url)),
            (Kind::Blocked, Some(_)) if signal.is_declared => Some(BlockSignal::Ban),
            (Kind::Blocked, Some(page)) => Some(BlockSignal::Challenge(page.url)),
            (Kind::Throttled, _) => {
                let own_wait = signal.wait.filter(|_| hearing.attribution.is_own);
                Some(own_wait.map_or(BlockSignal::Throttle, BlockSignal::LongWait))
            }
            _ => Some(BlockSignal::Unserved),
        },
        Outcome::Tunnel => Some(BlockSignal::Served),
        Outcome::Ban => Some(BlockSignal::Ban),
        Outcome::Silence { was_read, .. } => was_read.then_some(BlockSignal::Unserved),
        Outcome::Head(_) => None,
    }
}
