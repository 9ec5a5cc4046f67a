//! One request's way out: which exits it has tried, and whom their failures are put down to.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::pool::{Exit, Lease, Pool, STRIKES, Suspect, Wish};
use super::route::{Passage, Route};
use crate::error::{ExitFault, Failure, Outlook, Reason, Setback};

/// Failovers stop after this many, or this long after `max_wait` is up.
const MAX_FAILOVERS: u32 = 100;
const GRACE: Duration = Duration::from_secs(3);
/// When this many tries in a row do not get through, the site is held to be down, and no exit is blamed.
const WITNESSES: u32 = 3;
/// Over plain HTTP a site can send a 407 too, so one request ejects no more exits than this.
const MAX_TURNED_AWAY: u32 = 5;

/// How long a request may wait for an exit.
#[derive(Clone)]
pub struct Patience {
    pub deadline: Instant,
    pub fail_fast: bool,
    /// Needed only with a pool. Cloning it takes a lock.
    pub draining: Option<CancellationToken>,
}

pub struct Errand {
    /// With no passage.
    pub(super) route: Route,
    pub(super) pool: Option<Arc<Pool>>,
    patience: Patience,
    wish: Wish,
    trail: Trail,
    /// Time spent waiting for an exit.
    pub waited: Duration,
}

#[derive(Default)]
struct Trail {
    /// The exit of the latest try, and whether it was on trial.
    current: Option<(Arc<Exit>, bool)>,
    /// Exits that did not get through. They are blamed once another has.
    suspects: Vec<Suspect>,
    failovers: u32,
    has_doubted: bool,
    times_turned_away: u32,
    turned_away: Option<Setback>,
}

impl Errand {
    pub fn new(route: Route, pool: Option<Arc<Pool>>, session: Option<Arc<str>>, patience: Patience) -> Self {
        Self {
            route,
            pool,
            patience,
            wish: Wish { session, ..Wish::default() },
            trail: Trail::default(),
            waited: Duration::ZERO,
        }
    }

    pub fn session_paused_until(&self) -> Option<Instant> {
        let is_patient =
            self.wish.session.is_some() && !self.patience.fail_fast && Instant::now() < self.patience.deadline;
        self.pool.as_ref().filter(|_| is_patient)?.own_exit_paused_until(&self.wish)
    }

    pub(super) async fn next_route(&mut self) -> Result<(Route, Option<Lease>), Setback> {
        let Some(pool) = &self.pool else { return Ok((self.route.clone(), None)) };
        if self.session_paused_until().is_some() {
            return Err(Setback::unsent(
                Reason::UpstreamProxy,
                Outlook::Stale,
                "The session's exit is paused by its provider; try again later.",
            ));
        }
        let (Patience { deadline, fail_fast, draining }, began) = (&self.patience, Instant::now());
        let outcome = tokio::select! {
            biased;
            outcome = pool.lease(&self.wish, *deadline, *fail_fast) => outcome,
            Some(()) = OptionFuture::from(draining.as_ref().map(CancellationToken::cancelled)) => Err(Failure::shutting_down()),
        };
        self.waited += began.elapsed();
        let lease = outcome.map_err(|failure| match self.trail.turned_away.take() {
            // Wrong credentials do not pass, and the client is better told of them than of the pool.
            Some(setback) if failure.reason == Reason::PoolDown => setback,
            _ => {
                let is_worth_a_moment = failure.reason == Reason::PoolDown && !fail_fast;
                let outlook = if is_worth_a_moment { Outlook::Refused } else { Outlook::Hopeless };
                Setback { outlook, is_remembered: true, ..failure.into() }
            }
        })?;
        self.trail.current = Some((lease.exit.clone(), lease.is_trial));
        let passage = Passage::new(lease.exit.clone(), lease.terms.clone(), self.wish.session.as_ref());
        Ok((Route { passage: Some(passage), ..self.route.clone() }, Some(lease)))
    }

    /// The site has answered, or a tunnel to it is open.
    pub fn got_through(&mut self) {
        let Some((pool, (exit, _))) = self.pool.as_ref().zip(self.trail.current.as_ref()) else { return };
        pool.got_through(exit, &self.route.origin.host, std::mem::take(&mut self.trail.suspects));
        if let Some(session) = self.wish.session.clone().filter(|_| self.wish.wants_witness) {
            pool.move_session(session, exit);
        }
        self.wish = Wish { session: self.wish.session.take(), pinned: Some(exit.id), ..Wish::default() };
    }

    pub(super) fn keep_to_exit(&mut self) {
        (self.wish.pinned, self.trail.has_doubted) = (self.trail.current.as_ref().map(|(exit, _)| exit.id), true);
    }

    /// For a request that may not be sent again. Another's success will show whether its exits were at fault.
    pub fn leave_suspects(&mut self) {
        let suspects = std::mem::take(&mut self.trail.suspects);
        self.pool.iter().for_each(|pool| pool.suspect(&self.route.origin.host, &suspects));
    }

    /// Whether a connection that breaks is more likely the exit's doing than the site's.
    pub fn doubts_its_exit(&self) -> bool {
        !self.trail.has_doubted && self.pool.as_ref().is_some_and(|pool| pool.len() > 1)
    }

    /// `Ok` if another exit is to be tried at once. Otherwise the setback stands, and is no longer an exit's.
    pub(super) fn fail_over(&mut self, setback: Setback) -> Result<(), Setback> {
        let trail = &mut self.trail;
        let (Some(pool), Some((exit, is_trial)), Some(fault)) = (&self.pool, trail.current.take(), setback.exit_fault)
        else {
            return Err(setback);
        };
        let is_turned_away = fault == ExitFault::Unauthorized;
        // Credentials that have worked are more likely still good than that this site or session is.
        let needs_witness = fault == ExitFault::Unclear || is_turned_away && !is_trial && pool.has_worked(&exit);
        let suspect = Suspect { exit, fault, is_trial, cause: setback.failure.message.clone() };
        let settled = Setback { exit_fault: None, ..setback };
        self.wish.avoid.push(suspect.exit.id);
        (trail.failovers, trail.times_turned_away) =
            (trail.failovers + 1, trail.times_turned_away + u32::from(is_turned_away));
        trail.turned_away = is_turned_away.then(|| Setback { is_remembered: true, ..settled.clone() });
        if needs_witness {
            trail.suspects.push(suspect);
            trail.has_doubted |= settled.was_sent;
            // A session leaves its exit only after enough failures to eject it.
            let own_tries = if self.wish.session.is_some() && pool.len() > 1 { STRIKES } else { 1 };
            (self.wish.pinned, self.wish.wants_witness) = (None, trail.suspects.len() as u32 >= own_tries);
            if trail.suspects.len() as u32 >= own_tries + WITNESSES - 1 {
                self.wish.wants_witness = false;
                let is_providers = settled.failure.reason == Reason::UpstreamProxy;
                trail.suspects.drain(..).filter(|_| is_providers).for_each(|suspect| pool.note_error(&suspect));
                return Err(settled);
            }
        } else {
            pool.failed(&suspect);
            self.wish.pinned = None;
            self.wish.wants_witness |= is_turned_away && self.wish.session.is_none();
        }
        if trail.failovers >= MAX_FAILOVERS
            || trail.times_turned_away >= MAX_TURNED_AWAY
            || Instant::now() > self.patience.deadline + GRACE
        {
            // Too few exits were heard to blame the site.
            let failure = Failure::new(Reason::UpstreamProxy, settled.failure.message);
            return Err(Setback { failure, outlook: Outlook::Hopeless, is_remembered: true, ..settled });
        }
        Ok(())
    }
}
