//! The connection to Redis. It sends heartbeats and queued commands, detects a slow or lost Redis,
//! and reconnects.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, Pipeline, PushInfo, PushKind,
    RedisResult, Value,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::advice::{NO_ANSWER_ADVICE, advice};
use super::client::client;
use super::commands::Commands;
use super::heartbeat::{self, HeartbeatReply};
use super::keys::RedisKeys;
use super::wire::{self, EntryUpdate};
use crate::fleet::protocol::{Members, RedisState};
use crate::fleet::{Fleet, Incoming, OTHER_PROTOCOL, Outgoing};
use crate::net::stream::BoxError;
use crate::settings::FleetSettings;
use crate::tls::Roots;
use crate::util::secret::HashSecret;

const BEAT_INTERVAL: Duration = Duration::from_millis(500);
/// Heartbeats are at least this far apart, however many instances come and go.
const LEAST_BEAT_GAP: Duration = Duration::from_millis(50);
/// The instance is degraded after one reply that takes `STALLED`, or two heartbeats in a row that
/// take `SLOW`.
const STALLED: Duration = Duration::from_millis(500);
const SLOW: Duration = Duration::from_millis(150);
/// A connection that has not opened, or not answered, within this time is replaced.
const GIVE_UP: Duration = Duration::from_secs(4);
const RECONNECT_GAP: Duration = Duration::from_millis(500);
const MAX_BATCH: usize = 256;
const SECRET_RENEWAL: Duration = Duration::from_secs(600);

pub struct RedisConnection {
    fleet: Arc<Fleet>,
    server: ConnectionInfo,
    roots: Roots,
    commands: Commands,
    outgoing: mpsc::Receiver<Outgoing>,
    /// The number of quick heartbeats in a row, or if negative, of slow ones.
    streak: i32,
    epoch_began: Instant,
    /// When this instance last came back to Redis, which may have lost some data or all.
    returned_at: Option<Instant>,
    /// The text of the fleet's secret, and when Redis last confirmed it. `None` if the settings
    /// give the secret.
    shared_secret: Option<(String, Instant)>,
}

impl RedisConnection {
    pub fn new(
        fleet: Arc<Fleet>,
        settings: &FleetSettings,
        roots: &Roots,
        own_secret: HashSecret,
        outgoing: mpsc::Receiver<Outgoing>,
    ) -> Result<Self, BoxError> {
        let info = settings.connection();
        let keys = RedisKeys {
            prefix: settings.key_prefix.clone(),
            database: info.redis_settings().db(),
        };
        client(&info, roots).map_err(|error| format!("cannot use `fleet.redis_url`: {error}"))?;
        Ok(Self {
            commands: Commands::new(fleet.members().me, keys, settings.reclaim_after),
            shared_secret: settings
                .hash_secret
                .is_none()
                .then(|| (own_secret.to_text(), Instant::now())),
            fleet,
            server: info,
            roots: roots.clone(),
            outgoing,
            streak: 1,
            epoch_began: Instant::now(),
            returned_at: None,
        })
    }

    pub async fn run(mut self) {
        // The last connection stays open until there is another: its closing would tell the fleet
        // that we had died.
        let mut last = None;
        loop {
            let outcome = match self.with_timeouts(self.connect()).await {
                Ok(connection) => self.serve(last.insert(connection)).await,
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { return };
            self.streak = 0;
            self.degrade(&error.to_string(), advice(&error));
            sleep(RECONNECT_GAP).await;
            // Queued commands are stale by now. Rejoining starts a new epoch, which sends the state
            // again.
            while self.outgoing.try_recv().is_ok() {}
        }
    }

    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let fleet = self.fleet.clone();
        let me = self.commands.me;
        let news = self.commands.keys.news_channel();
        let on_push = move |push: PushInfo| {
            match (push.kind, &push.data[..]) {
                (PushKind::Disconnection, _) => fleet.beat_now.notify_one(),
                (PushKind::Message, [_, Value::BulkString(text)]) if text == b"roll" => {
                    fleet.beat_now.notify_one()
                }
                (PushKind::Message, [Value::BulkString(channel), Value::BulkString(text)]) => {
                    let incoming = if channel == news.as_bytes() {
                        wire::read_news(text, me)
                    } else {
                        wire::read_envelope(text)
                    };
                    if let Some(incoming) = incoming {
                        fleet.deliver(incoming);
                    }
                }
                _ => {}
            }
            Ok::<_, ()>(())
        };
        let untimed = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let config = untimed.set_push_sender(on_push);
        let client = client(&self.server, &self.roots)?;
        let mut connection = client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        for channel in [
            self.commands.keys.news_channel(),
            self.commands.keys.inbox_channel(me),
        ] {
            redis::cmd("SUBSCRIBE")
                .arg(channel)
                .exec_async(&mut connection)
                .await?;
        }
        Commands::load_scripts()
            .exec_async(&mut connection)
            .await
            .map(|()| connection)
    }

