//! One fetch that identical requests wait for.

use super::keys::CacheKey;
use crate::util::single_flight::RunGuard;

pub type SharedFetch = RunGuard<CacheKey, Waiters>;

/// What the requests that waited for a shared fetch do if it leaves them nothing in the store.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiters {
    /// The fetch was abandoned, so one of them fetches for the rest.
    TakeOver,
    FetchAlone,
}

pub fn release_waiters(shared: Option<SharedFetch>) {
    if let Some(shared) = shared {
        shared.finish(Waiters::FetchAlone);
    }
}
