//! Shares budgets through Redis, which holds the member list and an entry for each budget, and
//! carries messages between instances. One task owns the connection, and only a declared quota ever
//! waits for Redis. Daemons with no Redis that use one state directory share in the same way,
//! through one of their own number.

mod local;
#[cfg(test)]
pub mod model;
mod presence;
pub mod protocol;
mod quota;
mod redis;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use rand::RngExt;
use tokio::sync::{Notify, mpsc, oneshot};

use presence::Presence;
pub use quota::{QuotaQuery, QuotaReply};

use crate::fleet::protocol::{
    FleetCommand, InstanceId, LeaderTerm, Members, Message, RedisState, Shares,
};
use crate::net::stream::BoxError;
use crate::settings::FleetSettings;
use crate::state::record::Record;
use crate::state::store::StateStore;
use crate::tls::Roots;
use crate::util::secret::HashSecret;

/// The size of each queue, which exceeds `MAX_RECORDS`. An overflow starts a new epoch, so state is
/// sent again.
const MAX_QUEUED: usize = 1 << 16;
/// The hosts whose shares are remembered. Any other is shared evenly in an outage.
const MAX_SHARES: NonZeroUsize = NonZeroUsize::new(20_000).unwrap();
/// Instance ids are small enough for Lua's JSON to keep every digit.
const IDS: std::ops::Range<InstanceId> = 1..10_000_000_000_000;
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// A request is not sent on a count that is older than this.
const QUOTA_TIMEOUT: Duration = Duration::from_secs(1);
const OTHER_PROTOCOL: &str = "Another politeproxy in this fleet or state directory speaks another protocol, so each \
                              keeps to its share of every host; run the same release everywhere.";

pub struct Fleet {
    /// Whether it is the daemons of one state directory.
    pub is_local: bool,
    pub presence: Presence,
    is_shared: AtomicBool,
    members: RwLock<Arc<Members>>,
    /// Why this instance cannot use Redis or work with its peers, and what to do about it.
    problem: Mutex<Option<String>>,
    /// The shares of every budget, even one not in use here, because an outage holds this instance
    /// to them.
    shares: Mutex<LruCache<String, Shares>>,
    secret: RwLock<HashSecret>,
    operations: AtomicU64,
    outbox: mpsc::Sender<Outgoing>,
    inbox: mpsc::Sender<Incoming>,
    has_lost_messages: AtomicBool,
    /// Asks for an early heartbeat, because the member list has changed or the connection has
    /// closed.
    beat_now: Notify,
}

enum Outgoing {
    Election(String, Box<FleetCommand>, Record),
    /// The flag is true if the record is being sent again, in case Redis has missed or lost it.
    Record(String, Record, bool),
    /// Only for Redis. The daemons of a state directory share its ledger.
    Quota(Box<QuotaQuery>, oneshot::Sender<QuotaReply>),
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
    /// A budget's entry has been read or changed. The record's times are on this instance's Unix
    /// clock.
    Entry {
        budget: String,
        record: Record,
        term: Option<LeaderTerm>,
        shares: Option<Shares>,
    },
    /// Follows the entries of all that this daemon may have missed.
    CaughtUp,
    /// The budget's entry is in a later format.
    Foreign {
        budget: String,
    },
}

impl Fleet {
    /// Connects in the background, and goes on trying for as long as the daemon runs. A fleet that
    /// has no secret yet gets one made from `own_secret`.
    pub fn join(
        settings: &FleetSettings,
        roots: &Roots,
        own_secret: HashSecret,
    ) -> Result<(Arc<Self>, mpsc::Receiver<Incoming>), BoxError> {
        let secret = settings
            .hash_secret
            .as_ref()
            .map_or(own_secret.to_text(), |secret| secret.expose().into());
        let (fleet, outgoing, incoming) =
            Self::new(settings.instances as usize, HashSecret::of_text(&secret));
        let fleet = Arc::new(fleet);
        tokio::spawn(
            redis::RedisConnection::new(fleet.clone(), settings, roots, own_secret, outgoing)?
                .run(),
        );
        Ok((fleet, incoming))
    }

