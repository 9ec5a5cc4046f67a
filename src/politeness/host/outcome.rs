//! Takes an attempt's outcome to the judge, and carries out the verdict.

use rand::Rng;

use super::HostState;
use crate::politeness::capacity::{PageKind, Timing};
use crate::politeness::judge::{Attributions, Hearing, HostCondition, Order};
use crate::politeness::known::Balance;
use crate::politeness::remote::PermitEvent;
use crate::politeness::routes::Section;
use crate::politeness::{
    Attribution, LaneId, Next, Outcome, PauseCause, PermitState, Seconds, Setback, Tries,
};
use crate::signal::Scope;

impl<W> HostState<W> {
    /// Returns what the host's group and services are to hear of the outcome.
    pub fn on_outcome(
        &mut self,
        permit: &mut PermitState,
        outcome: &Outcome,
        scope: &Scope,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Attributions {
        let section = permit
            .request
            .asked
            .path
            .as_ref()
            .map(|path| Section::of(path.as_str()));
        let mut attributions = self
            .place(permit, section.as_ref(), outcome, scope, now)
            .attribute(outcome);
        if self
            .judge
            .is_about_its_request(permit, outcome, &attributions.host, now)
        {
            attributions = attributions.into_own();
        }
        self.hear(permit, outcome, &attributions.host, now, random);
        if let Some((section, path)) = section.as_ref().zip(permit.request.asked.path.as_ref()) {
            permit.timing = outcome.is_served().then(|| Timing {
                kind: PageKind::of(section, path.query()),
                took: now - permit.sent_at(),
            });
        }
        if let Some(section) = section.filter(|_| outcome.is_evidence()) {
            self.learn_parts(permit, &section, outcome, attributions.part_evidence, now);
        }
        attributions
    }

    /// For an outcome that has been attributed already, by a follower or by one of the hosts that
    /// share this budget.
    pub fn hear(
        &mut self,
        permit: &mut PermitState,
        outcome: &Outcome,
        attribution: &Attribution,
        now: Seconds,
        random: &mut impl Rng,
    ) {
        if let Some(counted) = &attribution.counted {
            self.count_in(counted, permit, now);
        }
        self.note_answered(permit);
        let balance = self.note_published(permit, outcome, attribution, now);
        let hearing = Hearing {
            permit,
            outcome,
            attribution,
            balance,
            now,
        };
        let verdict = self.judge.weigh(hearing, &self.lanes, random);
        permit.cause = verdict.cause;
        if !outcome.is_served() {
            tracing::debug!(cause = <&str>::from(verdict.cause), "outcome judged");
        }
        for (id, order) in verdict.orders {
            self.carry_out(&id, order, now);
        }
        if !matches!(outcome, Outcome::Head(_)) {
            let ended =
                || PermitEvent::Ended(Box::new((outcome.for_the_wire(), attribution.clone())));
            self.tell_leader(permit, now, ended);
        }
    }

    /// Gives a request a turn in a quota's lane that only its response has named.
    fn count_in(&mut self, id: &LaneId, permit: &mut PermitState, now: Seconds) {
        if permit.turns().any(|(held, _)| held == id) {
            return;
        }
        self.open_lanes(
            &[(id.clone(), self.lanes.main.configured().for_a_lane())],
            now,
        );
        let turn = self.lanes[id].count_in(&permit.main, permit.is_for_a_page());
        permit.lanes.push((id.clone(), turn));
    }

    fn note_published(
        &mut self,
        permit: &PermitState,
        outcome: &Outcome,
        attribution: &Attribution,
        now: Seconds,
    ) -> Balance {
        let Outcome::Response(signal) = outcome else {
            return Balance::default();
        };
        let mut balance = Balance::default();
        for (id, turn) in permit.turns() {
            let lane = &mut self.lanes[id];
            if permit.is_for_a_page() && (*id != LaneId::Main || permit.lanes.is_empty()) {
                lane.usage.answered_at = now;
            }
            match attribution.counted.as_ref() == Some(id) {
                true => balance = lane.note_published(turn, Some(signal), outcome.is_served(), now),
                false => _ = lane.note_published(turn, None, outcome.is_served(), now),
            }
        }
        balance
    }

    fn carry_out(&mut self, id: &LaneId, order: Order, now: Seconds) {
        let lane = &mut self.lanes[id];
        match order {
            Order::Pause { cause, until } => lane.pause_until(cause, until),
            Order::Incident => lane.note_incident(now),
            Order::Disregard(sent_at) => {
                lane.is_misled = false;
                lane.last_incident = lane.last_incident.max(sent_at);
            }
            Order::Throttle => lane.usage.throttles += 1,
            Order::Learn(lesson, turn) => lane.learn(lesson, &turn, now),
        }
    }

    /// What the request that holds `permit` does after `setback`.
    pub fn next(
        &mut self,
        permit: &PermitState,
        setback: Setback<'_>,
        tries: &Tries,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Next {
        let (narrowest, _) = permit.turns().next().expect("there is the main lane");
        let has_queue = self.queues.strictest(narrowest).is_some();
        let surroundings = HostCondition {
            has_other_requests: has_queue || self.lanes[narrowest].in_flight() > 1,
            next_turn: self.next_turn(&permit.request, now).wait,
            leaders_pause: self.leaders_pause(now),
            max_pause: permit.request.limits.max_pause,
            now,
        };
        self.judge
            .next(permit, setback, tries, surroundings, random)
    }

    /// For a request that the judge has had wait: whether its response now looks like a rate limit.
    pub fn was_throttled_after_all(&self, url: u64, now: Seconds) -> bool {
        self.judge.takes_for_a_limit(url, self.leaders_pause(now))
    }

    fn leaders_pause(&self, now: Seconds) -> Option<PauseCause> {
        let (cause, _) = self.lanes.main.pause(now)?;
        self.lanes.main.is_following().then_some(cause)
    }

    /// Notes that the refusals which a lane has learned from were another's.
    pub fn note_misled(&mut self, id: &LaneId) {
        let Some(lane) = self.lanes.get_mut(id) else {
            return;
        };
        match self.following.as_mut().filter(|_| lane.is_following()) {
            Some(following) if !following.misled.contains(id) => following.misled.push(id.clone()),
            Some(_) => {}
            None => lane.is_misled = true,
        }
    }
}
