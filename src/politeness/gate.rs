//! One budget's state machine: events in, "who may go now" and "when to wake me" out.

use rand::{Rng, RngExt};

use super::allowance::{Allowance, Hold};
use super::breaker::{Block, Breaker, Sighting};
use super::controller::{Blame, Controller, Lesson};
use super::crawl_delay::CrawlDelay;
use super::pacer::Pacer;
use super::pause::{Cause, Pause};
use super::queue::{Place, Queue};
use super::retry::RetryBudget;
use super::{Constraint, Limits, Role, Seconds, Ticket};
use crate::signal::{Kind, Signal};

/// Each gap between requests is lengthened by up to this share.
const PACE_JITTER: f64 = 0.04;
/// Requests that a handshake delayed are still written at least this share of a gap apart.
const WRITE_SPACING: f64 = 0.9;
/// The pause after a refusal that names no wait. Most limiters have room again by then.
const FIRST_BACKOFF: Seconds = 0.6;
/// After a backoff one request goes ahead, by this many times a refusal's latency, in case the site still refuses.
const SCOUT_LEAD: f64 = 1.5;
/// In slow start the first page follows robots.txt this soon, if `max_rate` allows.
const AFTER_ROBOTS: Seconds = 0.25;
/// After this long without a request, and this many gaps, what was learned is only remembered.
const LONG_IDLE: Seconds = 300.0;
const LONG_IDLE_GAPS: f64 = 20.0;
/// A constraint still binds for this long after it last held a request: one worker leaves the queue empty half the time.
const STILL_BINDING: Seconds = 2.0;

/// `W` is whatever the driver needs to wake a waiting request.
pub struct Gate<W> {
    pub queue: Queue<W>,
    limits: Limits,
    controller: Controller,
    allowance: Option<Allowance>,
    pause: Pause,
    pub breaker: Breaker,
    crawl_delay: CrawlDelay,
    retries: RetryBudget,
    admissions: Pacer,
    writes: Pacer,
    /// What the next gap between admissions is multiplied by, and the next between writes.
    jitter: f64,
    write_share: f64,
    in_flight: u32,
    /// Those of them that are admitted and not yet written.
    unwritten: u32,
    written: u64,
    waited_for_pace: bool,
    scout_lead: Option<Seconds>,
    scouting_until: Seconds,
    last_incident: Seconds,
    learned_at: Seconds,
    /// What last held a request back, and when.
    held_by: (Constraint, Seconds),
}

pub enum Step<W> {
    Admit(W, Ticket),
    WakeAt(Seconds),
    /// Nothing changes until the next event.
    Rest,
}

#[derive(Debug, PartialEq)]
pub enum Clearance {
    Go,
    AskAgainAt(Seconds),
    /// A pause began after the ticket was given: release it and queue again.
    Paused,
}

impl<W> Gate<W> {
    pub fn new(limits: Limits, now: Seconds) -> Self {
        Self {
            queue: Queue::default(),
            limits,
            controller: Controller::new(&limits),
            allowance: None,
            pause: Pause::default(),
            breaker: Breaker::default(),
            crawl_delay: CrawlDelay::default(),
            retries: RetryBudget::new(now),
            admissions: Pacer::default(),
            writes: Pacer::default(),
            jitter: 1.0,
            write_share: 1.0,
            in_flight: 0,
            unwritten: 0,
            written: 0,
            waited_for_pace: false,
            scout_lead: None,
            scouting_until: 0.0,
            last_incident: f64::NEG_INFINITY,
            learned_at: now,
            held_by: (Constraint::None, now),
        }
    }

