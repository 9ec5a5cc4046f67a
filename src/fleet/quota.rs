//! What an instance asks Redis about declared quotas, and what it hears.

use crate::state::ledger::{Account, Balance, Millis, Takes};

pub struct QuotaQuery {
    /// Names the state directory, so that what it tells Redis again is not counted twice.
    pub ledger: String,
    /// Whether to count a request, or only to read.
    pub takes: bool,
    /// With any requests of this ledger that Redis may have lost.
    pub accounts: Vec<(Account, Vec<Takes>)>,
}

pub struct QuotaReply {
    pub is_taken: bool,
    pub balances: Vec<Balance>,
    /// Until when the request counts in each account, by Redis's clock.
    pub untils: Vec<Millis>,
}
