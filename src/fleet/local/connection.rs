//! A daemon's connection to the hub. It becomes the hub itself whenever there is none.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::guest;
use super::hub::Hub;
use super::socket::HubSocket;
use super::wire::{self, FromHub, ToHub};
use crate::fleet::presence::AWAY_AFTER;
use crate::fleet::protocol::{FleetCommand, InstanceId, Members, PROTOCOL, RedisState};
use crate::fleet::{Fleet, Incoming, OTHER_PROTOCOL, Outgoing};
use crate::net::stream::Stream;
use crate::politeness::Seconds;
use crate::state::store::StateStore;

const BEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A hub that leaves a greeting unanswered for this long is deposed. By then it counts itself as
/// away, and sends nothing.
const GREETING_TIME: Duration = Duration::from_millis(1500);
/// With no word from the hub for this long, a daemon greets it again.
const STALLED: Duration = Duration::from_secs(1);
/// With no hub for this long, a daemon keeps to its share.
const UNREACHABLE: Duration = Duration::from_secs(5);
const RECONNECT_GAP: Duration = Duration::from_millis(20);
const PIPE_BYTES: usize = 64 << 10;

pub struct LocalConnection {
    fleet: Arc<Fleet>,
    store: Arc<StateStore>,
    outgoing: mpsc::Receiver<Outgoing>,
    state_dir: PathBuf,
    /// Set while this daemon is the hub.
    seat: Option<Seat>,
}

/// Dropping it ends the hub, and frees its lock.
struct Seat {
    hub: Arc<Hub>,
    socket: HubSocket,
    _tasks: JoinSet<()>,
}

impl LocalConnection {
    pub(in crate::fleet) fn new(
        fleet: Arc<Fleet>,
        state_dir: &Path,
        store: Arc<StateStore>,
        outgoing: mpsc::Receiver<Outgoing>,
    ) -> Option<Self> {
        // The store warns of a directory that cannot be written.
        let socket = HubSocket::open(state_dir).ok()?;
        let mut connection = Self {
            fleet,
            store,
            outgoing,
            state_dir: state_dir.into(),
            seat: None,
        };
        if let Err(error) = connection.try_to_be_hub(socket) {
            tracing::warn!(
                "cannot open a socket in {} ({error}), so daemons that use it at once will each take a host's whole \
                 rate; give `state_dir` a short path on a local disk",
                state_dir.display()
            );
            return None;
        }
        // The store has only just been read.
        connection.fleet.presence.renew();
        Some(connection)
    }

    pub async fn run(mut self) {
        let mut connected_at = Instant::now();
        loop {
            if let Ok((stream, greeting)) = self.greet().await {
                if self.serve(stream, greeting).await.is_ok() {
                    return;
                }
                connected_at = Instant::now();
                let old = self.fleet.members();
                if old.redis == RedisState::Connected {
                    *self.fleet.members.write() = Arc::new(Members {
                        redis: RedisState::Joining,
                        ..(*old).clone()
                    });
                }
            } else if connected_at.elapsed() > UNREACHABLE {
                degrade(&self.fleet);
            }
            sleep(RECONNECT_GAP).await;
            // Queued commands are stale by now. Rejoining starts a new epoch, which sends the state
            // again.
            while let Ok(outgoing) = self.outgoing.try_recv() {
                if let Outgoing::Leave(_) = outgoing {
                    return;
                }
            }
        }
    }

    /// Connects, and reads the hub's first message.
    async fn greet(&mut self) -> io::Result<(Stream, Option<FromHub>)> {
        let me = self.fleet.members().me;
        // With no folder to meet in, a hub carries on as it is.
        let opened = HubSocket::open(&self.state_dir);
        if opened.is_ok() && self.seat.take_if(|seat| seat.socket.is_deposed()).is_some() {
            self.fleet.is_shared.store(true, Relaxed);
        }
        if self.seat.is_none()
            && let Some(others) = self.try_to_be_hub(opened?)?
        {
            let greeting = async { exchange_greetings(me, others.connect().await?).await };
            let outcome = timeout(GREETING_TIME, greeting).await;
            return outcome.inspect_err(|_| others.depose())?;
        }
        let (ours, hubs) = tokio::io::duplex(PIPE_BYTES);
        if let Some(seat) = &self.seat {
            tokio::spawn(seat.hub.clone().serve(Box::new(hubs)));
        }
        exchange_greetings(me, Box::new(ours)).await
    }

    /// Takes part as a member or as a guest. Returns `Ok` once the daemon has left.
    async fn serve(&mut self, stream: Stream, greeting: Option<FromHub>) -> io::Result<()> {
        let me = self.fleet.members().me;
        let (reader, writer) = tokio::io::split(stream);
        let reader = BufReader::new(reader);
        self.recall_saved_stops().await;
        if let Some(FromHub::Members {
            protocol: Some(PROTOCOL),
            ..
        }) = greeting
        {
            let seat = self.seat.as_ref().map(|seat| &seat.socket);
            let seat = seat.filter(|seat| !seat.is_deposed());
            tokio::select! {
                biased;
                Ok(()) = send_all(me, &mut self.outgoing, writer) => Ok(()),
                lost = receive_all(&self.fleet, seat, reader) => lost,
            }
        } else {
            self.fleet.set_problem(Some(OTHER_PROTOCOL));
            self.fleet.presence.waive();
            tokio::select! {
                biased;
                Ok(()) = guest::send_all(me, &mut self.outgoing, writer) => Ok(()),
                lost = guest::receive_all(&self.fleet, greeting, reader) => lost,
            }
        }
    }

