//! All that is outside the proxy: the sites, the pages that are left to fetch, and what the sites
//! have seen.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::time::Duration;

use http::uri::PathAndQuery;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use smallvec::SmallVec;

use super::sites::limiters::SiteLimiter;
use super::sites::scripted::Script;
use super::sites::server::Server;
use super::sites::site::{Refusal, Reply, Site};
use crate::net::origin::{Host, Origin};
use crate::politeness::routes::BudgetKind;
use crate::politeness::tests::FIXED;
use crate::politeness::{Limits, Seconds};
use crate::settings::{BudgetKey, BudgetSpec, RequestFacts, Rules};
use crate::signal::{Kind, Signal};

/// Packets take up to this much longer than usual.
const NETWORK_JITTER: Seconds = 0.001;
/// When every simulation begins, in Unix time.
pub const START: Duration = Duration::from_secs(1_800_000_000);

type PageSet = fn(u64) -> bool;

pub struct World {
    /// It answers every request, unless there is a `script`.
    pub site: Site,
    pub script: Option<Script>,
    /// They answer for their own hosts, which also have a robots.txt.
    pub servers: Vec<Server>,
    /// The share of pages that are under `/blame`.
    pub dear_share: f64,
    /// They apply to every request, unless there are `rules`.
    pub limits: Limits,
    pub rules: Option<Rules>,
    pub max_wait: Seconds,
    /// The scraper's own limit on a whole request.
    pub timeout: Option<Seconds>,
    pub now: Seconds,
    /// What the sites saw, in order.
    pub visits: Vec<Visit>,
    /// Pages that are still to be asked for.
    pub backlog: u64,
    /// A worker rests for up to this long between pages.
    pub think_time: Seconds,
    /// The pages that always fail, and how.
    pub broken: Option<(PageSet, Kind)>,
    /// Pages that could be had, and that the scraper did not get.
    pub lost: u64,
    /// The first page that was served, which a check asks for.
    pub good_page: Option<Page>,
    pages: u64,
    with_robots_txt: HashSet<Host>,
    /// When the requests that are on their way will have been answered, as bits that sort as the
    /// times do.
    in_flight: BinaryHeap<Reverse<u64>>,
    random: SmallRng,
}

/// One request of a scraper's.
#[derive(Clone)]
pub struct Page {
    pub number: u64,
    pub origin: Origin,
    pub path: PathAndQuery,
    /// The indices of the scraper that asks for it, and of the instance that it goes through.
    pub scraper: usize,
    pub instance: usize,
}

#[derive(Debug, PartialEq)]
pub struct Visit {
    pub at: Seconds,
    pub scraper: usize,
    pub instance: usize,
    pub is_served: bool,
    pub is_provoked: bool,
    /// Whether it came during a wait that its limiter had asked for.
    pub is_early: bool,
    pub takes: Seconds,
    /// The requests then in flight, itself included.
    pub at_once: usize,
    pub allowed_rate: f64,
}

impl Default for World {
    fn default() -> Self {
        Self::new(
            Site::new(SiteLimiter::None, 1.0, Refusal::Bare429, 0.0),
            FIXED,
            0,
        )
    }
}

impl World {
    pub fn new(site: Site, limits: Limits, seed: u64) -> Self {
        Self {
            site,
            script: None,
            servers: Vec::new(),
            dear_share: 0.0,
            limits,
            rules: None,
            max_wait: Seconds::INFINITY,
            now: 0.0,
            visits: Vec::new(),
            backlog: u64::MAX,
            timeout: None,
            think_time: 0.0,
            broken: None,
            lost: 0,
            good_page: None,
            pages: 0,
            with_robots_txt: HashSet::new(),
            in_flight: BinaryHeap::new(),
            random: SmallRng::seed_from_u64(seed),
        }
    }

    /// The number of the next page, and how long its worker rests before it.
    pub fn next_page(&mut self) -> Option<(u64, Seconds)> {
        self.backlog = self.backlog.checked_sub(1)?;
        self.pages += 1;
        Some((self.pages, self.think_time * self.random.random::<f64>()))
    }

    pub fn is_next_page_dear(&mut self) -> bool {
        self.dear_share > 0.0 && self.random.random_bool(self.dear_share)
    }

    /// Whether the caller is the first to ask for the robots.txt of a server's host.
    pub fn needs_robots_txt(&mut self, origin: &Origin) -> bool {
        !self.servers.is_empty() && self.with_robots_txt.insert(origin.host.clone())
    }

    pub fn budgets(&self, origin: &Origin, path: &str) -> SmallVec<[BudgetSpec; 1]> {
        match &self.rules {
            Some(rules) => rules.resolve(&RequestFacts::of_path(origin, Some(path))).1,
            None => [BudgetSpec::new(
                BudgetKey::Host(origin.host.clone()),
                BudgetKind::Host,
                self.limits,
            )]
            .into(),
        }
    }

    /// Sends a request now. Returns the reply, and when it is back.
    pub fn visit(&mut self, page: &Page, allowed_rate: f64, now: Seconds) -> (Reply, Seconds) {
        let one_way = self.site.round_trip / 2.0;
        let at = now + one_way + NETWORK_JITTER * self.random.random::<f64>();
        let at = self.visits.last().map_or(at, |last| at.max(last.at));
        let is_its = |server: &&mut Server| page.origin.host.as_str().starts_with(server.prefix);
        let mut reply = match (self.servers.iter_mut().find(is_its), &mut self.script) {
            (Some(server), _) => Reply::of(Signal::bare(Kind::Served), server.answer(page, at)),
            (_, Some(script)) => script.answer(page, at, &mut self.random),
            _ => self.site.answer(at, &mut self.random),
        };
        if let Some((_, kind)) = self
            .broken
            .filter(|_| !reply.is_provoked && self.is_broken(page.number))
        {
            reply = Reply::of(Signal::bare(kind), reply.takes);
        }
        let back_at = at + reply.takes + one_way;
        while self
            .in_flight
            .peek()
            .is_some_and(|end| f64::from_bits(end.0) <= now)
        {
            self.in_flight.pop();
        }
        self.in_flight.push(Reverse(back_at.to_bits()));
        self.visits.push(Visit {
            at,
            scraper: page.scraper,
            instance: page.instance,
            is_served: reply.signal.kind == Kind::Served,
            is_provoked: reply.is_provoked,
            is_early: reply.is_early,
            takes: reply.takes,
            at_once: self.in_flight.len(),
            allowed_rate,
        });
        (reply, back_at)
    }

    pub fn give_up(&mut self, page: &Page) {
        self.lost += u64::from(!self.is_broken(page.number));
    }

    fn is_broken(&self, page: u64) -> bool {
        self.broken.is_some_and(|(is_broken, _)| is_broken(page))
    }
}
