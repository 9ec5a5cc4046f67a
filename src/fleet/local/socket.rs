//! The hub's socket and lock, in a folder that only its owner can enter.

use std::fs;
use std::io;
use std::path::Path;

use crate::net::stream::Stream;
use crate::system::local_socket::{Address, Listener};
use crate::util::file_lock::{FileLock, Place};
use crate::util::files;

/// These are the same in every protocol, so that all the daemons of a state directory meet.
const SOCKET: &str = "1.sock";
const LOCK: &str = "1.lock";

/// The way to whichever daemon was the hub when it was opened.
pub struct HubSocket {
    address: Address,
    lock: FileLock,
    /// Set once this daemon listens.
    bound: Option<Place>,
}

impl HubSocket {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let folder = state_dir.join("hub");
        files::create_private_folder(&folder)?;
        let lock = FileLock::open(&folder.join(LOCK))?;
        Ok(Self {
            address: Address::new(&folder, SOCKET)?,
            lock,
            bound: None,
        })
    }

    /// Makes this daemon the hub, until `self` is dropped. `None` if another is.
    pub fn listen(&mut self) -> io::Result<Option<Listener>> {
        if !self.lock.try_take()? || !self.lock.is_in_place() {
            return Ok(None);
        }
        _ = fs::remove_file(self.address.path());
        let listener = self.address.listen()?;
        self.bound = Some(Place::of(self.address.path())?);
        Ok(Some(listener))
    }

    /// Whether this daemon became the hub, and is no longer where others look for one.
    pub fn is_deposed(&self) -> bool {
        let is_kept = |bound: &Place| bound.is_unchanged() && self.lock.is_in_place();
        self.bound.as_ref().is_some_and(|bound| !is_kept(bound))
    }

    /// Lets another daemon become the hub.
    pub fn depose(&self) {
        _ = self.lock.break_open();
    }

    pub async fn connect(&self) -> io::Result<Stream> {
        Ok(Box::new(self.address.connect().await?))
    }
}
