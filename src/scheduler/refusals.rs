//! What a request is told when it gets no turn.

use super::clock::duration;
use crate::error::{Failure, Reason};
use crate::politeness::{Cause, Constraint, Gate, Place, Seconds};

/// A longer pause is one with no end, and the client is asked to look again after `ENDLESS_RETRY`.
const LONGEST_TIMED: Seconds = 400.0 * 86_400.0;
const ENDLESS_RETRY: Seconds = 60.0;

/// For a host that is in a block's cool-down.
pub fn blocked<W>(name: &str, gate: &Gate<W>, now: Seconds) -> Option<Failure> {
    let seconds = gate
        .block()
        .map(|block| block.until.max(gate.owed_pause().1) - now)
        .filter(|_| gate.block().is_some_and(|block| now < block.until))?;
    let message = format!(
        "{name} has blocked this crawl, so nothing is sent for {:.0} s; mend the cause, and then run `politeproxy resume`.",
        seconds.ceil()
    );
    Some(Failure::new(Reason::Blocked, message).retry_after(duration(seconds)))
}

pub fn paused<W>(name: &str, gate: &Gate<W>, now: Seconds) -> Option<Failure> {
    let (message, seconds) = match gate.pause(now)? {
        (Cause::Operator, seconds) if seconds > LONGEST_TIMED => {
            (format!("{name} is paused until `politeproxy resume` is run."), ENDLESS_RETRY)
        }
        (_, seconds) => (format!("{name} is paused for another {:.0} s; try again then.", seconds.ceil()), seconds),
    };
    Some(Failure::new(Reason::Paused, message).retry_after(duration(seconds)))
}

pub fn come_back_later<W>(name: &str, gate: &Gate<W>, place: Place, now: Seconds) -> Failure {
    blocked(name, gate, now).or_else(|| paused(name, gate, now)).unwrap_or_else(|| {
        let cause = if gate.constraint(now) == Constraint::CrawlDelay { ", at its robots.txt's Crawl-delay," } else { "" };
        let message = format!("The queue for {name}{cause} is longer than `max_wait` allows; try again later, or send fewer requests at once.");
        let wait = gate.expected_wait(gate.queue.ahead_of(place.as_newest()).max(gate.is_following().into()), now);
        Failure::new(Reason::QueueTimeout, message).retry_after(duration(wait))
    })
}

pub fn queue_full<W>(name: &str, gate: &Gate<W>, now: Seconds) -> Failure {
    let message = format!("The queue for {name} is full; send fewer requests at once, or raise `max_queue`.");
    Failure::new(Reason::QueueFull, message).retry_after(duration(gate.expected_wait(0, now)))
}
