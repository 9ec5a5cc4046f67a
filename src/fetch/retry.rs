//! Decides whether a request is tried again, and after what delay. It is pure: the attempt loop acts on the decision.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::{AttemptError, Retryability};
use crate::politeness::RetryAdvice;
use crate::scheduler::duration;
use crate::signal::{Kind, Signal};

/// How long a refused connection is retried. A restart fits in this time, and a dead site is soon reported.
const REFUSED_RETRY_TIME: Duration = Duration::from_secs(3);

/// What a request carries from one attempt to the next.
#[derive(Clone, Copy)]
pub struct RetryState {
    /// The attempts so far, including the one that is being judged.
    pub attempts: u32,
    pub max_attempts: u32,
    /// False with `polite = false` or `observe`, which turn retries off.
    pub is_polite: bool,
    /// Whether the site may receive the request twice, given its method and its body.
    pub may_resend: bool,
    pub deadline: Instant,
    /// When the site first refused a connection for this request.
    pub first_refused: Option<Instant>,
    /// What the host's other answers say about the attempt that is being judged.
    pub advice: RetryAdvice,
}

pub enum AttemptOutcome<'a> {
    Response(&'a Signal),
    /// The body broke off on its way through an exit, before the client had seen any of it.
    BodyBrokeOff,
    /// An exit failed, and the pool has another to offer.
    ExitFailed {
        was_sent: bool,
    },
    /// No response came, and no other exit is to be tried.
    Error(&'a AttemptError),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryDecision {
    /// Give the client this attempt's response as it is.
    Deliver,
    /// Give the client the last refusal or error, and say when to come back.
    GiveUp,
    Retry(Delay),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    None,
    /// The site named a wait for this request alone.
    Exactly(Duration),
    /// The host is paused, and the request waits for that in the queue.
    HostPause,
    /// A backoff with no jitter, which could make it near zero. The site has asked for less.
    Backoff,
    /// A backoff that spends one of the host's retries. If none is left, the request gives up.
    BudgetedBackoff,
    /// A backoff of a second at most.
    ShortBackoff,
    /// Hold the 403 for a moment. Then retry if 403s look like a rate limit, and otherwise deliver it.
    UntilJudged,
}

pub fn decide(state: &RetryState, outcome: &AttemptOutcome<'_>, now: Instant) -> RetryDecision {
    use RetryDecision::{Deliver, GiveUp, Retry};

    let has_attempts = state.attempts < state.max_attempts;
    let may_retry = has_attempts && state.is_polite && now < state.deadline && state.advice != RetryAdvice::Futile;
    match *outcome {
        AttemptOutcome::Response(signal) => match (signal.kind, signal.wait) {
            (Kind::Forbidden, _) if state.advice == RetryAdvice::MayBeLimit && may_retry && state.may_resend => {
                Retry(Delay::UntilJudged)
            }
            (kind, _) if !(kind.is_worth_retrying() && state.may_resend && state.is_polite) => Deliver,
            _ if !may_retry => GiveUp,
            (Kind::Deferred, Some(wait)) => Retry(Delay::Exactly(duration(wait))),
            (_, Some(_)) => Retry(Delay::HostPause),
            (Kind::Throttled, None) => Retry(Delay::Backoff),
            (_, None) => Retry(Delay::BudgetedBackoff),
        },
        AttemptOutcome::BodyBrokeOff if may_retry && state.may_resend => Retry(Delay::None),
        AttemptOutcome::BodyBrokeOff => Deliver,
        // The proxy chose the exit, so it owes this retry even when time is up or retries are off.
        AttemptOutcome::ExitFailed { was_sent } if has_attempts && (state.may_resend || !was_sent) => {
            Retry(Delay::None)
        }
        AttemptOutcome::ExitFailed { .. } => GiveUp,
        AttemptOutcome::Error(error) => match error.retryability {
            _ if error.was_sent && !state.may_resend => GiveUp,
            // The proxy chose to reuse the connection, so it owes this retry too.
            Retryability::Stale if has_attempts => Retry(Delay::None),
            Retryability::Transient if may_retry => Retry(Delay::BudgetedBackoff),
            Retryability::Refused
                if may_retry && state.first_refused.is_none_or(|at| now - at < REFUSED_RETRY_TIME) =>
            {
                Retry(Delay::ShortBackoff)
            }
            _ => GiveUp,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::AttemptOutcome::{BodyBrokeOff, Error, ExitFailed, Response};
    use super::RetryDecision::{Deliver, GiveUp, Retry};
    use super::*;
    use crate::error::Reason;

    #[test]
    fn each_outcome_gets_its_decision_in_each_state() {
        let (now, seconds) = (Instant::now() + Duration::from_secs(60), Duration::from_secs);
        let deadline = now + seconds(1);
        let usual = RetryState {
            attempts: 1,
            max_attempts: 6,
            is_polite: true,
            may_resend: true,
            deadline,
            first_refused: None,
            advice: RetryAdvice::None,
        };
        let states = [
            ("usual", usual),
            ("no attempts left", RetryState { attempts: 6, ..usual }),
            ("out of time", RetryState { deadline: now, ..usual }),
            ("a POST", RetryState { may_resend: false, ..usual }),
            ("not polite", RetryState { is_polite: false, ..usual }),
        ];
        let (bare, waiting) = (Signal::bare, |kind| Signal { wait: Some(7.0), ..Signal::bare(kind) });
        let sent = |retryability| AttemptError::sent(Reason::BadResponse, retryability, "");
        let unsent = |retryability| AttemptError::unsent(Reason::Connect, retryability, "");
        let [at_once, pause, backoff, budgeted, short] =
            [Delay::None, Delay::HostPause, Delay::Backoff, Delay::BudgetedBackoff, Delay::ShortBackoff].map(Retry);
        let refusal = |retry| [retry, GiveUp, GiveUp, Deliver, Deliver];
        let table = [
            (Response(&bare(Kind::Served)), [Deliver; 5]),
            (Response(&waiting(Kind::Served)), [Deliver; 5]),
            (Response(&bare(Kind::Broken)), [Deliver; 5]),
            (Response(&bare(Kind::Forbidden)), [Deliver; 5]),
            (Response(&waiting(Kind::Blocked)), [Deliver; 5]),
            (Response(&waiting(Kind::Throttled)), refusal(pause)),
            (Response(&waiting(Kind::Failed)), refusal(pause)),
            (Response(&waiting(Kind::Deferred)), refusal(Retry(Delay::Exactly(seconds(7))))),
            (Response(&bare(Kind::Throttled)), refusal(backoff)),
            (Response(&bare(Kind::Unavailable)), refusal(budgeted)),
            (Response(&bare(Kind::Failed)), refusal(budgeted)),
            (BodyBrokeOff, [at_once, Deliver, Deliver, Deliver, Deliver]),
            (ExitFailed { was_sent: true }, [at_once, GiveUp, at_once, GiveUp, at_once]),
            (ExitFailed { was_sent: false }, [at_once, GiveUp, at_once, at_once, at_once]),
            (Error(&sent(Retryability::Stale)), [at_once, GiveUp, at_once, GiveUp, at_once]),
            (Error(&unsent(Retryability::Stale)), [at_once, GiveUp, at_once, at_once, at_once]),
            (Error(&sent(Retryability::Transient)), [budgeted, GiveUp, GiveUp, GiveUp, GiveUp]),
            (Error(&unsent(Retryability::Transient)), [budgeted, GiveUp, GiveUp, budgeted, GiveUp]),
            (Error(&unsent(Retryability::Refused)), [short, GiveUp, GiveUp, short, GiveUp]),
            (Error(&unsent(Retryability::Permanent)), [GiveUp; 5]),
        ];
        for (row, (outcome, decisions)) in table.iter().enumerate() {
            for ((name, state), expected) in states.iter().zip(decisions) {
                assert_eq!(decide(state, outcome, now), *expected, "row {row}, {name}");
            }
        }
        for (advice, outcome, decisions) in [
            (
                RetryAdvice::MayBeLimit,
                Response(&bare(Kind::Forbidden)),
                [Retry(Delay::UntilJudged), Deliver, Deliver, Deliver, Deliver],
            ),
            (RetryAdvice::Futile, Response(&bare(Kind::Failed)), refusal(GiveUp)),
            (RetryAdvice::Futile, Error(&sent(Retryability::Transient)), [GiveUp; 5]),
        ] {
            assert_eq!(states.map(|(_, state)| decide(&RetryState { advice, ..state }, &outcome, now)), decisions);
        }
        for (refused_for, expected) in [(2, short), (3, GiveUp)] {
            let state = RetryState { first_refused: Some(now - seconds(refused_for)), ..usual };
            assert_eq!(decide(&state, &Error(&unsent(Retryability::Refused)), now), expected);
        }
    }
}
