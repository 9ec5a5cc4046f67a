//! Connects budgets to the fleet. Everything here only queues messages, so no lock is held while Redis works.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::Scheduler;
use super::budget::{Budget, State, admit_all};
use crate::fleet::protocol::{Election, FleetCommand, InstanceId, LeaderTerm, Members, Message, NextPoll, Shares};
use crate::fleet::{Fleet, Incoming};
use crate::politeness::Seconds;
use crate::politeness::routes::BudgetKind;
use crate::settings::BudgetKey;
use crate::state::record::Record;

/// Budgets that are woken before other tasks get a turn.
const WOKEN_AT_ONCE: usize = 256;
/// A pause that began longer ago was read from an entry, and is no new refusal.
const FRESH_NEWS: Seconds = 0.5;

impl Scheduler {
    pub async fn follow_fleet(self: Arc<Self>, fleet: Arc<Fleet>, mut inbox: mpsc::Receiver<Incoming>) {
        let find = |name: &str| {
            let key = BudgetKey::named(name);
            let of_a_host = self.table.lock().budgets.get(&key).cloned();
            of_a_host.or_else(|| self.directory.get(&key))
        };
        while let Some(incoming) = inbox.recv().await {
            match incoming {
                Incoming::Members { is_new_epoch } => {
                    if is_new_epoch {
                        self.sinks.store.stops().into_iter().for_each(|(name, record)| fleet.republish(&name, record));
                    }
                    self.wake_all().await;
                }
                Incoming::Message { budget: name, from, message } => {
                    let answer = match (find(&name), message) {
                        (Some(budget), message) => budget.read_message(from, message),
                        (None, Message::Report(_)) => Some(Message::Resigned),
                        (None, _) => None,
                    };
                    if let Some(message) = answer {
                        fleet.dispatch(&name, FleetCommand::Message(from, message), Record::default);
                    }
                }
                Incoming::Entry { budget: name, record, term, shares } => {
                    // Noted first, so that a budget which is made meanwhile finds it.
                    let news = if record == Record::default() { record } else { self.sinks.store.note(&name, record) };
                    if let Some(budget) = find(&name) {
                        budget.read_entry(news, term, shares);
                    }
                }
                Incoming::Foreign { budget: name } => {
                    find(&name).into_iter().for_each(|budget| budget.yield_to_newer_format())
                }
            }
        }
    }

    async fn wake_all(&self) {
        let mut budgets: Vec<_> = self.table.lock().budgets.values().cloned().collect();
        budgets.extend(self.directory.all().into_iter().filter(|budget| budget.kind != BudgetKind::Host));
        for some in budgets.chunks(WOKEN_AT_ONCE) {
            some.iter().for_each(|budget| budget.update(|_, _| ()));
            tokio::task::yield_now().await;
        }
    }
}

impl Budget {
    /// Puts a budget that this daemon has had to itself in the fleet. It claims the lead, since it knows the host's pace.
    pub(super) fn begin_sharing(&self, fleet: &Fleet, state: &mut State) {
        state.limiter.join_fleet(self.clock.now());
        state.election = Some(Box::new(Election::new(fleet.shares(self.key.as_str()))));
        let claim = FleetCommand::Claim { replacing: None, gap: 1.0 / state.limiter.allowed().0 };
        fleet.dispatch(self.key.as_str(), claim, || self.sinks.store.get(self.key.as_str()).unwrap_or_default());
    }

    /// Admits what the fleet allows, and returns when to run again.
    pub(super) fn admit_with_fleet(&self, fleet: &Fleet, state: &mut State, now: Seconds) -> Option<Seconds> {
        let State { limiter, election, random, .. } = &mut *state;
        let election = election.as_mut()?;
        let members = fleet.members();
        let name = self.key.as_str();
        let known = || self.sinks.store.get(name).unwrap_or_default();
        election.prepare(limiter, &members, now);
        let wake_at = loop {
            let own = admit_all(limiter, now, random);
            let send = |command| fleet.dispatch(name, command, known);
            match election.poll(limiter, &members, now, random, send) {
                NextPoll::Again => {}
                NextPoll::WakeAt(moment) => break own.into_iter().chain(moment).reduce(f64::min),
            }
        };
        // A leader's new pauses and learned limits reach this instance's limiter during the poll.
        self.record_changes(state, now);
        wake_at
    }

    /// Gives the answer, if the message needs one.
    fn read_message(self: &Arc<Self>, from: InstanceId, message: Message) -> Option<Message> {
        self.with_election(|State { limiter, election, random, .. }, members, now| {
            election.as_mut()?.read((from, message), limiter, members, now, random)
        })?
    }

    fn read_entry(self: &Arc<Self>, mut news: Record, term: Option<LeaderTerm>, shares: Option<Shares>) {
        // First, so that no request is admitted here without the budgets that it should have.
        news.layout.take().into_iter().for_each(|layout| self.adopt_layout(*layout));
        let unix = self.environment.unix_now();
        if let Some(pause) = news.pause.filter(|pause| unix - pause.at < FRESH_NEWS) {
            self.note_remote_refusal(pause.cause, pause.left(unix));
        }
        self.with_election(|state, members, now| {
            if news != Record::default() {
                state.sync.apply(&mut state.limiter, news, now, unix);
                self.refuse_waiters(&mut state.limiter, now);
                self.cancel_timer(state);
            }
            let Some(election) = &mut state.election else { return };
            shares.into_iter().for_each(|shares| election.shares = shares);
            term.into_iter().for_each(|term| election.set_term(term, &mut state.limiter, members.me, now));
        });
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

    /// Brings the election up to date with the member list, changes it, and then does whatever has become due.
    fn with_election<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, &Members, Seconds) -> T) -> Option<T> {
        let members = self.sinks.fleet.as_ref()?.members();
        let (state, now) = (&mut *self.lock(), self.clock.now());
        state.election.iter_mut().for_each(|election| election.prepare(&mut state.limiter, &members, now));
        let result = change(state, &members, now);
        self.dispatch(state, now);
        Some(result)
    }
}
