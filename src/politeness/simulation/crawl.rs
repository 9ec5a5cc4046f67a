//! A scraper's workers fetch pages from one site through the limiter that ships, in virtual time.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::limiters::SiteLimiter;
use super::site::{Reply, Site};
use crate::politeness::{
    BlockSignal, Clearance, HOLD_403, Limiter, Limits, PermitState, QueuePosition, RetryAdvice, RobotsRole, Seconds,
    Step, Target, backoff, throttle_backoff,
};
use crate::signal::{Kind, Signal};

/// Timers fire up to this late, and packets take up to this much longer than usual.
const TIMER_LAG: Seconds = 0.001;
const NETWORK_JITTER: Seconds = 0.001;

pub struct Crawl {
    pub site: Site,
    pub limiter: Limiter<Request>,
    pub limits: Limits,
    pub now: Seconds,
    /// What the site saw, in order.
    pub visits: Vec<Visit>,
    /// Pages that are still to be asked for.
    pub backlog: u64,
    /// A worker rests for up to this long between pages.
    pub think_time: Seconds,
    /// The pages that always fail, and how.
    pub broken: Option<(PageSet, Kind)>,
    /// Pages that could be had, and that the scraper did not get.
    pub lost: u64,
    pages: u64,
    random: SmallRng,
    /// By time, and then by order of scheduling.
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    wake_at: Option<Seconds>,
}

type PageSet = fn(u64) -> bool;

pub struct Request {
    page: u64,
    number: u64,
    attempts: u32,
}

pub struct Visit {
    pub at: Seconds,
    pub is_served: bool,
    pub is_provoked: bool,
    pub takes: Seconds,
    pub allowed_rate: f64,
}

enum Event {
    Wake,
    /// A 403 has been held for long enough.
    Judge(Request),
    Enqueue(Request),
    Write(Request, PermitState),
    Arrive(Request, PermitState),
    Answer(Request, PermitState, Reply),
}

impl Crawl {
    /// With the default start values, and ceilings and workers to spare.
    pub fn new(site: Site, seed: u64) -> Self {
        let top = site.rates.iter().map(|&(_, rate)| rate).fold(0.0, f64::max);
        let max_concurrency = (4.0 * top * (site.service + site.round_trip)).max(64.0) as u32;
        let limits = Limits {
            start_rate: if let SiteLimiter::None = site.limiter { top.min(1.0) } else { 1.0 },
            max_rate: if let SiteLimiter::None = site.limiter { top } else { (top * 10.0).max(200.0) },
            start_concurrency: 2,
            max_concurrency,
            adaptive: true,
            max_pause: 86_400.0,
            min_pause: 0.0,
            cooldown: None,
            role: RobotsRole::Exempt,
        };
        let mut crawl = Self::idle(site, limits, seed);
        crawl.add_workers(max_concurrency);
        crawl
    }

    pub fn idle(site: Site, limits: Limits, seed: u64) -> Self {
        Self {
            site,
            limiter: Limiter::new(limits, 0.0),
            limits,
            now: 0.0,
            visits: Vec::new(),
            backlog: u64::MAX,
            think_time: 0.0,
            broken: None,
            lost: 0,
            pages: 0,
            random: SmallRng::seed_from_u64(seed),
            events: BTreeMap::new(),
            scheduled: 0,
            wake_at: None,
        }
    }

    pub fn add_workers(&mut self, count: u32) {
        (0..count).for_each(|_| self.next_page());
    }

