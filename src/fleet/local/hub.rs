//! Lists the daemons, settles who leads each budget, and passes messages on. It keeps no records,
//! since its own daemon's store hears of them all.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::wire::{self, FromHub, ToHub};
use crate::fleet::protocol::{InstanceId, LeaderTerm, PROTOCOL, Shares};
use crate::fleet::{Fleet, Incoming, MAX_QUEUED, OTHER_PROTOCOL};
use crate::net::stream::Stream;
use crate::politeness::Seconds;
use crate::state::record::{Record, unix_now};
use crate::state::store::StateStore;
use crate::system::local_socket::Listener;

/// A daemon with no heartbeat for this long is dropped, as one is that has been suspended. It needs
/// no share, since it sends nothing until it is back.
const SILENT_AFTER: Duration = Duration::from_millis(1500);
/// Further daemons are turned away, and keep to a share.
const MAX_OTHERS: usize = 256;
/// Beyond this many budgets, the entry that was used longest ago is dropped.
const MAX_ENTRIES: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
/// The first daemon to come waits this long, in which the hub's own claims the budgets that it has
/// been using.
const HEAD_START: Duration = Duration::from_millis(50);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(250);

pub struct Hub {
    store: Arc<StateStore>,
    /// The fleet as the hub's own daemon has it.
    own: Arc<Fleet>,
    state: Mutex<State>,
}

struct State {
    members: BTreeMap<InstanceId, Member>,
    entries: LruCache<String, Entry>,
}

struct Member {
    /// Dropping it closes the connection.
    queue: mpsc::Sender<FromHub>,
    heard_at: Instant,
    is_guest: bool,
}

#[derive(Default)]
struct Entry {
    /// The leader's term, and when the budget was last claimed.
    term: Option<(LeaderTerm, Seconds)>,
    shares: Option<Shares>,
}

impl Hub {
    pub fn new(store: Arc<StateStore>, own: Arc<Fleet>) -> Arc<Self> {
        let state = State {
            members: BTreeMap::new(),
            entries: LruCache::sparse(MAX_ENTRIES),
        };
        Arc::new(Self {
            store,
            own,
            state: Mutex::new(state),
        })
    }

    /// Serves the other daemons, and tells its own whether there are any.
    pub async fn accept(self: Arc<Self>, mut listener: Listener) {
        let mut others = JoinSet::new();
        loop {
            if self.own.is_shared.swap(!others.is_empty(), Relaxed) == others.is_empty() {
                self.own.deliver(Incoming::Members {
                    is_new_epoch: false,
                });
            }
            tokio::select! {
                Some(_) = others.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok(_) if others.len() >= MAX_OTHERS => {}
                    Ok(stream) => {
                        let hub = self.clone();
                        let delay = if others.is_empty() { HEAD_START } else { Duration::ZERO };
                        others.spawn(async move {
                            sleep(delay).await;
                            hub.serve(Box::new(stream)).await
                        });
                    }
                    Err(_) => sleep(ACCEPT_BACKOFF).await,
                }
            }
        }
    }

    /// Serves one daemon until its connection ends.
    pub async fn serve(self: Arc<Self>, stream: Stream) -> io::Result<()> {
        let (reader, mut writer) = tokio::io::split(stream);
        let mut reader = BufReader::new(reader);
        let Some(ToHub::Beat(id)) = wire::read(&mut reader).await? else {
            return Ok(());
        };
        let greeting = self.state.lock().member_list();
        wire::write(&mut writer, &greeting).await?;
        let is_guest = !matches!(wire::read(&mut reader).await?, Some(ToHub::Join));
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
        self.change_members(|members| {
            _ = members.insert(
                id,
                Member {
                    queue,
                    heard_at: Instant::now(),
                    is_guest,
                },
            )
        });
        if is_guest {
            self.state.lock().even_out_shares();
        }
        self.tell_of_paused_paths(id);
        let reading = async {
            while let Ok(command) = wire::read(&mut reader).await {
                if let Some(command) =
                    command.filter(|command| !is_guest || matches!(command, ToHub::Record { .. }))
                {
                    self.handle(id, command);
                }
            }
        };
        let writing = async {
            while let Some(message) = queued.recv().await {
                // What a daemon said before it closed is still read.
                _ = wire::write(&mut writer, &message).await;
                // Any daemon takes a silent hub for a stalled one, and stops waiting for a leader.
                if is_guest && matches!(message, FromHub::Members { .. }) {
                    sleep(SILENT_AFTER).await;
                }
            }
        };
        tokio::select! {
            () = reading => {}
            () = writing => {}
        }
        drop(queued);
        self.change_members(|members| members.retain(|_, member| !member.queue.is_closed()));
        Ok(())
    }

    /// A daemon that lacks a path's rule would never ask for that lane, and the file may be behind.
    fn tell_of_paused_paths(&self, newcomer: InstanceId) {
        let mut paused = self.store.paused();
        paused.retain(|name| name.contains(" path:"));
        for budget in paused {
            let entry = FromHub::Entry {
                record: self.store.get(&budget).unwrap_or_default(),
                budget,
                term: None,
                shares: None,
            };
            self.state.lock().send(|id| id == newcomer, entry);
        }
    }

    fn change_members(&self, change: impl FnOnce(&mut BTreeMap<InstanceId, Member>)) {
        let state = &mut *self.state.lock();
        change(&mut state.members);
        state.send(|_| true, state.member_list());
        let has_guests = state.members.values().any(|member| member.is_guest);
        self.own.set_problem(has_guests.then_some(OTHER_PROTOCOL));
    }

    fn handle(&self, from: InstanceId, command: ToHub) {
        let state = &mut *self.state.lock();
        let is_sender = |id| id == from;
        let is_other = |id| id != from;
        match command {
            ToHub::Beat(_) | ToHub::Join => {
                state
                    .members
                    .entry(from)
                    .and_modify(|member| member.heard_at = Instant::now());
                let has_dropped_any = state.drop_silent();
                state.send(|id| has_dropped_any || id == from, state.member_list());
            }
            ToHub::Message {
                budget,
                to,
                message,
            } => state.send(
                |id| id == to,
                FromHub::Message {
                    budget,
                    from,
                    message,
                },
            ),
            ToHub::Record { budget, record } => state.send(
                is_other,
                FromHub::Entry {
                    budget,
                    record,
                    term: None,
                    shares: None,
                },
            ),
            ToHub::Shares { budget, shares } => {
                state
                    .entries
                    .get_or_insert_mut(budget.clone(), Entry::default)
                    .shares = Some(shares.clone());
                state.send(
                    |_| true,
                    FromHub::Entry {
                        budget,
                        record: Record::default(),
                        term: None,
                        shares: Some(shares),
                    },
                );
            }
            ToHub::Read { budget, known } => {
                let record = self.store.get(&budget).unwrap_or_default().news_for(&known);
                state.send(
                    is_sender,
                    FromHub::Entry {
                        budget,
                        record,
                        term: None,
                        shares: None,
                    },
                );
            }
            ToHub::Claim {
                budget,
                replacing,
                known,
            } => {
                let entry = state
                    .entries
                    .get_or_insert_mut(budget.clone(), Entry::default);
                // A newcomer need not wait as if a leader that is gone had just sent, since the
                // record says when it did.
                entry.term.take_if(|(term, _)| {
                    replacing.is_none() && !state.members.contains_key(&term.leader)
                });
                let has_replaced = entry.claim(from, replacing, unix_now());
                let shares = entry.shares.clone();
                let term = entry.term.map(|(term, _)| term);
                if has_replaced {
                    let budget = budget.clone();
                    let record = Record::default();
                    state.send(
                        is_other,
                        FromHub::Entry {
                            budget,
                            record,
                            term,
                            shares: None,
                        },
                    );
                }
                let record = self.store.get(&budget).unwrap_or_default().news_for(&known);
                state.send(
                    is_sender,
                    FromHub::Entry {
                        budget,
                        record,
                        term,
                        shares,
                    },
                );
            }
        }
    }
}

