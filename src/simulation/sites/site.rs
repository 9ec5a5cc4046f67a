//! A simulated site: a limiter, a way of refusing, and pages that take time.

use std::ops::Range;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::limiters::{Ruling, SiteLimiter};
use crate::politeness::Seconds;
use crate::signal::{Kind, NameSource, Quota, QuotaName, Scope, Signal};

#[derive(Clone, Debug)]
pub struct Site {
    pub limiter: SiteLimiter,
    /// The limit from each moment on, in order, the first at zero.
    pub rates: Vec<(Seconds, f64)>,
    pub refusal: Refusal,
    /// How its quota headers round the reset, if it sends any.
    pub quota_rounding: Option<fn(f64) -> f64>,
    /// Going over the limit locks the client out for this long.
    pub penalty: Seconds,
    pub locked_until: Seconds,
    /// The network's share of the latency.
    pub round_trip: Seconds,
    /// The mean time that a page takes.
    pub service: Seconds,
    /// The standard deviation of the logarithm of that time, beyond the usual 30%.
    pub scatter: f64,
    /// The request, counted from one, that is refused for no reason, and the wait that it is given.
    pub stray: Option<(u64, Seconds)>,
    pub requests: u64,
    /// The share of pages that take ten times as long as the rest.
    pub slow_share: f64,
    /// The share of requests that fail whatever the load, and the share of those that are 503s.
    pub noise: (f64, f64),
    /// A quicker limit and its rate, which a request must pass first.
    pub first_tier: Option<(SiteLimiter, f64)>,
    /// The requests a second that others send to the same limiter, and when their next one comes.
    pub rival: (f64, Seconds),
    /// The share of requests that a cache serves at once, unseen by the limiter.
    pub cached_share: f64,
    /// When the site is down, and how it then fails. A throttle says for how long.
    pub outage: Option<(Range<Seconds>, Kind)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    RetryAfter,
    Bare429,
    Bare503,
    Bare403,
    /// A closed connection or a 502.
    Failure,
}

pub struct Reply {
    pub signal: Signal,
    pub scope: Scope,
    /// Time at the site.
    pub takes: Seconds,
    /// Refused because of the load.
    pub is_provoked: bool,
    /// Asked for during a wait that its limiter had named.
    pub is_early: bool,
}

impl Reply {
    pub fn of(signal: Signal, takes: Seconds) -> Self {
        let names = vec!["default".into()];
        let quota = signal.quota.map(|_| QuotaName {
            names,
            source: NameSource::None,
            partition: None,
            has_siblings: false,
        });
        let scope = Scope {
            quota,
            reach: None,
            is_fresh_page: signal.kind == Kind::Served,
        };
        Self {
            signal,
            scope,
            takes,
            is_provoked: false,
            is_early: false,
        }
    }
}

impl Site {
    pub fn new(limiter: SiteLimiter, rate: f64, refusal: Refusal, latency: Seconds) -> Self {
        Self {
            limiter,
            rates: vec![(0.0, rate)],
            refusal,
            quota_rounding: None,
            penalty: 0.0,
            locked_until: 0.0,
            round_trip: 0.0,
            service: latency,
            scatter: 0.0,
            stray: None,
            requests: 0,
            slow_share: 0.0,
            noise: (0.0, 0.0),
            first_tier: None,
            rival: (0.0, 0.0),
            cached_share: 0.0,
            outage: None,
        }
    }

    pub fn rate_at(&self, now: Seconds) -> f64 {
        self.rates
            .iter()
            .rfind(|&&(since, _)| since <= now)
            .unwrap()
            .1
    }

    /// The pages that a client who knew the limit would get at a steady pace.
    pub fn capacity(&self, seconds: Seconds) -> f64 {
        let ends = self
            .rates
            .iter()
            .skip(1)
            .map(|&(since, _)| since)
            .chain([seconds]);
        let total: f64 = self
            .rates
            .iter()
            .zip(ends)
            .map(|(&(since, rate), until)| rate * (until - since))
            .sum();
        let up = 1.0
            - self
                .outage
                .as_ref()
                .map_or(0.0, |(span, _)| span.end - span.start)
                / seconds;
        (total - self.rival.0 * seconds) * up / (1.0 - self.cached_share)
    }

