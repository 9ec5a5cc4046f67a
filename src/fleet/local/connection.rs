//! A daemon's connection to the hub. It becomes the hub itself whenever there is none.

use std::io;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use super::guest;
use super::hub::{Hub, SILENT_AFTER};
use super::socket::HubSocket;
use super::wire::{self, FromHub, ToHub};
use crate::fleet::protocol::{FleetCommand, InstanceId, Members, PROTOCOL, RedisState};
use crate::fleet::{Fleet, Incoming, OTHER_PROTOCOL, Outgoing};
use crate::net::stream::Stream;
use crate::politeness::Seconds;
use crate::state::store::StateStore;

const BEAT_INTERVAL: Duration = Duration::from_millis(500);
/// With no word from the hub for this long, a daemon keeps to its share.
const STALLED: Duration = Duration::from_secs(1);
const RECONNECT_GAP: Duration = Duration::from_millis(20);
const PIPE_BYTES: usize = 64 << 10;

pub struct LocalConnection {
    fleet: Arc<Fleet>,
    store: Arc<StateStore>,
    outgoing: mpsc::Receiver<Outgoing>,
    socket: HubSocket,
    /// Set while this daemon is the hub.
    hub: Option<Arc<Hub>>,
    hub_tasks: JoinSet<()>,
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
            socket,
            hub: None,
            hub_tasks: JoinSet::new(),
        };
        if let Err(error) = connection.try_to_be_hub() {
            tracing::warn!(
                "cannot open a socket in {} ({error}), so daemons that use it at once will each take a host's whole \
                 rate; give `state_dir` a short path on a local disk",
                state_dir.display()
            );
            return None;
        }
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
            } else if connected_at.elapsed() > STALLED {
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
        let mut stream = self.connect().await?;
        wire::write(&mut stream, &ToHub::Beat(self.fleet.members().me)).await?;
        let greeting = receive(&self.fleet, self.hub.is_some(), &mut stream).await?;
        Ok((stream, greeting))
    }

    /// Takes part as a member or as a guest. Returns `Ok` once the daemon has left.
    async fn serve(&mut self, stream: Stream, greeting: Option<FromHub>) -> io::Result<()> {
        let me = self.fleet.members().me;
        let (reader, writer) = tokio::io::split(stream);
        let reader = BufReader::new(reader);
        if let Some(FromHub::Members {
            protocol: Some(PROTOCOL),
            ..
        }) = greeting
        {
            tokio::select! {
                biased;
                Ok(()) = send_all(me, &mut self.outgoing, writer) => Ok(()),
                lost = receive_all(&self.fleet, self.hub.is_some(), reader) => lost,
            }
        } else {
            self.fleet.set_problem(Some(OTHER_PROTOCOL));
            tokio::select! {
                biased;
                Ok(()) = guest::send_all(me, &mut self.outgoing, writer) => Ok(()),
                lost = guest::receive_all(&self.fleet, greeting, reader) => lost,
            }
        }
    }

    async fn connect(&mut self) -> io::Result<Stream> {
        self.try_to_be_hub()?;
        let Some(hub) = self.hub.clone() else {
            return Ok(Box::new(self.socket.connect().await?));
        };
        let (ours, hubs) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(hub.serve(Box::new(hubs)));
        Ok(Box::new(ours))
    }

    fn try_to_be_hub(&mut self) -> io::Result<()> {
        if self.hub.is_none()
            && let Some(listener) = self.socket.listen()?
        {
            let hub = self
                .hub
                .insert(Hub::new(self.store.clone(), self.fleet.clone()))
                .clone();
            self.fleet.is_shared.store(false, Relaxed);
            self.fleet.set_problem(None);
            self.hub_tasks.spawn(hub.accept(listener));
        }
        Ok(())
    }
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
            Some(Outgoing::Leave(_)) => return Ok(()),
        };
        wire::write(&mut writer, &command).await?;
    }
}

/// Waits for the hub's next message. If that is late, this daemon keeps to its share meanwhile.
async fn receive(
    fleet: &Fleet,
    is_hub: bool,
    reader: &mut (impl AsyncRead + Unpin),
) -> io::Result<Option<FromHub>> {
    let mut next = pin!(wire::read(reader));
    if let Ok(message) = timeout(STALLED, &mut next).await {
        return message;
    }
    if !is_hub {
        degrade(fleet);
    }
    next.await
}

async fn receive_all(
    fleet: &Fleet,
    is_hub: bool,
    mut reader: impl AsyncRead + Unpin,
) -> io::Result<()> {
    let mut listed_at = Instant::now();
    loop {
        match receive(fleet, is_hub, &mut reader)
            .await?
            .ok_or(io::ErrorKind::InvalidData)?
        {
            FromHub::Members { here, cut_off, .. } => {
                // If this daemon was suspended, the others have taken its budgets over.
                let was_away =
                    std::mem::replace(&mut listed_at, Instant::now()).elapsed() > SILENT_AFTER;
                update_members(fleet, here, cut_off, was_away);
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

fn update_members(fleet: &Fleet, here: Vec<InstanceId>, cut_off: Vec<InstanceId>, was_away: bool) {
    // The hub's messages come in order, so no list is older than a leader's term, whatever the
    // clock does.
    let as_of = Seconds::INFINITY;
    let old = fleet.members();
    let size = (here.len() + cut_off.len()).max(1);
    let is_new_epoch = fleet.has_lost_messages.swap(false, Relaxed)
        || was_away
        || old.redis != RedisState::Connected;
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
            "another politeproxy on this state directory does not answer, so this one keeps to its share of each host; \
             if that one is suspended, resume it or end it"
        );
    }
    fleet.degrade();
}
