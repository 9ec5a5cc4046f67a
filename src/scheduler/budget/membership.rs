//! A budget's dealings with its fleet. All of it only queues messages, so no lock is held while Redis works.

use std::sync::Arc;

use super::dispatch::admit_all;
use super::{Budget, State};
use crate::fleet::Fleet;
use crate::fleet::protocol::{Appointment, Division, Id, Mail, Roster, Turn};
use crate::politeness::Seconds;
use crate::state::record::Record;

impl Budget {
    /// Says when to ask again.
    pub(super) fn admit_with_fleet(&self, fleet: &Fleet, state: &mut State, now: Seconds) -> Option<Seconds> {
        let (State { gate, seat, .. }, roster, name) = (&mut *state, fleet.roster(), self.key.as_str());
        let (seat, known) = (seat.as_mut()?, || self.outside.store.get(name).unwrap_or_default());
        seat.prepare(gate, &roster, now);
        let wake_at = loop {
            let own = admit_all(gate, now);
            match seat.attend(gate, &roster, now, &mut rand::rng(), |dispatch| fleet.dispatch(name, dispatch, known)) {
                Turn::Again => {}
                Turn::WakeAt(moment) => break own.into_iter().chain(moment).reduce(f64::min),
            }
        };
        // A steward's pauses and lessons have only now reached our gate.
        self.follow_changes(state, now);
        wake_at
    }

    /// Gives the answer, if the mail needs one.
    pub(in crate::scheduler) fn read_mail(self: &Arc<Self>, from: Id, mail: Mail) -> Option<Mail> {
        self.with_seat(|State { gate, seat, .. }, roster, now| {
            seat.as_mut()?.read((from, mail), gate, roster, now, &mut rand::rng())
        })?
    }

    pub(in crate::scheduler) fn read_entry(
        self: &Arc<Self>,
        news: Record,
        appointment: Option<Appointment>,
        division: Option<Division>,
    ) {
        self.with_seat(|state, roster, now| {
            if news != Record::default() {
                state.scribe.apply(&mut state.gate, news, now);
                self.turn_away_outlasted(&mut state.gate, now);
                self.disarm(state);
            }
            let Some(seat) = &mut state.seat else { return };
            division.into_iter().for_each(|division| seat.division = division);
            appointment.into_iter().for_each(|appointment| seat.appoint(appointment, &mut state.gate, roster.me, now));
        });
    }

    pub(in crate::scheduler) fn stand_aside(self: &Arc<Self>) {
        self.with_seat(|State { seat, .. }, _, now| {
            if seat.as_mut().is_some_and(|seat| seat.stand_aside(now)) {
                tracing::warn!(
                    host = self.key.as_str(),
                    "this host's entry in Redis is from a newer politeproxy, so this instance keeps to its share; upgrade it"
                );
            }
        });
    }

    pub(super) fn is_steward(&self) -> bool {
        self.outside.fleet.is_some() && self.lock().seat.as_ref().is_some_and(|seat| seat.is_steward(self.clock.now()))
    }

    /// Brings the seat up to date with the roster, changes it, and then does whatever has become due.
    fn with_seat<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, &Roster, Seconds) -> T) -> Option<T> {
        let roster = self.outside.fleet.as_ref()?.roster();
        let (state, now) = (&mut *self.lock(), self.clock.now());
        state.seat.as_mut()?.prepare(&mut state.gate, &roster, now);
        let result = change(state, &roster, now);
        self.dispatch(state, now);
        Some(result)
    }
}
