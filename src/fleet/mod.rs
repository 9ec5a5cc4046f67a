//! Shares budgets through Redis, which holds the member list and an entry for each budget, and carries messages between
//! instances. One task owns the connection, so nothing else ever waits for Redis.

pub mod protocol;
mod redis;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use rand::RngExt;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::fleet::protocol::{FleetCommand, InstanceId, LeaderTerm, Members, Message, RedisState, Shares};
use crate::net::stream::BoxError;
use crate::settings::FleetSettings;
use crate::state::record::Record;
use crate::state::secret::HashSecret;
use crate::tls::Roots;

/// The size of each queue, which exceeds `MAX_RECORDS`. An overflow starts a new epoch, so state is sent again.
const MAX_QUEUED: usize = 1 << 16;
const MAX_SHARES: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();
/// Instance ids are small enough for Lua's JSON to keep every digit.
const IDS: std::ops::Range<InstanceId> = 1..10_000_000_000_000;
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Fleet {
    members: RwLock<Arc<Members>>,
    /// Why this instance cannot use Redis, and what to do about it.
    problem: Mutex<Option<String>>,
    /// The shares of every budget, even one not in use here, because an outage holds this instance to them.
    shares: Mutex<LruCache<String, Shares>>,
    secret: RwLock<HashSecret>,
    operations: AtomicU64,
    outbox: mpsc::Sender<Outgoing>,
    inbox: mpsc::Sender<Incoming>,
    has_lost_messages: AtomicBool,
    /// Asks for an early heartbeat, because the member list has changed or the connection has closed.
    beat_now: Notify,
}

enum Outgoing {
    Election(String, FleetCommand, Record),
    /// The flag is true if the record is being sent again, in case Redis has missed or lost it.
    Record(String, Record, bool),
    Leave(oneshot::Sender<()>),
}

pub enum Incoming {
    Members {
        is_new_epoch: bool,
    },
    Message {
        budget: String,
        from: InstanceId,
        message: Message,
    },
    /// A budget's entry has been read or changed. The record's times are on this instance's Unix clock.
    Entry {
        budget: String,
        record: Record,
        term: Option<LeaderTerm>,
        shares: Option<Shares>,
    },
    /// The budget's entry is in a later format.
    Foreign {
        budget: String,
    },
}

impl Fleet {
    /// Connects in the background, and goes on trying for as long as the daemon runs. A fleet that has no secret yet
    /// gets one made from `own_secret`.
    pub fn join(
        settings: &FleetSettings,
        roots: &Roots,
        own_secret: HashSecret,
    ) -> Result<(Arc<Self>, mpsc::Receiver<Incoming>), BoxError> {
        let me = rand::rng().random_range(IDS);
        let size = settings.instances as usize;
        let members =
            Members { me, redis: RedisState::Joining, here: vec![me], cut_off: Vec::new(), size, epoch: 0, as_of: 0.0 };
        let ((outbox, outgoing), (inbox, incoming)) = (mpsc::channel(MAX_QUEUED), mpsc::channel(MAX_QUEUED));
        let fleet = Arc::new(Self {
            members: RwLock::new(Arc::new(members)),
            problem: Mutex::default(),
            shares: Mutex::new(LruCache::sparse(MAX_SHARES)),
            secret: RwLock::new(HashSecret::of_text(
                settings.hash_secret.as_ref().map_or(&own_secret.to_text(), |secret| secret.expose()),
            )),
            operations: AtomicU64::new(0),
            outbox,
            inbox,
            has_lost_messages: AtomicBool::new(false),
            beat_now: Notify::new(),
        });
        tokio::spawn(redis::RedisConnection::new(fleet.clone(), settings, roots, own_secret, outgoing)?.run());
        Ok((fleet, incoming))
    }

    pub fn members(&self) -> Arc<Members> {
        self.members.read().clone()
    }

    pub fn secret(&self) -> HashSecret {
        *self.secret.read()
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Commands sent to Redis. A script counts as one.
    pub fn operations(&self) -> u64 {
        self.operations.load(Relaxed)
    }

    pub fn shares(&self, budget: &str) -> Shares {
        self.shares.lock().get(budget).cloned().unwrap_or_default()
    }

    /// Queues a command for Redis. A claim carries the `known` record, so that a lost entry is restored.
    pub fn dispatch(&self, budget: &str, command: FleetCommand, known: impl FnOnce() -> Record) {
        let record = if let FleetCommand::Claim { .. } = command { known() } else { Record::default() };
        self.send(Outgoing::Election(budget.into(), command, record));
    }

    pub fn publish(&self, budget: &str, record: Record) {
        self.send(Outgoing::Record(budget.into(), record, false));
    }

    pub fn republish(&self, budget: &str, record: Record) {
        self.send(Outgoing::Record(budget.into(), record, true));
    }

    /// Leaves the member list, so that the others take over at once and need not wait for missed heartbeats.
    pub async fn leave(&self) {
        let (done, left) = oneshot::channel();
        self.send(Outgoing::Leave(done));
        _ = tokio::time::timeout(LEAVE_TIMEOUT, left).await;
    }

    fn send(&self, outgoing: Outgoing) {
        if self.outbox.try_send(outgoing).is_err() {
            self.has_lost_messages.store(true, Relaxed);
        }
    }

    fn deliver(&self, incoming: Incoming) {
        if let Incoming::Entry { budget, shares: Some(shares), .. } = &incoming {
            self.shares.lock().put(budget.clone(), shares.clone());
        }
        if self.inbox.try_send(incoming).is_err() {
            self.has_lost_messages.store(true, Relaxed);
        }
    }
}