    /// Joins the other daemons of this state directory, now or when they come. `None` if it cannot
    /// be written.
    pub fn join_locally(
        state_dir: &Path,
        store: &Arc<StateStore>,
    ) -> Option<(Arc<Self>, mpsc::Receiver<Incoming>)> {
        let (fleet, outgoing, incoming) = Self::new(2, store.secret);
        let fleet = Arc::new(Self {
            is_local: true,
            ..fleet
        });
        tokio::spawn(
            local::LocalConnection::new(fleet.clone(), state_dir, store.clone(), outgoing)?.run(),
        );
        Some((fleet, incoming))
    }

    /// `size` is the number of instances to assume until they are known.
    fn new(
        size: usize,
        secret: HashSecret,
    ) -> (Self, mpsc::Receiver<Outgoing>, mpsc::Receiver<Incoming>) {
        let me = rand::rng().random_range(IDS);
        let members = Members {
            me,
            redis: RedisState::Joining,
            here: vec![me],
            cut_off: Vec::new(),
            size,
            epoch: 0,
            as_of: 0.0,
        };
        let (outbox, outgoing) = mpsc::channel(MAX_QUEUED);
        let (inbox, incoming) = mpsc::channel(MAX_QUEUED);
        let fleet = Self {
            is_local: false,
            presence: Presence::default(),
            is_shared: AtomicBool::new(true),
            members: RwLock::new(Arc::new(members)),
            problem: Mutex::default(),
            shares: Mutex::new(LruCache::sparse(MAX_SHARES)),
            secret: RwLock::new(secret),
            operations: AtomicU64::new(0),
            outbox,
            inbox,
            has_lost_messages: AtomicBool::new(false),
            beat_now: Notify::new(),
        };
        (fleet, outgoing, incoming)
    }

    /// False while this daemon is known to be alone, when its budgets need not pay for sharing.
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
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

    /// Queues a command for Redis. A claim or a read carries the `known` record, so that a lost
    /// entry is restored.
    pub fn dispatch(&self, budget: &str, command: FleetCommand, known: impl FnOnce() -> Record) {
        let record = if let FleetCommand::Claim { .. } | FleetCommand::Read(_) = command {
            known()
        } else {
            Record::default()
        };
        self.send(Outgoing::Election(budget.into(), Box::new(command), record));
    }

    /// In Redis a leader's term tells when it may last have sent, which costs no writes.
    pub fn publish(&self, budget: &str, record: Record) {
        if self.is_local || record.has_more_than_a_send() {
            self.send(Outgoing::Record(budget.into(), record, false));
        }
    }

    /// Last sends are too many to send again, and the state directory has them.
    pub fn republish(&self, budget: &str, record: Record) {
        if record.has_more_than_a_send() {
            self.send(Outgoing::Record(budget.into(), record.without_send(), true));
        }
    }

    /// `None` if Redis cannot tell now.
    pub async fn ask_about_quotas(&self, query: QuotaQuery) -> Option<QuotaReply> {
        if self.members().redis != RedisState::Connected {
            return None;
        }
        let (answer, reply) = oneshot::channel();
        self.send(Outgoing::Quota(Box::new(query), answer));
        tokio::time::timeout(QUOTA_TIMEOUT, reply).await.ok()?.ok()
    }

    /// Leaves the member list, so that the others take over at once and need not wait for missed
    /// heartbeats.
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

    /// Logs a problem when it begins, and not again while it lasts.
    fn set_problem(&self, problem: Option<&str>) {
        let earlier = std::mem::replace(&mut *self.problem.lock(), problem.map(String::from));
        if let Some(problem) = problem.filter(|_| earlier.as_deref() != problem) {
            tracing::warn!("{problem}");
        }
    }

    /// From now on the instance keeps to its shares.
    fn degrade(&self) {
        let old = self.members();
        if old.redis != RedisState::Degraded {
            *self.members.write() = Arc::new(Members {
                redis: RedisState::Degraded,
                ..(*old).clone()
            });
            self.deliver(Incoming::Members {
                is_new_epoch: false,
            });
        }
    }

    fn deliver(&self, incoming: Incoming) {
        if let Incoming::Entry {
            budget,
            shares: Some(shares),
            ..
        } = &incoming
        {
            self.shares.lock().put(budget.clone(), shares.clone());
        }
        if self.inbox.try_send(incoming).is_err() {
            self.has_lost_messages.store(true, Relaxed);
        }
    }
}
