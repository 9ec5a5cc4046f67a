//! A socket that is found by a file in a private folder: a named pipe that admits this user alone.
//! Anyone may make a pipe, so its name is random, and the file holds it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::windows::named_pipe::{
    ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions,
};
use winsafe::co::ERROR;

use super::{access, files};
use crate::system::Readers;

const BUSY_POLL: Duration = Duration::from_millis(5);

pub struct Address(PathBuf);

pub struct Listener {
    pipe: String,
    /// Each client takes one instance of the pipe.
    waiting: NamedPipeServer,
}

impl Address {
    pub fn new(folder: &Path, name: &str) -> io::Result<Self> {
        Ok(Self(folder.join(name)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn listen(&self) -> io::Result<Listener> {
        let id = format!("{:032x}", rand::random::<u128>());
        let pipe = pipe_name(&id);
        let mut waiting = ServerOptions::new()
            .first_pipe_instance(true)
            .write_dac(true)
            .create(&pipe)?;
        access::restrict(&mut waiting)?;
        files::create(&self.0, Readers::Owner)?.write_all(id.as_bytes())?;
        Ok(Listener { pipe, waiting })
    }

    /// The caller bounds the wait.
    pub async fn connect(&self) -> io::Result<NamedPipeClient> {
        let pipe = pipe_name(&std::fs::read_to_string(&self.0)?);
        loop {
            match ClientOptions::new().open(&pipe) {
                Err(error) if access::is(&error, ERROR::PIPE_BUSY) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(BUSY_POLL).await;
        }
    }
}

impl Listener {
    pub async fn accept(&mut self) -> io::Result<NamedPipeServer> {
        let outcome = self.waiting.connect().await;
        let next = ServerOptions::new().create(&self.pipe)?;
        let taken = std::mem::replace(&mut self.waiting, next);
        outcome.map(|()| taken)
    }
}

fn pipe_name(id: &str) -> String {
    format!(r"\\.\pipe\politeproxy-{id}")
}
