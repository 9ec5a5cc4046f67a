//! Decides what each of a request's budgets is told of its response: which learns from a refusal, and which pause.

use crate::politeness::Seconds;
use crate::signal::{Kind, Reach, Signal};

/// A refusal with a longer wait is too dear to risk on a guess, so it slows the host as well as a part that is in doubt.
pub const COSTLY_WAIT: Seconds = 10.0;

/// Narrowest first, which is the order in which a request draws on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum BudgetKind {
    Path,
    /// A limit that a known service publishes. It only paces: refusals and waits go to the other budgets.
    Service,
    Quota,
    Part,
    /// Also one that a rule makes several hosts share.
    Host,
    Group,
}

impl BudgetKind {
    /// `name` is a budget's name within its host, if it has one, and otherwise its whole name.
    pub fn named(name: &str) -> Self {
        let kinds = [
            ("path:", Self::Path),
            ("service:", Self::Service),
            ("quota:", Self::Quota),
            ("part:", Self::Part),
            (super::groups::NAME_PREFIX, Self::Group),
        ];
        kinds.into_iter().find(|(prefix, _)| name.starts_with(prefix)).map_or(Self::Host, |(_, kind)| kind)
    }

    pub fn is_sub_budget(self) -> bool {
        matches!(self, Self::Path | Self::Service | Self::Quota | Self::Part)
    }

    /// Whether rules make it, and not the host's layout.
    pub fn is_from_a_rule(self) -> bool {
        matches!(self, Self::Path | Self::Service)
    }
}

/// The budgets that an attempt had besides its host's, and what is known of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attribution {
    pub has_path: bool,
    /// Whether the response's quota has a budget, and whether that is known to leave some of the host out.
    pub has_quota: bool,
    pub quota_is_narrower: bool,
    pub has_part: bool,
    pub part_is_convincing: bool,
    pub has_group: bool,
    pub reach: Option<Reach>,
}

impl Attribution {
    /// The narrowest budget that can explain a failure.
    pub fn learner(&self, signal: &Signal) -> BudgetKind {
        let is_refusal = matches!(signal.kind, Kind::Throttled | Kind::Unavailable);
        match signal.kind {
            // Only the host's circuit breaker can tell a lock-out from a block.
            Kind::Forbidden | Kind::Blocked => BudgetKind::Host,
            _ if self.reach == Some(Reach::Global) => self.wider(is_refusal),
            Kind::Throttled if self.is_quotas(signal) => BudgetKind::Quota,
            _ if self.has_path => BudgetKind::Path,
            _ if self.has_part => BudgetKind::Part,
            _ => self.wider(is_refusal),
        }
    }

    pub fn learns(&self, kind: BudgetKind, signal: &Signal) -> bool {
        let learner = self.learner(signal);
        let is_in_doubt =
            learner == BudgetKind::Part && !self.part_is_convincing && (self.has_group || is_costly(signal));
        kind == learner || is_in_doubt && kind == self.wider(signal.kind != Kind::Failed)
    }

    /// The response as a budget of this kind is to see it. A failure that is not its own shows as `Broken`, which
    /// teaches a limiter nothing.
    pub fn signal_for(&self, kind: BudgetKind, signal: &Signal) -> Signal {
        let learns = self.learns(kind, signal);
        let seen = if learns || signal.kind == Kind::Served { signal.kind } else { Kind::Broken };
        let keeps_quota = kind == if self.has_quota { BudgetKind::Quota } else { BudgetKind::Host };
        let pauses = match kind {
            _ if signal.kind == Kind::Deferred => false,
            _ if signal.is_reset && is_spent(signal) => keeps_quota,
            _ if self.is_quotas(signal) && (self.quota_is_narrower || self.reach == Some(Reach::Quota)) => keeps_quota,
            _ if learns && signal.kind != Kind::Served => true,
            BudgetKind::Path => true,
            // A service's budget carries the wait to its other hosts.
            BudgetKind::Host | BudgetKind::Service => !self.has_path || self.reach == Some(Reach::Global),
            BudgetKind::Quota | BudgetKind::Part | BudgetKind::Group => false,
        };
        let rest = if keeps_quota { signal.clone() } else { Signal::bare(seen) };
        Signal { kind: seen, wait: signal.wait.filter(|_| pauses), is_reset: signal.is_reset && pauses, ..rest }
    }

