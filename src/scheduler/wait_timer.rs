//! Guards that time a wait or a visit to the site. They count on being dropped, so a client's
//! hang-up loses no time.

use std::borrow::Borrow;

use super::RequestStats;
use super::timeline::Activity;
use crate::history::{HeldBy, Trace, WaitSource};

/// Where a request's waits are written: in its trace, and in its host's totals.
#[derive(Clone, Copy)]
pub struct WaitRecorder<'a> {
    pub trace: &'a Trace,
    pub stats: &'a RequestStats,
}

pub struct WaitTimer<'a> {
    recorder: WaitRecorder<'a>,
    holds_host: bool,
}

impl<'a> WaitRecorder<'a> {
    pub fn begin(self, source: WaitSource) -> WaitTimer<'a> {
        let holds_host = matches!(
            source,
            WaitSource::Queue(_) | WaitSource::Known(HeldBy::Exit | HeldBy::SPENT_QUOTA)
        );
        self.stats.note(if holds_host {
            Activity::JoinedQueue
        } else {
            Activity::Nothing
        });
        self.trace.begin_wait(source);
        WaitTimer {
            recorder: self,
            holds_host,
        }
    }
}

impl Drop for WaitTimer<'_> {
    fn drop(&mut self) {
        let spans = self.recorder.trace.end_wait();
        let activity = if self.holds_host {
            Activity::LeftQueue(&spans)
        } else {
            Activity::WaitedAlone(&spans)
        };
        self.recorder.stats.note(activity);
    }
}

pub struct AtSite<S: Borrow<RequestStats>>(pub S);

impl<S: Borrow<RequestStats>> AtSite<S> {
    pub fn begin(stats: S) -> Self {
        stats.borrow().note(Activity::WentToSite);
        Self(stats)
    }
}

impl<S: Borrow<RequestStats>> Drop for AtSite<S> {
    fn drop(&mut self) {
        self.0.borrow().note(Activity::LeftSite);
    }
}
