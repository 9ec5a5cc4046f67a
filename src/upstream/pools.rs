//! Pools of upstream proxies, and the choice of an exit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;

use crate::settings::{ExitAddress, PoolSettings};

pub struct Pool {
    exits: Vec<Arc<ExitAddress>>,
    turn: AtomicUsize,
}

impl Pool {
    pub fn new(settings: &PoolSettings) -> Self {
        Self { exits: settings.exits.iter().cloned().map(Arc::new).collect(), turn: AtomicUsize::new(0) }
    }

    pub fn choose(&self) -> Arc<ExitAddress> {
        self.exits[self.turn.fetch_add(1, Ordering::Relaxed) % self.exits.len()].clone()
    }
}

pub fn authorization(exit: &ExitAddress) -> Option<HeaderValue> {
    let encoded = BASE64_STANDARD.encode(exit.credentials.as_ref()?.expose());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}
