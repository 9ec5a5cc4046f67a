//! A pool of upstream proxies: leases on its exits, and what is learned of them.

mod exit;
mod health;
mod load_balancer;

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout_at};

pub use exit::{Exit, Metered, Traffic};
pub use health::{STRIKES, Standing};
pub use load_balancer::Wish;
use load_balancer::{Choice, Roster};

use crate::error::{ExitFault, Failure, Reason};
use crate::net::origin::Host;
use crate::settings::{PoolSettings, Sticky};
use crate::util::hash::hash;

const MAX_HOSTS_WITH_SUSPECTS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_LEFT_PER_HOST: usize = 16;

pub struct Pool {
    pub name: String,
    pub traffic: Arc<Traffic>,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    terms: Arc<Terms>,
    roster: Roster,
    left_suspects: LruCache<Host, Vec<Suspect>>,
}

/// An exit's failure.
#[derive(Clone)]
pub struct Suspect {
    pub exit: Arc<Exit>,
    pub fault: ExitFault,
    pub is_trial: bool,
    pub cause: String,
}

/// A pool's settings, made ready for use.
pub struct Terms {
    pub settings: PoolSettings,
    pub tls: Arc<ClientConfig>,
    places: Option<Arc<Semaphore>>,
}

/// A place at an exit, given back when the last clone is dropped.
#[derive(Clone)]
pub struct Lease(Arc<Held>);

pub struct Held {
    pool: Arc<Pool>,
    pub exit: Arc<Exit>,
    pub terms: Arc<Terms>,
    pub is_trial: bool,
    _place: Option<OwnedSemaphorePermit>,
}

/// An exit as it stands.
pub struct ExitStatus {
    pub exit: Arc<Exit>,
    pub standing: Standing,
    pub usable_at: Option<Instant>,
    pub weight: u32,
    pub in_flight: u32,
    pub last_error: Option<String>,
}

impl Pool {
    pub fn new(settings: PoolSettings, tls: Arc<ClientConfig>) -> Self {
        let (traffic, mut roster) = (Arc::default(), Roster::new());
        roster.replace(settings.exits(), &traffic);
        let (name, places) = (settings.name.clone(), places(&settings));
        let state = State {
            terms: Arc::new(Terms { settings, tls, places }),
            roster,
            left_suspects: LruCache::sparse(MAX_HOSTS_WITH_SUSPECTS),
        };
        Self { name, traffic, state: Mutex::new(state), changed: Notify::new() }
    }

    /// With `based_on`, nothing changes unless those are still the pool's terms.
    pub fn reconfigure(&self, settings: PoolSettings, tls: Arc<ClientConfig>, based_on: Option<&Arc<Terms>>) -> bool {
        let (exits, state) = (settings.exits(), &mut *self.state.lock());
        if based_on.is_some_and(|terms| !Arc::ptr_eq(terms, &state.terms)) {
            return false;
        }
        let is_same_cap = settings.max_concurrency == state.terms.settings.max_concurrency;
        let places = if is_same_cap { state.terms.places.clone() } else { places(&settings) };
        state.terms = Arc::new(Terms { settings, tls, places });
        state.roster.replace(exits, &self.traffic);
        self.changed.notify_waiters();
        true
    }

    pub fn terms(&self) -> Arc<Terms> {
        self.state.lock().terms.clone()
    }

    /// The session of a request that names none. It is a hash, since a provider may be sent it.
    pub fn sticky_session(&self, client: u64, host: &Host) -> Option<Arc<str>> {
        let made_up = match self.terms().settings.sticky {
            Sticky::Session => return None,
            Sticky::User => client,
            Sticky::Host => hash(host),
        };
        Some(format!("{:012x}", made_up >> 16).into())
    }

    /// Waits for a place, and for the end of a provider's pause, but not for a pool that is down.
    pub async fn lease(self: &Arc<Self>, wish: &Wish, deadline: Instant, fail_fast: bool) -> Result<Lease, Failure> {
        loop {
            let terms = self.terms();
            let place = match terms.places.clone() {
                Some(places) => timeout_at(deadline, places.acquire_owned()).await.map_err(|_| self.crowded())?.ok(),
                None => None,
            };
            let (changed, now) = (self.changed.notified(), Instant::now());
            let until = {
                let (roster, settings) = (&mut self.state.lock().roster, &terms.settings);
                match roster.choose(wish, settings.selection, settings.exit_concurrency.unwrap_or(u32::MAX), now) {
                    Choice::Take(position) => {
                        let slot = roster.take(position);
                        let (exit, is_trial) = (slot.exit.clone(), slot.health.standing(now) == Standing::Ejected);
                        exit.count(|traffic| &traffic.requests, 1);
                        return Ok(Lease(Arc::new(Held { pool: self.clone(), exit, terms, is_trial, _place: place })));
                    }
                    Choice::Down(trial) => return Err(self.down(roster).retry_after(trial - now)),
                    Choice::Wait(until) => {
                        let is_paused = roster.slots.iter().all(|slot| slot.in_flight == 0);
                        match until.filter(|_| is_paused) {
                            Some(end) if now >= deadline || fail_fast && end > deadline => {
                                let message =
                                    format!("The provider of pool {:?} asked for a pause; try again then.", self.name);
                                return Err(Failure::new(Reason::PoolDown, message).retry_after(end - now));
                            }
                            None if now >= deadline => return Err(self.crowded()),
                            _ => until.unwrap_or(deadline).min(deadline),
                        }
                    }
                }
            };
            drop(place);
            tokio::select! {
                () = changed => {}
                () = sleep_until(until) => {}
            }
        }
    }