    pub fn run_until(&mut self, end: Seconds) -> &mut Self {
        while let Some(entry) = self.events.first_entry().filter(|entry| f64::from_bits(entry.key().0) < end) {
            let ((at, _), event) = entry.remove_entry();
            self.now = f64::from_bits(at);
            self.handle(event);
            self.dispatch();
        }
        self.now = end;
        self
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Wake => _ = self.wake_at.take_if(|moment| *moment <= self.now),
            Event::Enqueue(request) => {
                self.limiter.enqueue(QueuePosition::new(0, 0, request.number), request, self.limits, self.now)
            }
            Event::Write(request, mut permit) => match self.limiter.clear(&mut permit, self.now) {
                Clearance::Go => {
                    let delay = self.site.round_trip / 2.0 + NETWORK_JITTER * self.random.random::<f64>();
                    self.schedule(delay, Event::Arrive(request, permit));
                }
                Clearance::AskAgainAt(moment) => self.set_timer(moment, Event::Write(request, permit)),
                Clearance::Paused => {
                    self.limiter.release(permit);
                    self.handle(Event::Enqueue(request));
                }
            },
            Event::Arrive(request, permit) => {
                let mut reply = self.site.answer(self.now, &mut self.random);
                if let Some((_, kind)) = self.broken.filter(|_| !reply.is_provoked && self.is_broken(request.page)) {
                    reply.signal = Signal::bare(kind);
                }
                self.visits.push(Visit {
                    at: self.now,
                    is_served: reply.signal.kind == Kind::Served,
                    is_provoked: reply.is_provoked,
                    takes: reply.takes,
                    allowed_rate: self.limiter.rate(),
                });
                self.schedule(reply.takes + self.site.round_trip / 2.0, Event::Answer(request, permit, reply));
            }
            Event::Answer(request, permit, reply) => self.answer(request, permit, &reply.signal),
            Event::Judge(request) if self.limiter.suspects_403(request.page, self.now) => {
                self.handle(Event::Enqueue(request))
            }
            Event::Judge(request) => self.give_up(&request),
        }
    }

    /// Does what `fetch` does with a response, except that only a broken page runs out of attempts.
    fn answer(&mut self, mut request: Request, permit: PermitState, signal: &Signal) {
        self.limiter.report(&permit, signal, self.now, &mut self.random);
        let seen = match signal.kind {
            Kind::Served => BlockSignal::Served,
            Kind::Forbidden => BlockSignal::Forbidden(request.page),
            _ => BlockSignal::Unserved,
        };
        self.limiter.watch(&permit, seen, self.now);
        let advice = self.limiter.retry_advice(&permit, signal.kind, self.now);
        self.limiter.release(permit);
        request.attempts += 1;
        let is_spent = advice == RetryAdvice::Futile || request.attempts >= 6 && self.is_broken(request.page);
        let backoff = backoff(request.attempts, &mut self.random);
        match signal.kind {
            Kind::Served => self.next_page(),
            Kind::Forbidden if advice == RetryAdvice::MayBeLimit && !is_spent => {
                self.schedule(HOLD_403, Event::Judge(request))
            }
            kind if is_spent || !kind.is_worth_retrying() => self.give_up(&request),
            _ if signal.wait.is_some() => self.schedule(0.0, Event::Enqueue(request)),
            Kind::Throttled => {
                let yields = request.attempts >= 2 && (!self.limiter.queue.is_empty() || self.limiter.in_flight() > 0);
                let after_others = if yields { self.limiter.expected_wait(0, self.now) + 0.1 + backoff } else { 0.0 };
                let wait = after_others.max(throttle_backoff(request.attempts));
                self.schedule(wait, Event::Enqueue(request));
            }
            _ => self.schedule(backoff, Event::Enqueue(request)),
        }
    }

    fn is_broken(&self, page: u64) -> bool {
        self.broken.is_some_and(|(is_broken, _)| is_broken(page))
    }

    fn give_up(&mut self, request: &Request) {
        self.lost += u64::from(!self.is_broken(request.page));
        self.next_page();
    }

    fn dispatch(&mut self) {
        loop {
            match self.limiter.step(self.now, &mut self.random) {
                Step::Admit(request, mut permit) => {
                    permit.target = Some(Target { url: request.page, is_retry: request.attempts > 0 });
                    self.handle(Event::Write(request, permit));
                }
                Step::WakeAt(moment) if self.wake_at.is_none_or(|armed| moment < armed) => {
                    self.wake_at = Some(moment);
                    return self.set_timer(moment, Event::Wake);
                }
                Step::WakeAt(_) | Step::Idle => return,
            }
        }
    }

    fn next_page(&mut self) {
        if self.backlog > 0 {
            (self.backlog, self.pages) = (self.backlog - 1, self.pages + 1);
            let rest = self.think_time * self.random.random::<f64>();
            self.schedule(rest, Event::Enqueue(Request { page: self.pages, number: self.scheduled, attempts: 0 }));
        }
    }

    fn set_timer(&mut self, moment: Seconds, event: Event) {
        let lag = TIMER_LAG * self.random.random_range(0.01..1.0);
        self.schedule(moment - self.now + lag, event);
    }

    fn schedule(&mut self, delay: Seconds, event: Event) {
        self.scheduled += 1;
        // The bits of positive floats sort as the floats do.
        self.events.insert(((self.now + delay).to_bits(), self.scheduled), event);
    }
}