    /// While requests under different limits wait, the strictest hold.
    pub fn enqueue(&mut self, place: Place, waiter: W, limits: Limits, now: Seconds) {
        let is_idle = self.queue.is_empty() && self.in_flight == 0;
        self.queue.push(place, waiter, limits);
        if let Role::Page(delay) = limits.role {
            self.crawl_delay.latest = delay;
        }
        self.limits = self.queue.strictest().unwrap_or(limits);
        let idle_for = now - self.admissions.last().max(self.pause.until());
        if is_idle && idle_for.is_finite() && idle_for > LONG_IDLE.max(LONG_IDLE_GAPS / self.rate()) {
            self.recall(self.lesson().unwrap_or_default(), now - self.learned_at, now);
        }
    }

    /// Call after every event, until it answers something other than `Admit`.
    pub fn step(&mut self, now: Seconds, random: &mut impl Rng) -> Step<W> {
        if let Some(cause) = self.pause.cause(now) {
            self.held_by = (Constraint::Paused(cause), now);
            return Step::WakeAt(self.pause.until());
        }
        let Some((limits, own)) = self.queue.strictest().zip(self.queue.next_limits()) else {
            return Step::Rest;
        };
        self.limits = limits;
        // After its cool-down, one request at a time probes a block.
        if let Some(block) = self.block().filter(|block| now < block.until || self.in_flight > 0) {
            return self.hold(Constraint::Blocked, Some(block.until).filter(|&until| now < until), now);
        }
        if self.in_flight >= self.window() {
            return self.hold(self.controller.window_constraint(&self.limits), None, now);
        }
        let next = self.written + u64::from(self.unwritten) + 1;
        let quota_gap = match self.allowance.map(|quota| quota.hold(next, self.in_flight, self.admissions.last(), now))
        {
            Some(Hold::Until(moment)) => return self.hold(Constraint::Quota, moment, now),
            Some(Hold::Gap(gap)) => gap,
            None => 0.0,
        };
        let own_gap = self.jitter / self.rate();
        let gap = own_gap.max(quota_gap);
        let due = self.admissions.due(gap).max(self.scouting_until);
        let delayed_until = self.crawl_delay.admission_due(own.role);
        if now < delayed_until && due < delayed_until {
            return self.hold(Constraint::CrawlDelay, Some(delayed_until), now);
        }
        if now < due {
            self.waited_for_pace = own_gap >= quota_gap;
            let pace = self.controller.rate_constraint(&self.limits);
            return self.hold(if self.waited_for_pace { pace } else { Constraint::Quota }, Some(due), now);
        }
        self.admit(own, gap, now, random)
    }

    fn hold(&mut self, by: Constraint, until: Option<Seconds>, now: Seconds) -> Step<W> {
        self.held_by = (by, until.unwrap_or(now));
        until.map_or(Step::Rest, Step::WakeAt)
    }

    fn admit(
        &mut self,
        Limits { role, cooldown, .. }: Limits,
        gap: Seconds,
        now: Seconds,
        random: &mut impl Rng,
    ) -> Step<W> {
        let Some(waiter) = self.queue.pop() else { return Step::Rest };
        (self.in_flight, self.unwritten) = (self.in_flight + 1, self.unwritten + 1);
        let ticket = Ticket {
            number: 0,
            sent_at: now,
            in_flight: self.in_flight,
            filled_window: self.in_flight >= self.window(),
            is_new_high: false,
            waited_for_pace: std::mem::take(&mut self.waited_for_pace),
            pace_before: self.admissions,
            role,
            cooldown,
        };
        self.admissions.mark(now, gap);
        self.scouting_until = self.scout_lead.take().map_or(0.0, |lead| now + lead);
        self.crawl_delay.admitted(role, now);
        self.jitter = match role {
            Role::Robots if self.limits.adaptive && self.lesson().is_none() => {
                (AFTER_ROBOTS.max(1.0 / self.limits.max_rate) * self.rate()).min(1.0)
            }
            _ => 1.0 + PACE_JITTER * random.random::<f64>(),
        };
        Step::Admit(waiter, ticket)
    }