    /// Others may have come, met a pause and gone while this daemon had no connection.
    async fn recall_saved_stops(&self) {
        self.store.clone().read_again().await;
        for (budget, record) in self.store.stops() {
            self.fleet.deliver(Incoming::Entry {
                budget,
                record,
                term: None,
                shares: None,
            });
        }
    }

    /// Gives the socket back if another daemon is the hub.
    fn try_to_be_hub(&mut self, mut socket: HubSocket) -> io::Result<Option<HubSocket>> {
        let Some(listener) = socket.listen()? else {
            return Ok(Some(socket));
        };
        let hub = Hub::new(self.store.clone(), self.fleet.clone());
        self.fleet.is_shared.store(false, Relaxed);
        self.fleet.set_problem(None);
        let mut tasks = JoinSet::new();
        tasks.spawn(hub.clone().accept(listener));
        self.seat = Some(Seat {
            hub,
            socket,
            _tasks: tasks,
        });
        Ok(None)
    }
}

async fn exchange_greetings(
    me: InstanceId,
    mut stream: Stream,
) -> io::Result<(Stream, Option<FromHub>)> {
    wire::write(&mut stream, &ToHub::Beat(me)).await?;
    let greeting = wire::read(&mut stream).await?;
    Ok((stream, greeting))
}

/// Returns `Ok` once the daemon has left.
async fn send_all(
    me: InstanceId,
    outgoing: &mut mpsc::Receiver<Outgoing>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    wire::write(&mut writer, &ToHub::Join).await?;
    let mut beats = interval(BEAT_INTERVAL);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let next = tokio::select! {
            biased;
            _ = beats.tick() => None,
            next = outgoing.recv() => next,
        };
        let command = match next {
            None => ToHub::Beat(me),
            Some(Outgoing::Record(budget, record, _)) => ToHub::Record { budget, record },
            Some(Outgoing::Election(budget, command, known)) => match *command {
                FleetCommand::Claim { replacing, .. } => ToHub::Claim {
                    budget,
                    replacing,
                    known,
                },
                FleetCommand::Read(_) => ToHub::Read { budget, known },
                FleetCommand::Shares(shares) => ToHub::Shares { budget, shares },
                FleetCommand::Message(to, message) => ToHub::Message {
                    budget,
                    to,
                    message,
                },
            },
            Some(Outgoing::Quota(..)) => continue,
            Some(Outgoing::Leave(_)) => return Ok(()),
        };
        wire::write(&mut writer, &command).await?;
    }
}

/// `seat` is set if this daemon is the hub.
async fn receive_all(
    fleet: &Fleet,
    seat: Option<&HubSocket>,
    mut reader: impl AsyncRead + Unpin,
) -> io::Result<()> {
    let mut listed_at = Instant::now();
    loop {
        let message = timeout(STALLED, wire::read(&mut reader)).await??;
        match message.ok_or(io::ErrorKind::InvalidData)? {
            FromHub::Members { here, cut_off, .. } => {
                let silence = std::mem::replace(&mut listed_at, Instant::now()).elapsed();
                if silence > AWAY_AFTER || seat.is_some_and(HubSocket::is_deposed) {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                update_members(fleet, here, cut_off);
                if !fleet.presence.confirm() {
                    fleet.deliver(Incoming::CaughtUp);
                }
            }
            FromHub::Entry {
                budget,
                record,
                term,
                shares,
            } if record.is_sound() => fleet.deliver(Incoming::Entry {
                budget,
                record,
                term,
                shares,
            }),
            FromHub::Entry { .. } => {}
            FromHub::Message {
                budget,
                from,
                message,
            } => fleet.deliver(Incoming::Message {
                budget,
                from,
                message,
            }),
        }
    }
}

fn update_members(fleet: &Fleet, here: Vec<InstanceId>, cut_off: Vec<InstanceId>) {
    // The hub's messages come in order, so no list is older than a leader's term, whatever the
    // clock does.
    let as_of = Seconds::INFINITY;
    let old = fleet.members();
    let size = (here.len() + cut_off.len()).max(1);
    let is_new_epoch =
        fleet.has_lost_messages.swap(false, Relaxed) || old.redis != RedisState::Connected;
    let has_changed = is_new_epoch || (&here, &cut_off) != (&old.here, &old.cut_off);
    if size > 1 && (size > old.size || old.epoch == 0) {
        tracing::info!(
            daemons = size,
            "sharing each host's budget with the others that use this state directory"
        );
    }
    let epoch = old.epoch + u64::from(is_new_epoch);
    *fleet.members.write() = Arc::new(Members {
        me: old.me,
        redis: RedisState::Connected,
        here,
        cut_off,
        size,
        epoch,
        as_of,
    });
    if has_changed {
        fleet.deliver(Incoming::Members { is_new_epoch });
    }
}

fn degrade(fleet: &Fleet) {
    if fleet.members().redis != RedisState::Degraded {
        tracing::warn!(
            "cannot reach the other politeproxies on this state directory, so this one keeps to its share of each \
             host; run at most 256 at once, and check that `state_dir` can be written"
        );
    }
    fleet.degrade();
    fleet.presence.waive();
}
