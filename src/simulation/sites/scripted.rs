//! Sites whose answers a test spells out, field by field, from limiters that it names.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use http::{StatusCode, Uri};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::limiters::{Ruling, SiteLimiter};
use super::population::bucket;
use super::site::Reply;
use crate::politeness::Seconds;
use crate::scheduler::duration;
use crate::signal::{Scope, Signal};
use crate::simulation::world::{Page, START};

/// A request this soon after a refusal was already on its way.
const GRACE: Seconds = 0.15;

pub const OPEN: &str = "[defaults]\nmax_rate = 200\nmax_concurrency = 64\n";

type Answer = dyn Fn(&mut Limiters, &Uri) -> ScriptedReply;

pub struct Script {
    answer: Box<Answer>,
    limiters: Limiters,
    /// From when until when each limiter has asked for silence.
    silences: Vec<(String, Seconds, Seconds)>,
}

pub struct ScriptedReply {
    pub status: u16,
    pub fields: Vec<(&'static str, String)>,
    /// The limiter that answered, and the silence that it asks for.
    pub limiter: String,
    pub silence: Seconds,
}

/// A site's limiters by name. Each starts full when it is first used.
#[derive(Default)]
pub struct Limiters {
    pub now: Seconds,
    named: HashMap<String, SiteLimiter>,
}

impl Script {
    pub fn new(
        answer: impl Fn(&mut Limiters, &Uri) -> ScriptedReply + 'static,
        earlier: Option<Self>,
    ) -> Self {
        let (limiters, silences) = earlier
            .map(|earlier| (earlier.limiters, earlier.silences))
            .unwrap_or_default();
        Self {
            answer: Box::new(answer),
            limiters,
            silences,
        }
    }

    pub fn answer(&mut self, page: &Page, now: Seconds, random: &mut SmallRng) -> Reply {
        self.limiters.now = now;
        let url = format!("{}{}", page.origin, page.path).parse().unwrap();
        let ScriptedReply {
            status,
            fields,
            limiter,
            silence,
        } = (self.answer)(&mut self.limiters, &url);
        self.silences.retain(|&(_, _, end)| now < end - 0.005);
        let is_early = self
            .silences
            .iter()
            .any(|(silent, start, _)| *silent == limiter && *start < now);
        if silence > 0.0 {
            self.silences.push((limiter, now + GRACE, now + silence));
        }
        let status = StatusCode::from_u16(status).unwrap();
        let headers = fields
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let signal = Signal::read(status, &headers, UNIX_EPOCH + START + duration(now));
        Reply {
            scope: Scope::read(status, &headers, &signal),
            signal,
            takes: if status.is_success() {
                random.random_range(0.055..0.105)
            } else {
                0.02
            },
            is_provoked: !status.is_success(),
            is_early,
        }
    }
}

impl ScriptedReply {
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }
}

impl Limiters {
    /// With a `rate` of zero it is never refilled, and with a `burst` of zero it serves nothing.
    pub fn bucket(&mut self, name: &str, rate: f64, burst: f64, wait: u32) -> ScriptedReply {
        let rate = rate.max(1e-9);
        let limiter = self.named.entry(name.into()).or_insert(bucket(0.0));
        if let SiteLimiter::Bucket { depth, .. } = limiter {
            *depth = burst / rate;
        }
        let reply = ScriptedReply {
            status: 200,
            fields: Vec::new(),
            limiter: name.into(),
            silence: 0.0,
        };
        if burst > 0.0 && matches!(limiter.rule(self.now, rate, 0.0), Ruling::Serve(_)) {
            return reply;
        }
        let refusal = ScriptedReply {
            status: 429,
            silence: wait.into(),
            ..reply
        };
        if wait > 0 {
            refusal.with("retry-after", wait)
        } else {
            refusal
        }
    }

    /// A fixed window that publishes what is left.
    pub fn quota(&mut self, name: &str, size: u32, length: Seconds) -> ScriptedReply {
        let window = SiteLimiter::FixedWindow {
            length,
            is_aligned: true,
            ends: 0.0,
            used: 0.0,
        };
        let limiter = self.named.entry(name.into()).or_insert(window);
        let rate = f64::from(size) / length;
        let (status, silence) = match limiter.rule(self.now, rate, 0.0) {
            Ruling::Serve(_) => (200, 0.0),
            Ruling::Refuse(wait) => (429, wait),
        };
        let (left, reset) = limiter.quota(self.now, rate).unwrap();
        ScriptedReply {
            status,
            fields: Vec::new(),
            limiter: name.into(),
            silence,
        }
        .with("x-ratelimit-limit", size)
        .with("x-ratelimit-remaining", left.max(0.0))
        .with("x-ratelimit-reset", reset.ceil())
    }
}

pub fn shop_number(url: &Uri) -> usize {
    url.host()
        .unwrap()
        .trim_matches(|c: char| !c.is_ascii_digit())
        .parse()
        .unwrap()
}

pub fn slow_search(search: f64, rest: f64) -> impl Fn(&mut Limiters, &Uri) -> ScriptedReply {
    move |site, url| match url.path().contains("search") {
        true => site.bucket("search", search, 3.0, 2),
        false => site.bucket("rest", rest, 10.0, 1),
    }
}
