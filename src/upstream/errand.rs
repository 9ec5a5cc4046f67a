//! One request's way out: which exits it has tried, and whom their failures are put down to.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::pool::{Exit, Lease, Pool, STRIKES, Wish};
use super::route::{Passage, Route};
use crate::failure::{ExitFault, Failure, Outlook, Reason, Setback};

/// Failovers stop after this many, or this long after `max_wait` is up.
const MAX_FAILOVERS: u32 = 100;
const GRACE: Duration = Duration::from_secs(3);
/// When this many tries in a row do not get through, the site is held to be down, and no exit is blamed.
const WITNESSES: u32 = 3;

/// How long a request may wait for an exit.
#[derive(Clone)]
pub struct Patience {
    pub deadline: Instant,
    pub fail_fast: bool,
    pub draining: CancellationToken,
}

pub struct Errand {
    /// With no passage.
    pub(super) route: Route,
    pub(super) pool: Option<Arc<Pool>>,
    patience: Patience,
    wish: Wish,
    /// The exit of the latest try, and whether it was on trial.
    current: Option<(Arc<Exit>, bool)>,
    /// Exits that did not get through, and why. They are blamed once another has.
    suspects: Vec<(Arc<Exit>, bool, String)>,
    unclear_in_a_row: u32,
    failovers: u32,
    turned_away: Option<Setback>,
    /// Time spent waiting for an exit, since this was last taken.
    pub waited: Duration,
}

impl Errand {
    pub fn new(route: Route, pool: Option<Arc<Pool>>, session: Option<Arc<str>>, patience: Patience) -> Self {
        let (wish, suspects) = (Wish { session, ..Wish::default() }, Vec::new());
        Self {
            route,
            pool,
            patience,
            wish,
            current: None,
            suspects,
            unclear_in_a_row: 0,
            failovers: 0,
            turned_away: None,
            waited: Duration::ZERO,
        }
    }

    pub(super) async fn next_route(&mut self) -> Result<(Route, Option<Lease>), Setback> {
        let Some(pool) = &self.pool else { return Ok((self.route.clone(), None)) };
        let (Patience { deadline, fail_fast, draining }, began) = (&self.patience, Instant::now());
        let outcome = tokio::select! {
            biased;
            outcome = pool.lease(&self.wish, *deadline, *fail_fast) => outcome,
            () = draining.cancelled() => Err(Failure::shutting_down()),
        };
        self.waited += began.elapsed();
        let lease = outcome.map_err(|failure| match self.turned_away.take() {
            // Wrong credentials do not pass, and the client is better told of them than of the pool.
            Some(setback) if failure.reason == Reason::PoolDown => setback,
            _ => {
                let is_worth_a_moment = failure.reason == Reason::PoolDown && !fail_fast;
                let outlook = if is_worth_a_moment { Outlook::Refused } else { Outlook::Hopeless };
                Setback { outlook, is_remembered: true, ..failure.into() }
            }
        })?;
        self.current = Some((lease.exit.clone(), lease.is_trial));
        let passage = Passage::new(lease.exit.clone(), lease.terms.clone(), self.wish.session.as_ref());
        Ok((Route { passage: Some(passage), ..self.route.clone() }, Some(lease)))
    }

    /// The site has answered, or a tunnel to it is open.
    pub fn got_through(&mut self) {
        let Some((pool, (exit, _))) = self.pool.as_ref().zip(self.current.as_ref()) else { return };
        pool.worked(exit);
        for (suspect, was_trial, cause) in self.suspects.drain(..).filter(|(suspect, ..)| suspect.id != exit.id) {
            pool.failed(&suspect, ExitFault::Unclear, was_trial, &cause);
        }
        if let Some(session) = self.wish.session.clone().filter(|_| self.wish.wants_witness) {
            pool.move_session(session, exit);
        }
        self.wish = Wish { session: self.wish.session.take(), pinned: Some(exit.id), ..Wish::default() };
        self.unclear_in_a_row = 0;
    }

    /// Whether a connection that breaks is more likely the exit's doing than the site's.
    pub fn doubts_its_exit(&self) -> bool {
        self.suspects.is_empty() && self.pool.as_ref().is_some_and(|pool| pool.len() > 1)
    }

    /// `Ok` if another exit is to be tried at once. Otherwise the setback stands, and is no longer an exit's.
    pub(super) fn fail_over(&mut self, setback: Setback) -> Result<(), Setback> {
        let (Some(pool), Some((exit, was_trial)), Some(fault)) = (&self.pool, self.current.take(), setback.exit_fault)
        else {
            return Err(setback);
        };
        let (cause, settled) = (setback.failure.message.clone(), Setback { exit_fault: None, ..setback });
        self.wish.avoid.push(exit.id);
        self.failovers += 1;
        self.turned_away =
            (fault == ExitFault::Unauthorized).then(|| Setback { is_remembered: true, ..settled.clone() });
        if fault == ExitFault::Unclear {
            self.suspects.push((exit, was_trial, cause));
            self.unclear_in_a_row += 1;
            // A session leaves its exit only after enough failures to eject it.
            let own_tries = if self.wish.session.is_some() && pool.len() > 1 { STRIKES } else { 1 };
            (self.wish.pinned, self.wish.wants_witness) = (None, self.unclear_in_a_row >= own_tries);
            if self.unclear_in_a_row >= own_tries + WITNESSES - 1 {
                (self.unclear_in_a_row, self.wish.wants_witness) = (0, false);
                return Err(settled);
            }
        } else {
            pool.failed(&exit, fault, was_trial, &cause);
            self.wish.pinned.take_if(|_| fault == ExitFault::Dead);
        }
        if self.failovers >= MAX_FAILOVERS || Instant::now() > self.patience.deadline + GRACE {
            // Too few exits were heard to blame the site.
            let failure = Failure::new(Reason::UpstreamProxy, settled.failure.message);
            return Err(Setback { failure, outlook: Outlook::Hopeless, is_remembered: true, ..settled });
        }
        Ok(())
    }
}
