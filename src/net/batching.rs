//! On one busy core, requests are worked on in batches. That keeps each kind of code in the processor's caches, and
//! spares wake-ups. With more cores it would only wake another, so none of this applies there.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

/// Tokio looks for new work after this many polls at most. Its default of 61 would cut most batches in two.
pub const POLLS_PER_BATCH: u32 = 509;
/// How long the thread lets work gather, as a network card delays its interrupts.
const GATHERING_TIME: Duration = Duration::from_micros(200);
/// Gathering must bring at least this many writes to be worth its delay, and is not needed after this many.
const SMALLEST_BATCH: u32 = 4;
const FULL_BATCH: u32 = 24;
/// After gathering in vain, the thread parks this many times before it tries again.
const PARKS_BETWEEN_TRIES: u32 = 256;

thread_local! {
    /// Set on the thread of a runtime that has no other.
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
    static WRITES: Cell<u32> = const { Cell::new(0) };
    static GATHERING: Cell<Gathering> = const { Cell::new(Gathering { has_gathered: false, parks_to_skip: 0 }) };
}

/// Await this before a write. The ready requests are then all worked on, and then all written.
pub async fn yield_before_write() {
    let mut may_go = !IS_ALONE.get();
    WRITES.set(WRITES.get().saturating_add(1));
    poll_fn(|cx| {
        if std::mem::replace(&mut may_go, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// For a runtime of one thread, when it has run out of work.
pub fn before_park() {
    IS_ALONE.set(true);
    let next = GATHERING.get().after(WRITES.take());
    GATHERING.set(next);
    if next.has_gathered {
        std::thread::sleep(GATHERING_TIME);
    }
}

#[derive(Clone, Copy, Default)]
struct Gathering {
    has_gathered: bool,
    parks_to_skip: u32,
}

impl Gathering {
    fn after(self, writes: u32) -> Self {
        let was_in_vain = self.has_gathered && writes < SMALLEST_BATCH;
        let parks_to_skip = if was_in_vain { PARKS_BETWEEN_TRIES } else { self.parks_to_skip.saturating_sub(1) };
        Self { has_gathered: parks_to_skip == 0 && writes < FULL_BATCH, parks_to_skip }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_small_batches_are_delayed() {
        let delays = |writes| {
            let parks = std::iter::successors(Some(Gathering::default()), |last| Some(last.after(writes)));
            parks.skip(1).take(1000).filter(|park| park.has_gathered).count()
        };
        assert_eq!([1, 10, 60].map(delays), [4, 1000, 0]);
    }
}