    pub fn worked(&self, exit: &Exit) {
        let (roster, now) = (&mut self.state.lock().roster, Instant::now());
        let Some(slot) = roster.slot(exit.id) else { return };
        if slot.health.standing(now) == Standing::Ejected {
            tracing::info!(pool = self.name, exit = exit.label, "exit is back");
            self.changed.notify_waiters();
        }
        slot.health.worked(now);
    }

    /// `exit` has reached `host`, so those that just failed to were at fault.
    pub fn got_through(&self, exit: &Exit, host: &Host, suspects: Vec<Suspect>) {
        self.worked(exit);
        let left = self.state.lock().left_suspects.pop(host).unwrap_or_default();
        suspects
            .iter()
            .chain(&left)
            .filter(|suspect| suspect.exit.id != exit.id)
            .for_each(|suspect| self.failed(suspect));
    }

    /// Keeps `suspects` until an exit reaches `host`.
    pub fn suspect(&self, host: &Host, suspects: &[Suspect]) {
        let state = &mut *self.state.lock();
        let left = state.left_suspects.get_or_insert_mut(host.clone(), Vec::new);
        left.retain(|old| suspects.iter().all(|new| new.exit.id != old.exit.id));
        left.extend_from_slice(suspects);
        left.truncate(MAX_LEFT_PER_HOST);
    }

    pub fn has_worked(&self, exit: &Exit) -> bool {
        self.state.lock().roster.slot(exit.id).is_some_and(|slot| slot.health.last_worked.is_some())
    }

    pub fn own_exit_paused_until(&self, wish: &Wish) -> Option<Instant> {
        let (roster, now) = (&mut self.state.lock().roster, Instant::now());
        let position = roster.own_exit(wish, now)?;
        roster.slots[position].health.usable_at(false).filter(|&at| at > now)
    }

    /// Shows an error without holding it against the exit.
    pub fn note_error(&self, Suspect { exit, cause, .. }: &Suspect) {
        exit.count(|traffic| &traffic.errors, 1);
        self.state.lock().roster.slot(exit.id).into_iter().for_each(|slot| slot.last_error = Some(cause.clone()));
    }

    pub fn failed(&self, suspect @ Suspect { exit, fault, is_trial, cause }: &Suspect) {
        self.note_error(suspect);
        let (roster, now) = (&mut self.state.lock().roster, Instant::now());
        let Some(slot) = roster.slot(exit.id) else { return };
        let before = slot.health.standing(now);
        slot.health.failed(*fault, *is_trial, now);
        match slot.health.standing(now) {
            same if same == before => return,
            Standing::Ejected => tracing::warn!(pool = self.name, exit = exit.label, cause, "exit ejected"),
            _ => tracing::info!(pool = self.name, exit = exit.label, cause, "exit paused"),
        }
        self.changed.notify_waiters();
    }

    pub fn move_session(&self, session: Arc<str>, to: &Exit) {
        self.state.lock().roster.move_session(session, to.id);
    }

    pub fn len(&self) -> usize {
        self.state.lock().roster.slots.len()
    }

    pub fn exits(&self) -> Vec<ExitStatus> {
        let now = Instant::now();
        let status = |slot: &load_balancer::Slot| ExitStatus {
            exit: slot.exit.clone(),
            standing: slot.health.standing(now),
            usable_at: slot.health.usable_at(false),
            weight: slot.weight,
            in_flight: slot.in_flight,
            last_error: slot.last_error.clone(),
        };
        self.state.lock().roster.slots.iter().map(status).collect()
    }

    fn down(&self, roster: &Roster) -> Failure {
        let cause = roster.slots.iter().find_map(|slot| slot.last_error.as_deref()).unwrap_or_default();
        Failure::new(
            Reason::PoolDown,
            format!("Every exit of pool {:?} is down, and nothing goes direct: {cause}", self.name),
        )
    }

    fn crowded(&self) -> Failure {
        let message = format!(
            "No exit of pool {:?} came free within `max_wait`; try again later, or raise the pool's `max_concurrency` or `exit_concurrency`.",
            self.name
        );
        Failure::new(Reason::QueueTimeout, message).retry_after(std::time::Duration::from_secs(1))
    }
}

fn places(settings: &PoolSettings) -> Option<Arc<Semaphore>> {
    settings.max_concurrency.map(|count| Arc::new(Semaphore::new(count as usize)))
}

impl std::ops::Deref for Lease {
    type Target = Held;

    fn deref(&self) -> &Held {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(slot) =
            self.pool.state.lock().roster.slot(self.exit.id).filter(|slot| Arc::ptr_eq(&slot.exit, &self.exit))
        {
            slot.in_flight -= 1;
        }
        self.pool.changed.notify_waiters();
    }
}
