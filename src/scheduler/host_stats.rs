//! What has happened on a host, for metrics and the API.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering};

use parking_lot::Mutex;

use super::clock::Clock;
use crate::error::{Reason, TunnelCause};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    SiteResponse(u16),
    SiteError(Reason),
    /// A response whose body broke off.
    CutShort,
    TunnelOpened,
    ClientResponse(u16),
    Retry(RetryReason),
    Refusal(Reason),
    Cache(CacheResult),
    /// Milliseconds that requests were held.
    Waited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheResult {
    Hit,
    /// Answered by another client's fetch.
    Collapsed,
    Revalidated,
    /// Served after its time, as its site allows.
    Stale,
    Miss,
}

impl CacheResult {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Collapsed => "collapsed",
            Self::Revalidated => "revalidated",
            Self::Stale => "stale",
            Self::Miss => "miss",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryReason {
    Throttled,
    ServerError,
    NoResponse(Reason),
}

impl RetryReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::ServerError => "server-error",
            Self::NoResponse(reason) => reason.as_str(),
        }
    }
}

/// The last three minutes, in slices.
const SLICES: u32 = 36;
pub const SLICE_SECONDS: f64 = 5.0;
const SLICES_PER_MINUTE: u32 = 12;
/// Once a host has this many kinds of event, a new status is counted as this one.
const MAX_KINDS: usize = 64;
pub const OTHER_STATUS: u16 = 1000;

/// A host is shown as tunnelled automatically for this many seconds after its last such tunnel.
const AUTO_TUNNEL_SHOWN: f64 = 3600.0;

pub struct HostStats {
    clock: Clock,
    began: f64,
    counts: Mutex<Counts>,
    /// Requests that wait outside the queue: for a backoff, for robots.txt or for another's fetch.
    pub waiting_outside_queue: AtomicU32,
    /// Responses that have given their place in the window back, because their clients read slowly.
    pub slow_readers: AtomicU16,
    /// Whether the host has answered a second request on a connection.
    pub reuses_connections: AtomicBool,
    auto_tunnel: Mutex<Option<(TunnelCause, f64)>>,
}

struct Counts {
    /// A host sees few kinds of event, so a list is smaller and quicker than a map.
    totals: Vec<(HostEvent, u64)>,
    /// Those in which anything happened, oldest first.
    slices: Vec<Slice>,
}

#[derive(Clone, Copy, Default)]
struct Slice {
    number: u32,
    attempts: u32,
    errors: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Recent {
    pub attempts: u32,
    /// Attempts that were throttled, blocked or failed.
    pub errors: u32,
    pub seconds: f64,
}

impl Recent {
    pub fn rate(self) -> f64 {
        f64::from(self.attempts) / self.seconds
    }

