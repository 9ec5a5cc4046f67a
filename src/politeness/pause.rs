//! A budget's pause: when it ends, and why it began.

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::Seconds;
use super::retry::doubled;

/// Jitter on a wait that the site asked for, so that separate daemons do not all return at one instant.
const JITTER_SHARE: f64 = 0.03;
const MAX_JITTER: Seconds = 1.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PauseCause {
    /// The site said how long.
    RetryAfter,
    /// The site's published quota is spent.
    Quota,
    /// The site refused or kept failing, and gave no hint.
    Backoff,
    /// `politeproxy pause`.
    Operator,
}

impl PauseCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RetryAfter => "retry-after",
            Self::Quota => "quota",
            Self::Backoff => "backoff",
            Self::Operator => "operator",
        }
    }
}

#[derive(Debug)]
pub struct Pause {
    until: Seconds,
    cause: PauseCause,
    /// Backoffs since the site last served a request.
    repeats: u32,
    /// The end of an operator's pause. It is kept apart, so that lifting it leaves the site's in force.
    pub operator_pause: Seconds,
}

impl Default for Pause {
    fn default() -> Self {
        Self { until: f64::NEG_INFINITY, cause: PauseCause::Backoff, repeats: 0, operator_pause: f64::NEG_INFINITY }
    }
}

impl Pause {
    pub fn until(&self) -> Seconds {
        self.until.max(self.operator_pause)
    }

    /// The cause and end of the site's pause, leaving out an operator's.
    pub fn owed(&self) -> (PauseCause, Seconds) {
        (self.cause, self.until)
    }

    pub fn cause(&self, now: Seconds) -> Option<PauseCause> {
        (now < self.until()).then_some(if self.operator_pause > self.until { PauseCause::Operator } else { self.cause })
    }

    /// A pause is only ever lengthened.
    pub fn extend(&mut self, until: Seconds, cause: PauseCause) {
        if until > self.until {
            (self.until, self.cause) = (until, cause);
        }
    }

    pub fn obey(&mut self, wait: Seconds, cause: PauseCause, now: Seconds, random: &mut impl Rng) {
        // Jitter is drawn once for each pause. If each repeat of the wait drew again, the largest draw would win.
        if now + wait > self.until {
            self.extend(now + wait + (wait * JITTER_SHARE).min(MAX_JITTER) * random.random::<f64>(), cause);
        }
    }

    /// Pauses for `base`, doubled on each repeat. It has little jitter, because full jitter could come out near zero.
    pub fn back_off(&mut self, base: Seconds, longest: Seconds, now: Seconds, random: &mut impl Rng) {
        self.obey(doubled(base, self.repeats).min(longest), PauseCause::Backoff, now, random);
        self.repeats = self.repeats.saturating_add(1);
    }

    pub fn reset_backoff(&mut self) {
        self.repeats = 0;
    }
}