impl State {
    fn member_list(&self) -> FromHub {
        let (cut_off, here) = self
            .members
            .keys()
            .partition(|id| self.members[id].is_guest);
        FromHub::Members {
            protocol: Some(PROTOCOL),
            here,
            cut_off,
        }
    }

    fn drop_silent(&mut self) -> bool {
        let before = self.members.len();
        self.members
            .retain(|_, member| member.is_guest || member.heard_at.elapsed() < SILENT_AFTER);
        self.members.len() < before
    }

    /// A guest takes an even share, so no budget may stay divided by use.
    fn even_out_shares(&mut self) {
        let mut divided = Vec::new();
        for (budget, entry) in &mut self.entries {
            if entry.shares.take().is_some() {
                divided.push(budget.clone());
            }
        }
        for budget in divided {
            let shares = Some(Shares::default());
            self.send(
                |_| true,
                FromHub::Entry {
                    budget,
                    record: Record::default(),
                    term: None,
                    shares,
                },
            );
        }
    }

    /// A daemon whose queue is full is disconnected, and so learns that it has missed something.
    fn send(&mut self, is_for: impl Fn(InstanceId) -> bool, message: FromHub) {
        self.members
            .retain(|&id, member| !is_for(id) || member.queue.try_send(message.clone()).is_ok());
    }
}

impl Entry {
    /// Makes `from` the leader if there is none, or it is `replacing`. True in the second case.
    fn claim(&mut self, from: InstanceId, replacing: Option<InstanceId>, now: Seconds) -> bool {
        let new = |interval| LeaderTerm {
            leader: from,
            term: now,
            interval,
        };
        let (term, has_replaced) = match self.term {
            None => (new(None), false),
            Some((old, claimed_at)) if Some(old.leader) == replacing => {
                (new(Some(now - claimed_at)), true)
            }
            Some((old, _)) => (old, false),
        };
        self.term = Some((term, now));
        has_replaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_that_would_replace_a_leader_only_the_first_does() {
        let mut entry = Entry::default();
        let leaders =
            [(1, None), (2, None), (2, Some(1)), (3, Some(1))].map(|(from, replacing)| {
                entry.claim(from, replacing, 0.0);
                entry.term.unwrap().0.leader
            });
        assert_eq!(leaders, [1, 1, 2, 2]);
    }
}
