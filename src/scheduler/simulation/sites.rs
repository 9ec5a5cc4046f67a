//! The limiters that simulated sites are made of.

use std::collections::HashMap;

use http::Uri;

use super::{Scraper, scraper};

pub struct Reply {
    pub status: u16,
    pub fields: Vec<(&'static str, String)>,
    /// The limiter that answered, and the silence that it asks for.
    pub limiter: String,
    pub silence: f64,
}

impl Reply {
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }
}

/// A site's limiters by name. Each starts full when it is first used.
#[derive(Default)]
pub struct Limiters {
    pub now: f64,
    levels: HashMap<String, (f64, f64)>,
}

impl Limiters {
    pub fn bucket(&mut self, name: &str, rate: f64, burst: f64, wait: u32) -> Reply {
        let (tokens, at) = self.levels.entry(name.into()).or_insert((burst, self.now));
        (*tokens, *at) = ((*tokens + (self.now - *at) * rate).min(burst), self.now);
        let reply = Reply { status: 200, fields: Vec::new(), limiter: name.into(), silence: 0.0 };
        if *tokens >= 1.0 {
            *tokens -= 1.0;
            return reply;
        }
        let refusal = Reply { status: 429, silence: wait.into(), ..reply };
        if wait > 0 { refusal.with("retry-after", wait) } else { refusal }
    }

    /// A fixed window that publishes what is left.
    pub fn quota(&mut self, name: &str, size: u32, window: f64) -> Reply {
        let (used, end) = self.levels.entry(name.into()).or_default();
        if self.now >= *end {
            (*used, *end) = (0.0, ((self.now / window).floor() + 1.0) * window);
        }
        *used += 1.0;
        let (status, silence) = if *used <= size.into() { (200, 0.0) } else { (429, *end - self.now) };
        Reply { status, fields: Vec::new(), limiter: name.into(), silence }
            .with("x-ratelimit-limit", size)
            .with("x-ratelimit-remaining", (f64::from(size) - *used).max(0.0))
            .with("x-ratelimit-reset", (*end - self.now).ceil())
    }
}

pub const OPEN: &str = "[defaults]\nmax_rate = 200\nmax_concurrency = 64\n";

pub fn shops(count: usize, workers: usize) -> Vec<Scraper> {
    (0..count).map(|number| scraper(format!("shop{number}.mall.test/page/#"), workers)).collect()
}

pub fn shop_number(url: &Uri) -> usize {
    url.host().unwrap().trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

pub fn slow_search(search: f64, rest: f64) -> impl Fn(&mut Limiters, &Uri) -> Reply {
    move |site, url| match url.path().contains("search") {
        true => site.bucket("search", search, 3.0, 2),
        false => site.bucket("rest", rest, 10.0, 1),
    }
}
