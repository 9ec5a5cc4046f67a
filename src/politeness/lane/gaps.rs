//! Spaces a lane's requests twice: as they are admitted, and again as they are written.

use rand::{Rng, RngExt};

use super::pacer::Pacer;
use crate::politeness::Seconds;

/// Each gap and each pause is lengthened by up to this share, so that separate daemons do not keep
/// in step.
pub const JITTER: f64 = 0.04;
/// Requests that a handshake delayed are still written at least this share of a gap apart, and
/// never above `max_rate`.
const WRITE_SPACING: f64 = 0.9;
/// In slow start the first page follows robots.txt this soon, if `max_rate` allows.
const AFTER_ROBOTS: Seconds = 0.25;

#[derive(smart_default::SmartDefault)]
pub struct Gaps {
    admissions: Pacer,
    /// The same before the last admission, for a refund.
    earlier_admissions: Pacer,
    writes: Pacer,
    /// What the next gap between admissions is multiplied by, and the next between writes.
    #[default(1.0)]
    stretch: f64,
    #[default(1.0)]
    write_stretch: f64,
    /// When another daemon last sent a request.
    #[default(f64::NEG_INFINITY)]
    pub sent_elsewhere: Seconds,
    /// Nothing is admitted before this.
    pub held_until: Seconds,
    /// Whether the lane's own rate has held a request since the last admission.
    pub has_held: bool,
}

impl Gaps {
    pub fn stretch(&self) -> f64 {
        self.stretch
    }

    pub fn last_admission(&self) -> Seconds {
        self.admissions.last()
    }

    pub fn last_write(&self) -> Seconds {
        self.writes.last()
    }

    pub fn admission_due(&self, gap: Seconds) -> Seconds {
        self.admissions.due(gap).max(self.held_until)
    }

    pub fn admitted(&mut self, gap: Seconds, now: Seconds, random: &mut impl Rng) {
        self.earlier_admissions = self.admissions;
        self.admissions.mark(now, gap);
        self.stretch = 1.0 + JITTER * random.random::<f64>();
    }

    pub fn shorten_after_robots_txt(&mut self, rate: f64, max_rate: f64) {
        self.stretch = (AFTER_ROBOTS.max(1.0 / max_rate) * rate).min(1.0);
    }

    /// Counts an admission that was made elsewhere.
    pub fn assume_admitted(&mut self, moment: Seconds) {
        self.admissions.mark(moment, 0.0);
    }

    /// Takes back the admission at `moment`. False if a request has been admitted or written since.
    pub fn refund(&mut self, moment: Seconds) -> bool {
        let is_last = self.admissions.last() <= moment && self.writes.last() < moment;
        if is_last {
            self.admissions = self.earlier_admissions;
        }
        is_last
    }

    pub fn write_due(&self, rate: f64, max_rate: f64) -> Seconds {
        self.writes.due(self.write_gap(rate, max_rate))
    }

    pub fn written(&mut self, rate: f64, max_rate: f64, now: Seconds) {
        self.writes
            .mark(now.max(self.writes.last()), self.write_gap(rate, max_rate));
        self.write_stretch = self.stretch.min(1.0);
    }

    fn write_gap(&self, rate: f64, max_rate: f64) -> Seconds {
        (WRITE_SPACING * self.write_stretch / rate).max(1.0 / max_rate)
    }
}