    fn is_quotas(&self, signal: &Signal) -> bool {
        self.has_quota && self.reach.map_or(is_spent(signal), |reach| reach == Reach::Quota)
    }

    fn wider(&self, is_refusal: bool) -> BudgetKind {
        if self.has_group && is_refusal { BudgetKind::Group } else { BudgetKind::Host }
    }
}

pub(super) fn is_costly(signal: &Signal) -> bool {
    signal.wait.is_some_and(|wait| wait > COSTLY_WAIT)
}

fn is_spent(signal: &Signal) -> bool {
    signal.quota.is_some_and(|quota| quota.remaining == 0)
}

#[cfg(test)]
mod tests {
    use super::BudgetKind::{Group, Host, Part, Path, Quota};
    use super::*;

    #[test]
    fn a_refusal_teaches_the_narrowest_budget_and_its_wait_pauses_the_host_unless_a_scope_is_named() {
        let refusal = |wait, remaining, is_reset| Signal {
            wait: Some(wait),
            is_reset,
            quota: Option::map(remaining, |remaining| crate::signal::Quota { remaining, reset: Some(wait) }),
            ..Signal::bare(Kind::Throttled)
        };
        let (plain, long) = (refusal(2.0, None, false), refusal(60.0, None, false));
        let (reset, spent, with_room) =
            (refusal(9.0, Some(0), true), refusal(9.0, Some(0), false), refusal(9.0, Some(5), false));
        let none = Attribution::default();
        let (path, part) = (Attribution { has_path: true, ..none }, Attribution { has_part: true, ..none });
        let (quota, group) = (Attribution { has_quota: true, ..none }, Attribution { has_group: true, ..none });
        let named = Attribution { quota_is_narrower: true, ..quota };
        let table: [(Attribution, &Signal, &[BudgetKind], &[BudgetKind]); 14] = [
            (none, &plain, &[Host], &[Host]),
            (none, &reset, &[Host], &[Host]),
            (path, &plain, &[Path], &[Path]),
            (Attribution { reach: Some(Reach::Global), ..path }, &plain, &[Host], &[Path, Host]),
            (part, &plain, &[Part], &[Part, Host]),
            (part, &long, &[Part, Host], &[Part, Host]),
            (Attribution { part_is_convincing: true, ..part }, &long, &[Part], &[Part, Host]),
            (group, &plain, &[Group], &[Host, Group]),
            (quota, &reset, &[Quota], &[Quota]),
            (quota, &spent, &[Quota], &[Quota, Host]),
            (named, &spent, &[Quota], &[Quota]),
            (named, &with_room, &[Host], &[Host]),
            (Attribution { reach: Some(Reach::Quota), ..quota }, &with_room, &[Quota], &[Quota]),
            (Attribution { reach: Some(Reach::Global), ..named }, &spent, &[Host], &[Host]),
        ];
        for (row, (has, signal, learners, paused)) in table.into_iter().enumerate() {
            let held = [
                (Path, has.has_path),
                (Quota, has.has_quota),
                (Part, has.has_part),
                (Host, true),
                (Group, has.has_group),
            ];
            let those = |test: fn(Signal) -> bool| -> Vec<BudgetKind> {
                held.into_iter()
                    .filter(|&(kind, is_held)| is_held && test(has.signal_for(kind, signal)))
                    .map(|(kind, _)| kind)
                    .collect()
            };
            assert_eq!(those(|seen| seen.kind == Kind::Throttled), learners, "row {row}");
            assert_eq!(those(|seen| seen.wait.is_some()), paused, "row {row}");
        }
    }
}