    /// The last check before writing: a handshake can bunch requests, or cross into a new pause.
    pub fn clear(&mut self, ticket: &mut Ticket, now: Seconds) -> Clearance {
        if now < self.pause.until()
            || self.breaker.block().is_some_and(|block| ticket.cooldown.is_some() && ticket.sent_at < block.until)
        {
            return Clearance::Paused;
        }
        let gap = WRITE_SPACING * self.write_share / self.rate();
        let due = self.writes.due(gap).max(self.crawl_delay.write_due(ticket.role));
        if now < due {
            return Clearance::AskAgainAt(due);
        }
        self.writes.mark(now, gap);
        self.write_share = if ticket.role == Role::Robots { self.jitter.min(1.0) } else { 1.0 };
        self.crawl_delay.written(ticket.role, now);
        (self.written, self.unwritten) = (self.written + 1, self.unwritten - 1);
        (ticket.number, ticket.sent_at) = (self.written, now);
        if ticket.role != Role::Robots {
            self.controller.sent(ticket);
        }
        Clearance::Go
    }

    pub fn report(&mut self, ticket: &Ticket, signal: &Signal, now: Seconds, random: &mut impl Rng) {
        if let Some(quota) = &signal.quota {
            self.allowance = Some(Allowance::update(self.allowance, ticket, quota, self.limits.max_pause, now));
        } else if signal.kind == Kind::Served {
            self.allowance.take_if(|allowance| allowance.has_lapsed(ticket));
        }
        let has_outrun_quota = self.allowance.zip(signal.quota).is_some_and(|(known, told)| known.is_outrun(&told));
        // One incident, one reaction: a request sent before the last one says nothing new.
        let is_news = ticket.sent_at > self.last_incident;
        let blame = match signal.kind {
            Kind::Served if ticket.role == Role::Robots => Blame::Chance,
            Kind::Served if is_news && has_outrun_quota => Blame::Rate,
            Kind::Served => {
                self.retries.earn();
                if is_news {
                    self.pause.forgive();
                }
                self.controller.served(ticket, is_news, &self.limits, now);
                Blame::Chance
            }
            Kind::Throttled | Kind::Unavailable | Kind::Failed if is_news => self.controller.blame(ticket, signal),
            _ => Blame::Chance,
        };
        self.pause_for(ticket, signal, blame, now, random);
        if blame != Blame::Chance {
            (self.last_incident, self.learned_at) = (now, now);
        }
        if blame == Blame::Rate {
            self.controller.cut_rate(ticket, self.pause.owed().1.max(now));
        }
    }

    fn pause_for(&mut self, ticket: &Ticket, signal: &Signal, blame: Blame, now: Seconds, random: &mut impl Rng) {
        let longest = self.limits.max_pause;

        // Many responses have narrowed this down, where this one's is a whole number.
        let known_reset = self.allowance.and_then(|allowance| allowance.resets_at);
        match (signal.wait.filter(|_| signal.kind != Kind::Deferred), known_reset) {
            (Some(_), Some(reset)) if signal.is_reset && signal.kind == Kind::Served => {
                self.pause.extend(reset, Cause::Quota)
            }
            (Some(wait), _) => {
                let cause = if signal.is_reset { Cause::Quota } else { Cause::RetryAfter };
                self.pause.obey(wait.min(longest), cause, now, random);
            }
            // A smaller window is all that a busy slot asks for.
            _ if blame == Blame::Chance || blame == Blame::Concurrency && signal.kind == Kind::Unavailable => {}
            _ => {
                self.pause.back_off(FIRST_BACKOFF, longest, now, random);
                self.scout_lead = Some(((now - ticket.sent_at) * SCOUT_LEAD).min(FIRST_BACKOFF));
            }
        }
    }

    pub fn watch(&mut self, ticket: &Ticket, sighting: Sighting, now: Seconds) {
        if let Some(cooldown) = ticket.cooldown {
            self.breaker.watch(sighting, ticket.sent_at, cooldown, now);
        }
    }

    /// The block, if the requests at hand heed it.
    pub fn block(&self) -> Option<Block> {
        self.breaker.block().filter(|_| self.limits.cooldown.is_some())
    }

