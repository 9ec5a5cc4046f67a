//! Enforces robots.txt's Crawl-delay. The delay is a minimum, so time lost to a late timer is not
//! made up.

use super::{RobotsRole, Seconds};

/// Added to each delay, since one request may take longer to arrive than the next.
const MARGIN: Seconds = 0.005;

#[derive(Debug, smart_default::SmartDefault)]
pub struct CrawlDelay {
    /// The delay of the page that was queued last.
    pub latest: Seconds,
    #[default(f64::NEG_INFINITY)]
    admitted_at: Seconds,
    #[default(f64::NEG_INFINITY)]
    written_at: Seconds,
}

impl CrawlDelay {
    pub fn admission_due(&self, role: RobotsRole) -> Seconds {
        after(self.admitted_at.max(self.written_at), role)
    }

    pub fn write_due(&self, role: RobotsRole) -> Seconds {
        after(self.written_at, role)
    }

    pub fn admitted(&mut self, role: RobotsRole, now: Seconds) {
        if let RobotsRole::Page(_) = role {
            self.admitted_at = now;
        }
    }

    /// The last page that was admitted will not be written, so the delay counts from the last that
    /// was.
    pub fn refund(&mut self, role: RobotsRole) {
        self.admitted(role, f64::NEG_INFINITY);
    }

    pub fn last_written(&self) -> Seconds {
        self.written_at
    }

    /// Counts a page that another daemon sent.
    pub fn recall(&mut self, moment: Seconds) {
        self.written_at = self.written_at.max(moment);
    }

    pub fn written(&mut self, role: RobotsRole, now: Seconds) {
        if let RobotsRole::Page(_) = role {
            self.written_at = now;
        }
    }
}

fn after(last: Seconds, role: RobotsRole) -> Seconds {
    match role {
        RobotsRole::Page(delay) if delay > 0.0 => last + delay + MARGIN,
        _ => f64::NEG_INFINITY,
    }
}