    /// Sends heartbeats and commands. Returns `Ok` once the daemon has left the fleet.
    async fn serve(&mut self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        loop {
            self.beat(connection).await?;
            let beaten_at = Instant::now();
            let mut batch = Vec::new();
            let mut next_beat = beaten_at + BEAT_INTERVAL;
            loop {
                tokio::select! {
                    biased;
                    () = sleep_until(next_beat) => break,
                    () = self.fleet.beat_now.notified() => next_beat = beaten_at + LEAST_BEAT_GAP,
                    _ = self.outgoing.recv_many(&mut batch, MAX_BATCH) => {
                        if self.send(std::mem::take(&mut batch), connection).await? {
                            return Ok(());
                        }
                    }
                }
            }
        }
    }

    async fn beat(&mut self, connection: &mut MultiplexedConnection) -> RedisResult<()> {
        let is_connected = self.streak > 0 || self.fleet.members().redis == RedisState::Connected;
        let mut pipeline = Pipeline::new();
        let began = Instant::now();
        self.commands
            .add_beat(&mut pipeline, &heartbeat::status(is_connected));
        self.fleet.operations.fetch_add(1, Relaxed);
        let (reply,): (HeartbeatReply,) =
            self.with_timeouts(pipeline.query_async(connection)).await?;
        self.streak = if began.elapsed() < SLOW {
            self.streak.max(0) + 1
        } else {
            self.streak.min(0) - 1
        }
        .clamp(-2, 2);
        self.commands.clocks = (reply.0, began);
        let old = self.fleet.members();
        self.agree_on_secret(
            connection,
            !reply.1 || old.redis != RedisState::Connected && self.streak > 0,
        )
        .await?;
        if self.streak == -2 {
            self.degrade(
                "its answers take too long",
                "bring it nearer, or give it more CPU",
            );
        } else if is_connected && (self.streak > 0 || old.redis != RedisState::Degraded) {
            self.update_members(&old, reply);
        }
        Ok(())
    }

    /// All instances must hash a credential alike. `is_new` says that this instance is joining, or
    /// Redis has lost its data.
    async fn agree_on_secret(
        &mut self,
        connection: &mut MultiplexedConnection,
        is_new: bool,
    ) -> RedisResult<()> {
        let Some((offer, _)) = self
            .shared_secret
            .as_ref()
            .filter(|(_, at)| is_new || at.elapsed() > SECRET_RENEWAL)
        else {
            return Ok(());
        };
        let pipeline = self.commands.agree_on_secret(offer);
        self.fleet
            .operations
            .fetch_add(pipeline.len() as u64, Relaxed);
        let (agreed,): (String,) = self.with_timeouts(pipeline.query_async(connection)).await?;
        *self.fleet.secret.write() = HashSecret::of_text(&agreed);
        self.shared_secret = Some((agreed, Instant::now()));
        Ok(())
    }

