//! Decides which request may be sent to a host, and when. No I/O happens here: time and randomness
//! are arguments, so hours of crawling are tested in milliseconds, on the code that ships.

mod capacity;
mod constraint;
mod controller;
mod crawl_delay;
mod fair_queue;
mod host;
mod judge;
mod known;
mod lane;
mod limits;
mod observation;
mod queue;
pub mod remote;
mod request;
pub mod routes;
mod section;

pub use capacity::{Claim, Haste, NOISE_FLOOR, ShareRole, Spare};
pub use constraint::{Constraint, PauseCause};
pub use controller::{FORGOTTEN_AFTER, HALF_LIFE, LearnedLimits};
pub use fair_queue::{FairQueue, QueuePosition};
pub use host::{Clearance, Forecast, HostState, Step, Stoppage};
pub use judge::{Attribution, Block, Cause, Class, Next, Outcome, Setback, Then, Tries, Wait};
pub use lane::{CONSTRAINT_LINGER, Lane, PROPAGATION_TIME, Pace};
pub use limits::{Limits, RobotsRole};
pub use observation::Observation;
pub use queue::Hold;
pub use request::{Asked, AttemptTarget, Draw, HostRequest, LaneId, PermitState};

/// A span of time, or a moment on the driver's clock. A float cannot overflow, whatever a site asks
/// for.
pub type Seconds = f64;

/// How long evidence counts that nothing has renewed: a failed URL, a refusal, a wrong guess, or a
/// lane's use.
const MEMORY: Seconds = 600.0;

#[cfg(test)]
mod invariants;
#[cfg(test)]
pub mod tests;