    pub fn error_ratio(self) -> f64 {
        (f64::from(self.errors) / f64::from(self.attempts.max(1))).min(1.0)
    }
}

impl HostStats {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            began: clock.now(),
            counts: Mutex::new(Counts { totals: Vec::new(), slices: Vec::new() }),
            waiting_outside_queue: AtomicU32::new(0),
            slow_readers: AtomicU16::new(0),
            reuses_connections: AtomicBool::new(false),
            auto_tunnel: Mutex::new(None),
        }
    }

    pub fn note_auto_tunnel(&self, cause: TunnelCause) {
        *self.auto_tunnel.lock() = Some((cause, self.clock.now()));
    }

    pub fn auto_tunnel(&self) -> Option<TunnelCause> {
        self.auto_tunnel.lock().filter(|(_, at)| self.clock.now() - at < AUTO_TUNNEL_SHOWN).map(|(cause, _)| cause)
    }

    pub fn has_answered(&self) -> bool {
        self.counts.lock().totals.iter().any(|(event, _)| matches!(event, HostEvent::SiteResponse(_)))
    }

    pub fn count(&self, event: HostEvent) {
        self.counts.lock().add(event, 1);
    }

    pub fn count_attempt(&self, event: HostEvent, is_error: bool) {
        let mut counts = self.counts.lock();
        counts.add(event, 1);
        let slice = counts.advance_to(self.clock.now());
        slice.attempts += 1;
        slice.errors += u32::from(is_error);
    }

    /// The attempt was counted when its head came, as no error.
    pub fn count_cut_short(&self) {
        let mut counts = self.counts.lock();
        counts.add(HostEvent::CutShort, 1);
        counts.advance_to(self.clock.now()).errors += 1;
    }

    /// An attempt that was counted as no error has turned out to be a refusal.
    pub fn count_late_error(&self) {
        self.counts.lock().advance_to(self.clock.now()).errors += 1;
    }

    pub fn totals(&self) -> Vec<(HostEvent, u64)> {
        self.counts.lock().totals.clone()
    }

    pub fn absorb(&self, totals: &[(HostEvent, u64)]) {
        let mut counts = self.counts.lock();
        totals.iter().for_each(|&(event, count)| counts.add(event, count));
    }

    pub fn last_minute(&self) -> Recent {
        self.recent(SLICES_PER_MINUTE)
    }

    /// The attempts and errors of each finished slice, oldest first.
    pub fn history(&self) -> (Vec<u32>, Vec<u32>) {
        let (counts, current) = (self.counts.lock(), slice_at(self.clock.now()));
        let slice = |age| counts.slices.iter().find(|slice| slice.number + age == current).copied().unwrap_or_default();
        (1..SLICES).rev().map(slice).map(|slice| (slice.attempts, slice.errors)).unzip()
    }

    /// The last five to ten seconds.
    pub fn just_now(&self) -> Recent {
        self.recent(2)
    }

    fn recent(&self, slices: u32) -> Recent {
        let (counts, now) = (self.counts.lock(), self.clock.now());
        let first = (slice_at(now) + 1).saturating_sub(slices);
        let sum =
            |field: fn(&Slice) -> u32| counts.slices.iter().filter(|slice| slice.number >= first).map(field).sum();
        let seconds = (now - self.began.max(f64::from(first) * SLICE_SECONDS)).max(1.0);
        Recent { attempts: sum(|slice| slice.attempts), errors: sum(|slice| slice.errors), seconds }
    }

    pub fn waiting_outside_queue(&self) -> usize {
        self.waiting_outside_queue.load(Ordering::Relaxed) as usize
    }
}

impl Counts {
    fn add(&mut self, event: HostEvent, count: u64) {
        let is_full = self.totals.len() >= MAX_KINDS;
        match (self.totals.iter_mut().find(|(known, _)| *known == event), event) {
            (Some((_, total)), _) => *total += count,
            (None, HostEvent::SiteResponse(..OTHER_STATUS)) if is_full => {
                self.add(HostEvent::SiteResponse(OTHER_STATUS), count)
            }
            (None, HostEvent::ClientResponse(..OTHER_STATUS)) if is_full => {
                self.add(HostEvent::ClientResponse(OTHER_STATUS), count)
            }
            (None, _) => push_exact(&mut self.totals, (event, count)),
        }
    }

    /// Drops the slices that have grown too old, and returns the current one.
    fn advance_to(&mut self, now: f64) -> &mut Slice {
        let number = slice_at(now);
        if self.slices.last().is_none_or(|newest| newest.number < number) {
            self.slices.retain(|slice| slice.number + SLICES > number);
            push_exact(&mut self.slices, Slice { number, ..Slice::default() });
        }
        self.slices.last_mut().expect("there is a current slice")
    }
}

/// These lists seldom grow, and spare room in them would be a good part of what an idle host costs.
fn push_exact<T>(list: &mut Vec<T>, item: T) {
    list.reserve_exact(1);
    list.push(item);
}

fn slice_at(now: f64) -> u32 {
    (now / SLICE_SECONDS) as u32
}
