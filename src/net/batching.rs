//! On one busy core, requests are worked on in batches. That keeps each kind of code in the
//! processor's caches, and spares wake-ups. With more cores it would only wake another, so none of
//! this applies there.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

/// Tokio looks for new work after this many polls at most. Its default of 61 would cut most batches
/// in two.
pub const POLLS_PER_BATCH: u32 = 509;

thread_local! {
    /// Set on the thread of a runtime that has no other.
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

/// Call on the thread of a runtime that has no other.
pub fn enable() {
    IS_ALONE.set(true);
}

/// Await this before a write. The ready requests are then all worked on, and then all written.
pub async fn yield_before_write() {
    let mut may_go = !IS_ALONE.get();
    poll_fn(|cx| {
        if std::mem::replace(&mut may_go, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