    /// Sets the end of an operator's pause, or with a past moment lifts it.
    pub fn brake(&mut self, until: Seconds) {
        self.pause.brake = until;
    }

    /// A tunnel shows that the site is up, and nothing of its limits.
    pub fn report_tunnel(&mut self) {
        self.pause.forgive();
        self.controller.recover();
    }

    pub fn release(&mut self, ticket: Ticket) {
        self.unwritten -= u32::from(ticket.number == 0);
        self.in_flight -= 1;
    }

    /// Releases a ticket whose attempt never touched the network, and lets the next request have its turn.
    pub fn refund(&mut self, ticket: Ticket) {
        if self.admissions.last() <= ticket.sent_at && self.writes.last() < ticket.sent_at {
            self.admissions = ticket.pace_before;
        }
        self.release(ticket);
    }

    pub fn spend_retry(&mut self, now: Seconds) -> bool {
        self.retries.spend(now)
    }

    /// What is worth remembering of the site's limits, if it has shown any.
    pub fn lesson(&self) -> Option<Lesson> {
        Some(self.controller.lesson()).filter(|lesson| *lesson != Lesson::default())
    }

    /// Starts afresh from what was learned `age` ago.
    pub fn recall(&mut self, lesson: Lesson, age: Seconds, now: Seconds) {
        self.learned_at = now - age;
        self.controller = Controller::recall(lesson, age, &self.limits);
    }

    pub fn impose_pause(&mut self, cause: Cause, seconds: Seconds, now: Seconds) {
        self.pause.extend(now + seconds.min(self.limits.max_pause), cause);
    }

    /// The wait of a request with `ahead` others before it, if the site goes on serving.
    pub fn expected_wait(&self, ahead: usize, now: Seconds) -> Seconds {
        let next = self.written + u64::from(self.unwritten) + 1;
        let (quota_gap, held_until) = match self.allowance.map(|quota| quota.hold(next, 0, self.admissions.last(), now))
        {
            Some(Hold::Gap(gap)) if gap.is_finite() => (gap, None),
            Some(Hold::Until(moment)) => (0.0, moment),
            _ => (0.0, None),
        };
        let first = self.admissions.due(quota_gap.max(1.0 / self.rate())).max(self.pause.until());
        let first = first.max(self.crawl_delay.admission_due(Role::Page(self.crawl_delay.latest)));
        let rest = self
            .controller
            .time_for(ahead as f64, &self.limits)
            .max(ahead as f64 * quota_gap.max(self.crawl_delay.latest));
        first.max(held_until.unwrap_or(now)).max(now) - now + rest
    }

    pub fn constraint(&self, now: Seconds) -> Constraint {
        if self.block().is_some() {
            return Constraint::Blocked;
        }
        let (held_by, until) = self.held_by;
        let binds = !self.queue.is_empty() || now < until + STILL_BINDING;
        match (self.pause.cause(now), held_by) {
            (Some(cause), _) => Constraint::Paused(cause),
            (None, Constraint::Paused(_)) => Constraint::None,
            _ if binds => held_by,
            _ => Constraint::None,
        }
    }

    /// What last held a request back, however long ago.
    pub fn last_constraint(&self) -> Constraint {
        self.held_by.0
    }

    pub fn pause(&self, now: Seconds) -> Option<(Cause, Seconds)> {
        Some((self.pause.cause(now)?, self.pause.until() - now))
    }

    pub fn owed_pause(&self) -> (Cause, Seconds) {
        self.pause.owed()
    }

    /// The rate, or what Crawl-delay leaves of it.
    pub fn allowed_rate(&self) -> f64 {
        self.rate().min(1.0 / self.crawl_delay.latest)
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn rate(&self) -> f64 {
        self.controller.rate(&self.limits)
    }

    pub fn window(&self) -> u32 {
        self.controller.window(&self.limits)
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }
}
