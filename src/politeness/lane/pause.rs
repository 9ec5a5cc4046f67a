//! A lane's pause: when it ends, and why it began.

use crate::politeness::{PauseCause, Seconds};

#[derive(Debug)]
pub struct Pause {
    until: Seconds,
    cause: PauseCause,
    /// The end of an operator's pause. It is kept apart, so that lifting it leaves the site's in
    /// force.
    pub operator_pause: Seconds,
}

impl Default for Pause {
    fn default() -> Self {
        Self {
            until: f64::NEG_INFINITY,
            cause: PauseCause::Backoff,
            operator_pause: f64::NEG_INFINITY,
        }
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
        let cause = if self.operator_pause > self.until {
            PauseCause::Operator
        } else {
            self.cause
        };
        (now < self.until()).then_some(cause)
    }

    /// A pause is only ever lengthened.
    pub fn extend(&mut self, cause: PauseCause, until: Seconds) {
        if until > self.until {
            self.until = until;
            self.cause = cause;
        }
    }
}
