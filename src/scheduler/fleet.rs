//! Connects budgets to the fleet. Everything here only queues messages, so no lock is held while
//! Redis works.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::Scheduler;
use super::budget::{Budget, State, admit_all};
use crate::fleet::protocol::{
    Election, FleetCommand, InstanceId, LeaderTerm, Members, Message, NextPoll, Shares,
};
use crate::fleet::{Fleet, Incoming};
use crate::net::origin::Host;
use crate::politeness::{LaneId, Seconds};
use crate::settings::BudgetKey;
use crate::state::record::Record;

impl Scheduler {
    pub async fn follow_fleet(
        self: Arc<Self>,
        fleet: Arc<Fleet>,
        mut inbox: mpsc::Receiver<Incoming>,
    ) {
        while let Some(incoming) = inbox.recv().await {
            match incoming {
                Incoming::Members { is_new_epoch } => {
                    if is_new_epoch {
                        for (name, record) in self.sinks.store.stops() {
                            fleet.republish(&name, record);
                        }
                        let sinks = self.sinks.clone();
                        tokio::spawn(async move { sinks.quotas.book.tell_redis().await });
                    }
                    self.wake_all().await;
                }
                Incoming::Message {
                    budget: name,
                    from,
                    message,
                } => {
                    let answer = match (self.find(&name), message) {
                        (Some(budget), message) => budget.read_message(from, message),
                        (None, Message::Report(_)) => Some(Message::Resigned),
                        (None, _) => None,
                    };
                    if let Some(message) = answer {
                        fleet.dispatch(
                            &name,
                            FleetCommand::Message(from, message),
                            Record::default,
                        );
                    }
                }
                Incoming::Entry {
                    budget: name,
                    record,
                    term,
                    shares,
                } => {
                    // Noted first, so that a budget or a lane which is made meanwhile finds it.
                    let news = if record == Record::default() {
                        record
                    } else if !record.has_more_than_a_send() {
                        // Its sender saves it, and all would otherwise write at every request.
                        self.sinks.store.note_saved(&name, record)
                    } else {
                        self.sinks.keep(&name, record)
                    };
                    if news.pause.is_some() {
                        self.pause_shared_budget_of(&name);
                    }
                    if let Some(budget) = self.find(&name) {
                        budget.read_entry(&name, news, term, shares);
                    }
                }
                Incoming::CaughtUp => fleet.presence.renew(),
                Incoming::Foreign { budget: name } => {
                    if let Some(budget) = self.find(&name) {
                        budget.yield_to_newer_format();
                    }
                }
            }
        }
    }

    /// The budget with this name, or the host of the lane with this name.
    fn find(&self, name: &str) -> Option<Arc<Budget>> {
        let key = BudgetKey::named(name);
        self.context
            .find(&key)
            .or_else(|| self.context.find(&BudgetKey::named(key.split().0)))
    }

    /// A host's pause holds even where the rules put it in a budget of another name.
    fn pause_shared_budget_of(&self, host: &str) {
        let row = Host::parse(host).ok().and_then(|host| self.row(&host));
        let budget = row.as_ref().and_then(|row| row.budget());
        if let Some(budget) = budget.filter(|budget| budget.key.as_str() != host) {
            budget.restore(host);
            budget.update(|host, now| budget.refuse_waiters(host, now));
        }
    }