    fn update_members(&mut self, old: &Members, reply: HeartbeatReply) {
        let was_listed = reply.1;
        let is_new_epoch = self.fleet.has_lost_messages.swap(false, Relaxed)
            || !was_listed
            || old.redis != RedisState::Connected;
        if !was_listed {
            self.epoch_began = Instant::now();
        }
        if old.redis == RedisState::Degraded || !was_listed && old.epoch > 0 {
            self.returned_at = Some(Instant::now());
        }
        let problem = heartbeat::has_other_protocol(&reply).then_some(OTHER_PROTOCOL);
        let awaits_others = old.epoch > 0 && self.epoch_began.elapsed() < heartbeat::RETURNING_TIME;
        let new = heartbeat::members(
            old,
            reply,
            old.epoch + u64::from(is_new_epoch),
            awaits_others,
        );
        let has_changed = is_new_epoch || (&new.here, &new.cut_off) != (&old.here, &old.cut_off);
        if old.redis != RedisState::Connected {
            tracing::info!(redis = %self.address(), instances = new.size, "fleet joined");
        } else if new.cut_off.len() != old.cut_off.len() || new.size != old.size {
            tracing::info!(
                connected = new.here.len(),
                cut_off = new.cut_off.len(),
                "fleet changed"
            );
        }
        *self.fleet.members.write() = Arc::new(new);
        self.fleet.set_problem(problem);
        if has_changed {
            self.fleet.deliver(Incoming::Members { is_new_epoch });
        }
    }

    /// Sends a batch as one pipeline. Returns true if it included `Outgoing::Leave`.
    async fn send(
        &self,
        batch: Vec<Outgoing>,
        connection: &mut MultiplexedConnection,
    ) -> RedisResult<bool> {
        // For each command, the budget's name if its reply must be read.
        let mut pipeline = Pipeline::new();
        let mut reply_budgets = Vec::new();
        let mut askers = Vec::new();
        let mut leaving = None;
        // The others may not yet have told Redis again what they have taken of their quotas.
        let may_miss_takes = self
            .returned_at
            .is_some_and(|at| at.elapsed() < heartbeat::RETURNING_TIME);
        for outgoing in batch {
            reply_budgets.push(match outgoing {
                Outgoing::Election(budget, command, record) => {
                    self.commands
                        .add_command(&mut pipeline, budget, *command, record)
                }
                Outgoing::Record(budget, record, is_republished) => {
                    let update =
                        EntryUpdate::new(self.commands.me, &budget, record, is_republished);
                    self.commands.add_update(&mut pipeline, &budget, &update);
                    is_republished.then_some(budget)
                }
                Outgoing::Quota(query, asker) => {
                    if query.takes && may_miss_takes || asker.is_closed() {
                        continue;
                    }
                    self.commands.add_quota_query(&mut pipeline, &query);
                    askers.push((reply_budgets.len(), asker));
                    None
                }
                Outgoing::Leave(done) => {
                    self.commands.add_beat(&mut pipeline, "left");
                    leaving = Some(done);
                    None
                }
            });
        }
        self.fleet
            .operations
            .fetch_add(reply_budgets.len() as u64, Relaxed);
        if pipeline.is_empty() {
            return Ok(false);
        }
        let mut answers: Vec<Value> = self.with_timeouts(pipeline.query_async(connection)).await?;
        for (index, asker) in askers {
            let answer = answers.get_mut(index).map(std::mem::take);
            if let Some(reply) = answer.and_then(wire::read_quota_reply) {
                _ = asker.send(reply);
            }
        }
        for (budget, answer) in reply_budgets.into_iter().zip(answers) {
            if let (Some(budget), Value::BulkString(bytes)) = (budget, answer) {
                self.fleet.deliver(wire::read_answer(&bytes, budget));
            }
        }
        Ok(leaving.map(|done| done.send(())).is_some())
    }

    /// Degrades the instance as soon as a call stalls, but keeps waiting for a while, since Redis
    /// may only be slow.
    async fn with_timeouts<T>(&self, call: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        let mut call = std::pin::pin!(call);
        if let Ok(outcome) = timeout(STALLED, &mut call).await {
            return outcome;
        }
        self.degrade("it does not answer", NO_ANSWER_ADVICE);
        timeout(GIVE_UP, call)
            .await
            .unwrap_or_else(|_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into()))
    }

    /// Marks the instance as degraded. It logs only when the advice changes, so that retries do not
    /// fill the log.
    fn degrade(&self, cause: &str, advice: &str) {
        let problem = format!(
            "Cannot use Redis at {} ({cause}); {advice}.",
            self.address()
        );
        let earlier = self.fleet.problem.lock().replace(problem.clone());
        if !earlier.is_some_and(|earlier| earlier.contains(advice)) {
            tracing::warn!(
                "fleet degraded, so this instance keeps to its last share of each host. {problem}"
            );
        }
        self.fleet.degrade();
    }

    fn address(&self) -> &ConnectionAddr {
        self.server.addr()
    }
}
