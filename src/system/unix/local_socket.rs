//! A socket that is found by a file in a private folder: a Unix socket.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// A socket's address has room for about this many bytes.
const MAX_PATH_BYTES: usize = 100;

pub struct Address {
    path: PathBuf,
    _folder: File,
}

pub struct Listener(UnixListener);

impl Address {
    pub fn new(folder: &Path, name: &str) -> io::Result<Self> {
        let mut path = folder.join(name);
        let folder = File::open(folder)?;
        if cfg!(target_os = "linux") && path.as_os_str().len() > MAX_PATH_BYTES {
            path = format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into();
        }
        Ok(Self {
            path,
            _folder: folder,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the file, which must not exist.
    pub fn listen(&self) -> io::Result<Listener> {
        UnixListener::bind(&self.path).map(Listener)
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.path).await
    }
}

impl Listener {
    /// It can be cancelled without losing a connection.
    pub async fn accept(&mut self) -> io::Result<UnixStream> {
        let (stream, _) = self.0.accept().await?;
        Ok(stream)
    }
}
