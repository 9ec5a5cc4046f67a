//! Why a message could not be read or written.

use crate::net::stream::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("it ended in mid-message")]
    Closed,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The body that was being sent broke off.
    #[error(transparent)]
    Body(BoxError),
}
