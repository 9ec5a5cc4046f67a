//! A budget's dealings with its fleet. All of it only queues messages, so no lock is held while Redis works.

use std::sync::Arc;

use super::dispatch::admit_all;
use super::{Budget, State};
use crate::fleet::Fleet;
use crate::fleet::protocol::{InstanceId, LeaderTerm, Members, Message, NextPoll, Shares};
use crate::politeness::Seconds;
use crate::state::record::Record;

impl Budget {
    /// Says when to ask again.
    pub(super) fn admit_with_fleet(&self, fleet: &Fleet, state: &mut State, now: Seconds) -> Option<Seconds> {
        let (State { limiter, election, .. }, members, name) = (&mut *state, fleet.members(), self.key.as_str());
        let (election, known) = (election.as_mut()?, || self.sinks.store.get(name).unwrap_or_default());
        election.prepare(limiter, &members, now);
        let wake_at = loop {
            let own = admit_all(limiter, now);
            match election
                .poll(limiter, &members, now, &mut rand::rng(), |dispatch| fleet.dispatch(name, dispatch, known))
            {
                NextPoll::Again => {}
                NextPoll::WakeAt(moment) => break own.into_iter().chain(moment).reduce(f64::min),
            }
        };
        // A leader's pauses and lessons have only now reached our limiter.
        self.follow_changes(state, now);
        wake_at
    }

    /// Gives the answer, if the mail needs one.
    pub(in crate::scheduler) fn read_message(self: &Arc<Self>, from: InstanceId, message: Message) -> Option<Message> {
        self.with_election(|State { limiter, election, .. }, members, now| {
            election.as_mut()?.read((from, message), limiter, members, now, &mut rand::rng())
        })?
    }

    pub(in crate::scheduler) fn read_entry(
        self: &Arc<Self>,
        news: Record,
        term: Option<LeaderTerm>,
        shares: Option<Shares>,
    ) {
        self.with_election(|state, members, now| {
            if news != Record::default() {
                state.sync.apply(&mut state.limiter, news, now);
                self.turn_away_outlasted(&mut state.limiter, now);
                self.disarm(state);
            }
            let Some(election) = &mut state.election else { return };
            shares.into_iter().for_each(|shares| election.shares = shares);
            term.into_iter().for_each(|term| election.set_term(term, &mut state.limiter, members.me, now));
        });
    }

    pub(in crate::scheduler) fn yield_to_newer_format(self: &Arc<Self>) {
        self.with_election(|State { election, .. }, _, now| {
            if election.as_mut().is_some_and(|election| election.yield_to_newer_format(now)) {
                tracing::warn!(
                    host = self.key.as_str(),
                    "this host's entry in Redis is from a newer politeproxy, so this instance keeps to its share; upgrade it"
                );
            }
        });
    }

    pub(super) fn is_leader(&self) -> bool {
        self.sinks.fleet.is_some()
            && self.lock().election.as_ref().is_some_and(|election| election.is_leader(self.clock.now()))
    }

    /// Brings the seat up to date with the member list, changes it, and then does whatever has become due.
    fn with_election<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, &Members, Seconds) -> T) -> Option<T> {
        let members = self.sinks.fleet.as_ref()?.members();
        let (state, now) = (&mut *self.lock(), self.clock.now());
        state.election.as_mut()?.prepare(&mut state.limiter, &members, now);
        let result = change(state, &members, now);
        self.dispatch(state, now);
        Some(result)
    }
}
