//! An exit, and the count of what passes through it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::net::TcpStream;
use tokio_util::io::{InspectReader, InspectWriter};

use super::ExitSlot;
use crate::net::stream::Stream;
use crate::settings::ExitAddress;

const PLACEHOLDER: &str = "{session}";

pub struct Exit {
    pub id: u64,
    pub address: ExitAddress,
    /// Its address without credentials, and a number where exits differ in those alone.
    pub label: String,
    pub traffic: Traffic,
    /// The pool's totals outlive its exits.
    pub pool_traffic: Arc<Traffic>,
}

#[derive(Default)]
pub struct Traffic {
    pub requests: AtomicU64,
    pub errors: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
}

impl Exit {
    pub fn count(&self, counter: fn(&Traffic) -> &AtomicU64, amount: usize) {
        counter(&self.traffic).fetch_add(amount as u64, Relaxed);
        counter(&self.pool_traffic).fetch_add(amount as u64, Relaxed);
    }

    pub fn carries_sessions(&self) -> bool {
        let pair = self.address.credentials.as_ref();
        pair.is_some_and(|pair| [&pair.user, &pair.password].iter().any(|half| half.expose().contains(PLACEHOLDER)))
    }

    /// The user name and password, for `session`.
    pub fn credentials(&self, session: &str) -> Option<[String; 2]> {
        let pair = self.address.credentials.as_ref()?;
        Some([&pair.user, &pair.password].map(|half| half.expose().replace(PLACEHOLDER, session)))
    }
}

/// The socket to an exit. Every byte counts, handshakes too, as it does on the provider's bill.
pub fn metered(stream: TcpStream, exit: &Arc<Exit>, exit_slot: Option<ExitSlot>) -> Stream {
    let (sender, receiver) = (exit.clone(), exit.clone());
    let stream = InspectWriter::new(stream, move |sent| sender.count(|traffic| &traffic.bytes_sent, sent.len()));
    Box::new(InspectReader::new(stream, move |received| {
        // A tunnel or a WebSocket takes up its exit for as long as it is open.
        let _held = &exit_slot;
        receiver.count(|traffic| &traffic.bytes_received, received.len());
    }))
}
