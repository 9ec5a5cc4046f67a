//! The hub's socket and lock, in a folder that only its owner can enter.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

use crate::util::file_lock::{FileLock, Place};
use crate::util::files;

/// These are the same in every protocol, so that all the daemons of a state directory meet.
const SOCKET: &str = "1.sock";
const LOCK: &str = "1.lock";
/// A socket's address has room for about this many bytes.
const MAX_PATH_BYTES: usize = 100;

/// The way to whichever daemon was the hub when it was opened.
pub struct HubSocket {
    path: PathBuf,
    lock: FileLock,
    /// Set once this daemon listens.
    bound: Option<Place>,
    _folder: File,
}

impl HubSocket {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let folder = state_dir.join("hub");
        files::create_private_folder(&folder)?;
        let lock = FileLock::open(&folder.join(LOCK))?;
        let mut path = folder.join(SOCKET);
        let folder = File::open(&folder)?;
        if cfg!(target_os = "linux") && path.as_os_str().len() > MAX_PATH_BYTES {
            path = format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into();
        }
        Ok(Self {
            path,
            lock,
            bound: None,
            _folder: folder,
        })
    }

    /// Makes this daemon the hub, until `self` is dropped. `None` if another is.
    pub fn listen(&mut self) -> io::Result<Option<UnixListener>> {
        if !self.lock.try_take()? || !self.lock.is_in_place() {
            return Ok(None);
        }
        _ = fs::remove_file(&self.path);
        let listener = UnixListener::bind(&self.path)?;
        self.bound = Some(Place::of(&self.path)?);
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

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.path).await
    }
}