    async fn wake_all(&self) {
        for budget in self.context.all() {
            budget.update(|_, _| ());
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Budget {
    /// Puts a budget that this daemon has had to itself in the fleet. It claims the lead, since it
    /// knows the host's pace.
    pub(super) fn begin_sharing(&self, fleet: &Fleet, state: &mut State) {
        state.host.join_fleet();
        state.election = Some(Box::new(Election::new(fleet.shares(self.key.as_str()))));
        self.send(
            fleet,
            FleetCommand::Claim {
                replacing: None,
                gap: 1.0 / state.host.allowed(&LaneId::Main).0,
            },
        );
    }

    /// Admits what the fleet allows, and returns when to run again.
    pub(super) fn admit_with_fleet(
        &self,
        fleet: &Fleet,
        state: &mut State,
        now: Seconds,
    ) -> Option<Seconds> {
        let State {
            host,
            election,
            random,
            ..
        } = &mut *state;
        let election = election.as_mut()?;
        let members = fleet.members();
        election.prepare(host, &members, now);
        let wake_at = loop {
            let own = admit_all(host, now, random);
            match election.poll(host, &members, now, random, |command| {
                self.send(fleet, command)
            }) {
                NextPoll::Again => {}
                NextPoll::WakeAt(moment) => break own.into_iter().chain(moment).reduce(f64::min),
            }
        };
        // A leader's new pauses and learned limits reach this instance's lanes during the poll.
        self.record_changes(state, now);
        wake_at
    }

    fn send(&self, fleet: &Fleet, command: FleetCommand) {
        let known = |name: &str| self.context.sinks.store.get(name).unwrap_or_default();
        if let FleetCommand::Read(lane) = &command {
            let name = self.key.of_lane(lane);
            fleet.dispatch(&name, command, || known(&name));
        } else {
            fleet.dispatch(self.key.as_str(), command, || known(self.key.as_str()));
        }
    }

    /// Gives the answer, if the message needs one.
    fn read_message(self: &Arc<Self>, from: InstanceId, message: Message) -> Option<Message> {
        self.with_election(
            |State {
                 host,
                 election,
                 random,
                 ..
             },
             members,
             now| {
                election
                    .as_mut()?
                    .read(from, message, host, members, now, random)
            },
        )?
    }

    /// `name` is the budget's, or that of one of its lanes.
    fn read_entry(
        self: &Arc<Self>,
        name: &str,
        mut news: Record,
        term: Option<LeaderTerm>,
        shares: Option<Shares>,
    ) {
        // First, so that no request is admitted here without the lanes that it should have.
        if let Some(layout) = news.layout.take() {
            self.adopt_layout(*layout);
        }
        let unix = self.context.environment.unix_now();
        let pause = news.pause.filter(|_| name == self.key.as_str());
        self.with_election(|state, members, now| {
            let Some(book) = state.books.named(name) else {
                return;
            };
            let lane = book.lane.clone();
            if news != Record::default() {
                book.sync.apply(&mut state.host, &lane, news, now, unix);
                self.refuse_waiters(&mut state.host, now);
                self.cancel_timer(state);
            }
            let Some(election) = &mut state.election else {
                return;
            };
            if lane != LaneId::Main {
                election.note_read(lane);
                return;
            }
            if let Some(shares) = shares {
                election.shares = shares;
            }
            if let Some(term) = term {
                election.set_term(term, &mut state.host, members.me, now);
            }
        });
        if let Some(pause) = pause {
            self.note_remote_pause(pause.cause, unix - pause.at);
        }
    }

    fn yield_to_newer_format(self: &Arc<Self>) {
        self.with_election(|State { election, .. }, _, now| {
            if election.as_mut().is_some_and(|election| election.yield_to_newer_format(now)) {
                tracing::warn!(
                    host = self.key.as_str(),
                    "this host's entry in Redis is from a newer politeproxy, so this instance keeps to its share; upgrade it"
                );
            }
        });
    }

    /// Brings the election up to date with the member list, changes it, and then does whatever has
    /// become due.
    fn with_election<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &Members, Seconds) -> T,
    ) -> Option<T> {
        let members = self.context.sinks.fleet.as_ref()?.members();
        let state = &mut *self.lock();
        let now = self.now();
        if let Some(election) = &mut state.election {
            election.prepare(&mut state.host, &members, now);
        }
        let result = change(state, &members, now);
        self.dispatch(state, now);
        Some(result)
    }
}
