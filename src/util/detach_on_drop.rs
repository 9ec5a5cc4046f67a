//! A future that is spawned when it is dropped, so that it can outlive the client that began it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// Runs in its owner's task, and moves to a task of its own only if it is dropped unfinished and
/// still wanted.
pub struct DetachOnDrop<F: Future<Output: Send> + Send + 'static, W: Fn() -> bool> {
    future: Option<Pin<Box<F>>>,
    is_wanted: W,
}

impl<F: Future<Output: Send> + Send, W: Fn() -> bool> DetachOnDrop<F, W> {
    pub fn when(future: F, is_wanted: W) -> Self {
        Self {
            future: Some(Box::pin(future)),
            is_wanted,
        }
    }
}

impl<F: Future<Output: Send> + Send, W: Fn() -> bool + Unpin> Future for DetachOnDrop<F, W> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Some(future) = &mut self.future else {
            return Poll::Pending;
        };
        let output = ready!(future.as_mut().poll(cx));
        self.future = None;
        Poll::Ready(output)
    }
}

impl<F: Future<Output: Send> + Send, W: Fn() -> bool> Drop for DetachOnDrop<F, W> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take().filter(|_| (self.is_wanted)())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(future);
        }
    }
}
