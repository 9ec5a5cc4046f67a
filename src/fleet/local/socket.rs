//! The hub's socket and lock, in a folder that only its owner can enter.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// These are the same in every protocol, so that all the daemons of a state directory meet.
const SOCKET: &str = "1.sock";
const LOCK: &str = "1.lock";
/// A socket's address has room for about this many bytes.
const MAX_PATH_BYTES: usize = 100;

pub struct HubSocket {
    path: PathBuf,
    lock: File,
    _folder: File,
}

impl HubSocket {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let folder = state_dir.join("hub");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(folder.join(LOCK))?;
        let mut path = folder.join(SOCKET);
        let folder = File::open(&folder)?;
        if cfg!(target_os = "linux") && path.as_os_str().len() > MAX_PATH_BYTES {
            path = format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into();
        }
        Ok(Self {
            path,
            lock,
            _folder: folder,
        })
    }

    /// Makes this daemon the hub, for as long as `self` lives. `None` if another is.
    pub fn listen(&self) -> io::Result<Option<UnixListener>> {
        match self.lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            outcome => outcome?,
        }
        _ = fs::remove_file(&self.path);
        UnixListener::bind(&self.path)
            .map(Some)
            .inspect_err(|_| _ = self.lock.unlock())
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.path).await
    }
}