    pub fn answer(&mut self, now: Seconds, random: &mut SmallRng) -> Reply {
        self.requests += 1;
        if let Some((_, wait)) = self.stray.filter(|&(number, _)| number == self.requests) {
            return Reply::of(
                Signal {
                    wait: Some(wait),
                    ..Signal::bare(Kind::Throttled)
                },
                0.0,
            );
        }
        if let Some((span, kind)) = self.outage.clone().filter(|(span, _)| span.contains(&now)) {
            let wait = (kind == Kind::Throttled).then(|| (span.end - now).ceil());
            return Reply::of(
                Signal {
                    wait,
                    ..Signal::bare(kind)
                },
                0.0,
            );
        }
        if self.cached_share > 0.0 && random.random_bool(self.cached_share) {
            return Reply::of(Signal::bare(Kind::Served), 0.0);
        }
        if random.random_bool(self.noise.0) {
            let kind = if random.random_bool(self.noise.1) {
                Kind::Unavailable
            } else {
                Kind::Failed
            };
            return Reply::of(Signal::bare(kind), 0.0);
        }
        let weight = if random.random_bool(self.slow_share) {
            10.0
        } else {
            1.0
        };
        let service =
            self.service * weight / (1.0 + 9.0 * self.slow_share) * random.random_range(0.7..1.3);
        // The sum of three is near enough to normal.
        let normal: f64 = (0..3).map(|_| random.random_range(-1.0..1.0)).sum();
        let service = service * (self.scatter * (normal - self.scatter / 2.0)).exp();
        let rate = self.rate_at(now);
        while self.rival.0 > 0.0 && self.rival.1 <= now {
            self.limiter.rule(self.rival.1, rate, service);
            self.rival.1 -= (1.0 - random.random::<f64>()).ln() / self.rival.0;
        }
        let ruling = match self
            .first_tier
            .as_mut()
            .map(|(limiter, rate)| limiter.rule(now, *rate, service))
        {
            _ if now < self.locked_until => Ruling::Refuse(0.0),
            Some(refusal @ Ruling::Refuse(_)) => refusal,
            _ => self.limiter.rule(now, rate, service),
        };
        let quota = self.limiter.quota(now, rate).zip(self.quota_rounding);
        let quota = quota.map(|((left, reset), round)| Quota {
            remaining: left as u64,
            reset: Some(round(reset)),
        });
        let until_reset = quota
            .filter(|quota| quota.remaining == 0)
            .and_then(|quota| quota.reset)
            .filter(|&reset| reset > 0.0);
        let wait = match ruling {
            Ruling::Serve(queued) => {
                let signal = Signal {
                    wait: until_reset,
                    is_reset: until_reset.is_some(),
                    quota,
                    ..Signal::bare(Kind::Served)
                };
                return Reply::of(signal, queued + service);
            }
            Ruling::Refuse(_) if now < self.locked_until => self.locked_until - now,
            Ruling::Refuse(wait) => {
                self.locked_until = now + self.penalty;
                if self.penalty > 0.0 {
                    self.penalty
                } else {
                    wait
                }
            }
        };
        let signal = match self.refusal {
            Refusal::RetryAfter => Signal {
                wait: Some(wait.ceil().max(1.0)),
                is_reset: false,
                quota,
                ..Signal::bare(Kind::Throttled)
            },
            Refusal::Bare429 => Signal {
                wait: until_reset,
                is_reset: until_reset.is_some(),
                quota,
                ..Signal::bare(Kind::Throttled)
            },
            Refusal::Bare403 => Signal::bare(Kind::Forbidden),
            Refusal::Failure => Signal::bare(Kind::Failed),
            Refusal::Bare503 => Signal::bare(Kind::Unavailable),
        };
        Reply {
            is_provoked: true,
            ..Reply::of(signal, 0.0)
        }
    }
}
