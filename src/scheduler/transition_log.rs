//! One log line for each change in a budget's state.

use super::effects::SAME_PAUSE;
use crate::history::RequestId;
use crate::politeness::routes::BudgetKind;
use crate::politeness::{CONSTRAINT_LINGER, Constraint, HostState, LaneId, Seconds};
use crate::settings::BudgetKey;

#[derive(Default)]
pub struct TransitionLog {
    /// The end of the pause that was last logged.
    pause_until: Option<Seconds>,
    trips: u32,
    /// Since when a constraint that is worth a line has held, and those that have had their one
    /// line.
    held_since: Option<Seconds>,
    logged: Vec<Constraint>,
}

impl TransitionLog {
    /// `stopped_by` is the request whose response began the pause or block, if there is one.
    pub fn record<W>(
        &mut self,
        key: &BudgetKey,
        kind: BudgetKind,
        state: &HostState<W>,
        id: &LaneId,
        stopped_by: Option<RequestId>,
        now: Seconds,
    ) {
        let lane = &state.lanes[id];
        let request = || stopped_by.map(tracing::field::display);
        let host = || key.split().0;
        let budget = || (kind != BudgetKind::Host || *id != LaneId::Main).then(|| key.of_lane(id));
        // No lane goes faster than its host.
        let main = &state.lanes.main;
        let rate = || rounded(lane.allowed().0.min(main.allowed().0));
        let concurrency = || lane.allowed().1.min(main.allowed().1);
        match lane.pause(now) {
            Some((_, seconds))
                if self
                    .pause_until
                    .is_some_and(|until| (now + seconds - until).abs() < SAME_PAUSE) => {}
            Some((cause, seconds)) => {
                self.pause_until = Some(now + seconds);
                tracing::info!(
                    host = host(),
                    budget = budget(),
                    cause = cause.as_str(),
                    seconds = rounded(seconds),
                    request = request(),
                    "host paused"
                );
            }
            None if self.pause_until.take().is_some() => {
                tracing::info!(
                    host = host(),
                    budget = budget(),
                    rate = rate(),
                    concurrency = concurrency(),
                    "host resumed"
                )
            }
            None => {}
        }
        let block = state.block_of(id);
        let told = std::mem::replace(&mut self.trips, block.map_or(0, |block| block.trips));
        match (block, told) {
            (Some(block), told) if block.trips != told => {
                tracing::warn!(
                    host = host(),
                    cooldown_seconds = rounded((block.until - now).max(0.0)),
                    request = request(),
                    "host blocked: it has challenged, banned or charged for the crawl, so nothing is sent until one probe after the cool-down"
                )
            }
            (None, 1..) => tracing::info!(host = host(), budget = budget(), "host unblocked"),
            _ => {}
        }
        // The ceilings of a learned budget are not the user's to raise.
        if !matches!(kind, BudgetKind::Host | BudgetKind::Server) || id.is_learned() {
            return;
        }
        let constraint = state.constraint(id, now);
        let message = match constraint {
            // A site that feels the crawl is no case for a higher ceiling.
            _ if constraint.is_a_ceiling() && lane.is_felt() => return,
            // No advice: it is too soon to know whether the crawl is in a trap.
            Constraint::MaxRate => "host is held at `max_rate`",
            Constraint::MaxConcurrency => "host is held at `max_concurrency`",
            Constraint::Share if lane.spare().is_some() => {
                "host is held to `max_share` of what it can spare, since the crawl slowed it"
            }
            Constraint::None | Constraint::Paused(_) => {
                self.held_since = None;
                return;
            }
            _ => return,
        };
        // By then it has held more than one request.
        if now - *self.held_since.get_or_insert(now) >= CONSTRAINT_LINGER
            && !self.logged.contains(&constraint)
        {
            self.logged.push(constraint);
            self.held_since = None;
            tracing::info!(
                host = host(),
                budget = budget(),
                rate = rate(),
                concurrency = concurrency(),
                "{message}"
            );
        }
    }
}

/// Four significant digits are plenty for a reader.
pub fn rounded(number: f64) -> f64 {
    let scale = 10f64.powf(3.0 - number.abs().log10().floor().min(3.0));
    if scale.is_finite() {
        (number * scale).round() / scale
    } else {
        number
    }
}
