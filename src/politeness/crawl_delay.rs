//! Enforces robots.txt's Crawl-delay. The delay is a minimum, so time lost to a late timer is not made up.

use super::{RobotsRole, Seconds};

/// Added to each delay, since one request may take longer to arrive than the next.
const MARGIN: Seconds = 0.005;

#[derive(Debug)]
pub struct CrawlDelay {
    /// The delay of the page that was queued last.
    pub latest: Seconds,
    pub admitted_at: Seconds,
    written_at: Seconds,
}

impl Default for CrawlDelay {
    fn default() -> Self {
        Self { latest: 0.0, admitted_at: f64::NEG_INFINITY, written_at: f64::NEG_INFINITY }
    }
}

impl CrawlDelay {
    pub fn admission_due(&self, role: RobotsRole) -> Seconds {
        after(self.admitted_at.max(self.written_at), role)
    }

    pub fn write_due(&self, role: RobotsRole) -> Seconds {
        after(self.written_at, role)
    }

    pub fn admitted(&mut self, role: RobotsRole, now: Seconds) {
        self.admitted_at = if let RobotsRole::Page(_) = role { now } else { self.admitted_at };
    }

    pub fn written(&mut self, role: RobotsRole, now: Seconds) {
        self.written_at = if let RobotsRole::Page(_) = role { now } else { self.written_at };
    }
}

fn after(last: Seconds, role: RobotsRole) -> Seconds {
    match role {
        RobotsRole::Page(delay) if delay > 0.0 => last + delay + MARGIN,
        _ => f64::NEG_INFINITY,
    }
}
