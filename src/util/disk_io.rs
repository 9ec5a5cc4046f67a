//! Runs work that waits for the disk, so that a slow disk takes few threads and holds no request
//! for long.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

pub const PATIENCE: Duration = Duration::from_secs(5);
/// Work on a large body gets a second more for this many bytes.
const SLOWEST_BYTES_PER_SECOND: u64 = 5 << 20;
const MAX_THREADS: usize = 8;

/// Only its blocking pool is used. The daemon's own must stay free for saving state.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder
        .max_blocking_threads(MAX_THREADS)
        .thread_name("disk")
        .build()
        .expect("it has no driver that could fail")
});

/// The error is `TimedOut` if `work` takes too long for its `bytes`. It then still runs to its end,
/// if it has begun.
pub async fn run<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    bytes: u64,
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    run_within(
        PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND),
        work,
    )
    .await
}

pub async fn run_within<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    let mut working = POOL.spawn_blocking(work);
    let outcome = tokio::time::timeout(limit, &mut working)
        .await
        .inspect_err(|_| working.abort());
    outcome.map_err(io::Error::from)?.map_err(io::Error::from)?
}
