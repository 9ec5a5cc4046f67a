//! Running out of file descriptors. It is the proxy's own trouble, so no site or exit is blamed for
//! it.

use std::io;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::time::sleep;

use crate::error::{AttemptError, Failure, Reason, Retryability};
use crate::system::OUT_OF_DESCRIPTORS;

/// These tries last about as long as the retries of a refused connection.
const TRIES: u32 = 30;
const GAP: Duration = Duration::from_millis(100);

pub fn explains(error: &io::Error) -> bool {
    error
        .raw_os_error()
        .is_some_and(|code| OUT_OF_DESCRIPTORS.contains(&code))
}

/// Whether descriptors have run out. The system's resolver then reports that a name is unknown.
pub fn is_exhausted() -> bool {
    Socket::new(Domain::IPV4, Type::DGRAM, None).is_err_and(|error| explains(&error))
}

pub fn failure() -> Failure {
    let message = "The proxy has run out of file descriptors; open fewer connections, or raise its limit on open files.";
    Failure::new(Reason::Overloaded, message).retry_after(Duration::from_secs(1))
}

/// This error is retried briefly and costs no attempt, because nothing was sent.
pub fn error() -> AttemptError {
    AttemptError {
        retryability: Retryability::Refused,
        is_remembered: true,
        ..failure().into()
    }
}

pub fn error_or(failure: Failure, otherwise: impl FnOnce(Failure) -> AttemptError) -> AttemptError {
    if failure.reason == Reason::Overloaded {
        error()
    } else {
        otherwise(failure)
    }
}

/// Retries a step outside the attempt loop while descriptors are exhausted.
pub async fn wait_out<T, F: Future<Output = Result<T, Failure>>>(
    step: impl Fn() -> F,
) -> Result<T, Failure> {
    for _ in 1..TRIES {
        match step().await {
            Err(failure) if failure.reason == Reason::Overloaded => {}
            outcome => return outcome,
        }
        Box::pin(sleep(GAP)).await;
    }
    step().await
}
