//! What has happened on a host, for metrics and the API.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering};

use parking_lot::Mutex;

use super::clock::Clock;
use super::timeline::{Activity, Timeline};
use crate::error::{Reason, TunnelCause};
use crate::footprint::SurveyId;
use crate::history::{Finding, HeldBy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    SiteResponse(u16),
    SiteError(Reason),
    /// A response whose body broke off.
    CutShort,
    TunnelOpened,
    /// Requests that the site has been sent, the bytes of their bodies as it sent them, and the
    /// microseconds from each request to the end of its response.
    SiteRequest,
    SiteBytes,
    SiteTime,
    ClientResponse(u16),
    Retry(RetryReason),
    Refusal(Reason),
    Cache(CacheResult),
    /// Milliseconds that requests were held.
    Waited,
    /// Microseconds of the host's time.
    Held(HeldBy),
    /// A response under 400 that is no page, such as a redirect, or is none until its body has
    /// come.
    NotAPage,
    /// One of those whose body has now come.
    StreamedPage,
    CachedPage,
    /// One of those, which the site has just said is unchanged.
    UnchangedPage,
    GaveUp,
    /// The same, before any response.
    Unanswered,
    Observed(Finding),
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
/// Once a host has this many kinds of event, a new status is counted as this one.
const MAX_KINDS: usize = 64;
pub const OTHER_STATUS: u16 = 1000;

/// A host that has been idle for this many seconds is forgotten, and so is its last automatic
/// tunnel.
pub const FORGET_AFTER: f64 = 3600.0;

pub struct HostStats {
    clock: Clock,
    began: f64,
    counts: Mutex<Counts>,
    pub survey: SurveyId,
    /// Requests that wait outside the queue: for a backoff, for robots.txt or for another's fetch.
    pub waiting_outside_queue: AtomicU32,
    /// Responses that have given their place in the window back, because their clients read slowly.
    pub slow_readers: AtomicU16,
    /// Whether the host has answered a second request on a connection.
    pub reuses_connections: AtomicBool,
}

#[derive(Default)]
struct Counts {
    /// A host sees few kinds of event, so a list with no spare room is smaller and quicker than a
    /// map.
    totals: Box<[Total]>,
    /// Those in which anything happened, oldest first.
    slices: Box<[Slice]>,
    /// `None` while the host is idle.
    timeline: Option<Box<Timeline>>,
    idle_since: f64,
    auto_tunnel: Option<(TunnelCause, f32)>,
}

/// Packed, since these are a good part of what an idle host costs.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Total(HostEvent, u64);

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
            counts: Mutex::default(),
            survey: SurveyId::new(),
            waiting_outside_queue: AtomicU32::new(0),
            slow_readers: AtomicU16::new(0),
            reuses_connections: AtomicBool::new(false),
        }
    }

    /// Empty totals, for one run's part in these.
    pub fn new_share(&self) -> Self {
        Self::new(self.clock)
    }

    pub fn note_auto_tunnel(&self, cause: TunnelCause) {
        self.counts.lock().auto_tunnel = Some((cause, self.clock.now() as f32));
    }

    pub fn auto_tunnel(&self) -> Option<TunnelCause> {
        let (cause, at) = self.counts.lock().auto_tunnel?;
        (self.clock.now() - f64::from(at) < FORGET_AFTER).then_some(cause)
    }

    pub fn has_answered(&self) -> bool {
        self.counts
            .lock()
            .totals
            .iter()
            .any(|total| matches!(total.0, HostEvent::SiteResponse(_)))
    }

    pub fn total(&self, event: HostEvent) -> u64 {
        let counts = self.counts.lock();
        let is_wanted = |total: &&Total| { total.0 } == event;
        counts
            .totals
            .iter()
            .find(is_wanted)
            .map_or(0, |total| total.1)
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
        self.note(Activity::Nothing);
        self.counts
            .lock()
            .totals
            .iter()
            .map(|&Total(event, total)| (event, total))
            .collect()
    }

    pub(super) fn note(&self, activity: Activity<'_>) {
        let counts = &mut *self.counts.lock();
        let now = self.clock.now();
        let mut timeline = match (counts.timeline.take(), &activity) {
            (Some(timeline), _) => timeline,
            (None, Activity::Nothing) => return,
            (None, _) => Box::new(Timeline::new(counts.idle_since)),
        };
        timeline.note(activity, now, |cause, seconds| {
            counts.add(HostEvent::Held(cause), (seconds * 1e6).round() as u64)
        });
        counts.idle_since = now;
        counts.timeline = (!timeline.is_idle()).then_some(timeline);
    }

    pub fn absorb(&self, totals: &[(HostEvent, u64)]) {
        let mut counts = self.counts.lock();
        for &(event, count) in totals.iter() {
            counts.add(event, count);
        }
    }

    pub fn last_minute(&self) -> Recent {
        self.recent(60.0)
    }

    /// The attempts and errors of each finished slice, oldest first.
    pub fn history(&self) -> (Vec<u32>, Vec<u32>) {
        let counts = self.counts.lock();
        let current = slice_at(self.clock.now());
        let slice = |age| {
            counts
                .slices
                .iter()
                .find(|slice| slice.number + age == current)
                .copied()
                .unwrap_or_default()
        };
        (1..SLICES)
            .rev()
            .map(slice)
            .map(|slice| (slice.attempts, slice.errors))
            .unzip()
    }

    /// The last five to ten seconds.
    pub fn just_now(&self) -> Recent {
        self.recent(10.0)
    }

    fn recent(&self, span: f64) -> Recent {
        let slices = slice_at(span);
        let counts = self.counts.lock();
        let now = self.clock.now();
        let first = (slice_at(now) + 1).saturating_sub(slices);
        let sum = |field: fn(&Slice) -> u32| {
            counts
                .slices
                .iter()
                .filter(|slice| slice.number >= first)
                .map(field)
                .sum()
        };
        let seconds = (now - self.began.max(f64::from(first) * SLICE_SECONDS)).max(1.0);
        Recent {
            attempts: sum(|slice| slice.attempts),
            errors: sum(|slice| slice.errors),
            seconds,
        }
    }

    /// Requests that wait, in the queue or outside it.
    pub fn waiting(&self) -> usize {
        let queued = self
            .counts
            .lock()
            .timeline
            .as_ref()
            .map_or(0, |timeline| timeline.queued());
        queued as usize + self.waiting_outside_queue()
    }

    pub fn waiting_outside_queue(&self) -> usize {
        self.waiting_outside_queue.load(Ordering::Relaxed) as usize
    }
}

