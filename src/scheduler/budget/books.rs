//! What is kept of each lane outside the pure core: its name, what has been saved and logged, and
//! who stopped it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::BudgetContext;
use crate::history::RequestId;
use crate::politeness::{HostState, LaneId, Seconds};
use crate::scheduler::effects::Causes;
use crate::scheduler::state_sync::StateSync;
use crate::scheduler::transition_log::TransitionLog;
use crate::settings::BudgetKey;
use crate::state::record::Record;

/// One for each lane, in the lanes' order.
#[derive(Default)]
pub struct Books(SmallVec<[LaneBook; 1]>);

pub struct LaneBook {
    pub lane: LaneId,
    /// Users, the store and the fleet know the lane by it.
    pub name: Arc<str>,
    pub sync: StateSync,
    pub log: TransitionLog,
    pub causes: Option<Box<Causes>>,
}

impl Books {
    /// Begins a book for each lane that has been opened since the last call, and applies what was
    /// saved of it.
    pub fn open_new<W>(
        &mut self,
        key: &BudgetKey,
        host: &mut HostState<W>,
        context: &BudgetContext,
        now: Seconds,
    ) {
        while let Some(lane) = host.lanes.id_at(self.0.len()) {
            let mut book = LaneBook {
                name: key.of_lane(&lane).into(),
                lane,
                sync: StateSync::default(),
                log: TransitionLog::default(),
                causes: None,
            };
            book.restore(&book.name.clone(), host, context, now);
            self.0.push(book);
        }
    }

    pub fn drop_closed<W>(&mut self, host: &HostState<W>) {
        self.0.retain(|book| host.lanes.get(&book.lane).is_some());
    }

    pub fn main(&self) -> &LaneBook {
        &self.0[0]
    }

    pub fn of(&mut self, lane: &LaneId) -> &mut LaneBook {
        self.0
            .iter_mut()
            .find(|book| book.lane == *lane)
            .expect("each open lane has a book")
    }

    pub fn named(&mut self, name: &str) -> Option<&mut LaneBook> {
        self.0.iter_mut().find(|book| *book.name == *name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &LaneBook> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut LaneBook> {
        self.0.iter_mut()
    }
}

impl LaneBook {
    /// Applies what was saved under `name`, except where the lane has learned something newer.
    pub fn restore<W>(
        &mut self,
        name: &str,
        host: &mut HostState<W>,
        context: &BudgetContext,
        now: Seconds,
    ) {
        let Some(saved) = context.sinks.store.get(name) else {
            return;
        };
        let record = Record {
            learned: saved
                .learned
                .filter(|_| host.lanes[&self.lane].learned().is_none()),
            block: saved.block.filter(|block| block.trips > 0),
            operator_pause: saved.operator_pause.filter(|pause| pause.trips > 0),
            ..saved
        };
        self.sync.apply(
            host,
            &self.lane,
            record,
            now,
            context.environment.unix_now(),
        );
    }

    /// The request whose response began the present pause or block.
    pub fn stopped_by<W>(&self, host: &HostState<W>, now: Seconds) -> Option<RequestId> {
        let causes = self.causes.as_ref()?;
        let paused_until = host.lanes[&self.lane]
            .pause(now)
            .map(|(_, seconds)| now + seconds);
        let blocked_until = host.block_of(&self.lane).map(|block| block.until);
        causes.of_stop(
            paused_until
                .into_iter()
                .chain(blocked_until)
                .reduce(f64::max)?,
        )
    }
}
