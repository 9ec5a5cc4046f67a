//! What a request is told when it gets no permit.

use super::clock::duration;
use crate::error::{Failure, Reason};
use crate::politeness::{Constraint, Limiter, PauseCause, QueuePosition, Seconds};

/// A longer pause is one with no end, and the client is asked to look again after `ENDLESS_RETRY`.
const LONGEST_TIMED: Seconds = 400.0 * 86_400.0;
const ENDLESS_RETRY: Seconds = 60.0;

/// For a host that is in a block's cool-down.
pub fn blocked<W>(name: &str, limiter: &Limiter<W>, now: Seconds) -> Option<Failure> {
    let block = limiter.block().filter(|block| now < block.until)?;
    let seconds = block.until.max(limiter.owed_pause().1) - now;
    let message = format!(
        "{name} has blocked this crawl, so nothing is sent for {:.0} s; mend the cause, and then run `politeproxy resume`.",
        seconds.ceil()
    );
    Some(Failure::new(Reason::Blocked, message).retry_after(duration(seconds)))
}

pub fn paused<W>(name: &str, limiter: &Limiter<W>, now: Seconds) -> Option<Failure> {
    let (message, seconds) = match limiter.pause(now)? {
        (PauseCause::Operator, seconds) if seconds > LONGEST_TIMED => {
            (format!("{name} is paused until `politeproxy resume` is run."), ENDLESS_RETRY)
        }
        (_, seconds) => (format!("{name} is paused for another {:.0} s; try again then.", seconds.ceil()), seconds),
    };
    Some(Failure::new(Reason::Paused, message).retry_after(duration(seconds)))
}

pub fn no_permit<W>(name: &str, limiter: &Limiter<W>, position: QueuePosition, now: Seconds) -> Failure {
    blocked(name, limiter, now).or_else(|| paused(name, limiter, now)).unwrap_or_else(|| {
        let cause = if limiter.constraint(now) == Constraint::CrawlDelay { ", at its robots.txt's Crawl-delay," } else { "" };
        let message = format!("The queue for {name}{cause} is longer than `max_wait` allows; try again later, or send fewer requests at once.");
        let wait = limiter.expected_wait(limiter.queue.ahead_of(position.as_newest()).max(limiter.is_following().into()), now);
        Failure::new(Reason::QueueTimeout, message).retry_after(duration(wait))
    })
}

pub fn queue_full<W>(name: &str, limiter: &Limiter<W>, now: Seconds) -> Failure {
    let message = format!("The queue for {name} is full; send fewer requests at once, or raise `max_queue`.");
    Failure::new(Reason::QueueFull, message).retry_after(duration(limiter.expected_wait(0, now)))
}