impl Counts {
    fn add(&mut self, event: HostEvent, count: u64) {
        let is_full = self.totals.len() >= MAX_KINDS;
        match (
            self.totals.iter_mut().find(|total| { total.0 } == event),
            event,
        ) {
            (Some(total), _) => total.1 += count,
            (None, HostEvent::SiteResponse(..OTHER_STATUS)) if is_full => {
                self.add(HostEvent::SiteResponse(OTHER_STATUS), count)
            }
            (None, HostEvent::ClientResponse(..OTHER_STATUS)) if is_full => {
                self.add(HostEvent::ClientResponse(OTHER_STATUS), count)
            }
            (None, _) => {
                self.totals = self
                    .totals
                    .iter()
                    .copied()
                    .chain([Total(event, count)])
                    .collect()
            }
        }
    }

    /// Drops the slices that have grown too old, and returns the current one.
    fn advance_to(&mut self, now: f64) -> &mut Slice {
        let number = slice_at(now);
        if self
            .slices
            .last()
            .is_none_or(|newest| newest.number < number)
        {
            let kept = self
                .slices
                .iter()
                .copied()
                .filter(|slice| slice.number + SLICES > number);
            self.slices = kept
                .chain([Slice {
                    number,
                    ..Slice::default()
                }])
                .collect();
        }
        self.slices.last_mut().expect("there is a current slice")
    }
}

fn slice_at(now: f64) -> u32 {
    (now / SLICE_SECONDS) as u32
}
