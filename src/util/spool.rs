//! A copy of a body, in memory while it is small and otherwise in a temporary file.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tempfile::NamedTempFile;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{disk_io, disk_space, files};

pub const MAX_IN_MEMORY: usize = 256 << 10;
/// A spool can start with more than that. Up to this much then stays in memory, as any robots.txt
/// does.
const MAX_FINISHED_IN_MEMORY: usize = 1 << 20;

/// Where spools keep their files, and how large they may be, each and together.
#[derive(Clone)]
pub struct SpoolSpace {
    folder: Arc<Path>,
    max_bytes: u64,
    kibibytes: Arc<Semaphore>,
}

pub struct Spool {
    space: SpoolSpace,
    file: Option<Arc<NamedTempFile>>,
    file_bytes: u64,
    /// What follows the file's bytes.
    tail: Vec<u8>,
    reserved: Option<OwnedSemaphorePermit>,
    /// Why it took no more.
    pub problem: Option<SpoolError>,
}

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("a bound was reached")]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl SpoolSpace {
    pub fn new(folder: &Path, max_bytes: u64, max_total_bytes: u64) -> Self {
        let kibibytes = Arc::new(Semaphore::new(max_total_bytes.div_ceil(1024) as usize));
        Self {
            folder: folder.into(),
            max_bytes,
            kibibytes,
        }
    }

    pub fn spool(&self, start: Vec<u8>) -> Spool {
        Spool {
            space: self.clone(),
            file: None,
            file_bytes: 0,
            tail: start,
            reserved: None,
            problem: None,
        }
    }
}

impl Spool {
    pub fn len(&self) -> u64 {
        self.file_bytes + self.tail.len() as u64
    }

    pub async fn push(&mut self, data: &[u8]) {
        if self.problem.is_none() && self.tail.len() >= MAX_IN_MEMORY {
            self.problem = self.spill().await.err();
        }
        if self.problem.is_none() {
            self.tail.extend_from_slice(data);
        }
    }

    async fn spill(&mut self) -> Result<(), SpoolError> {
        let room = self
            .space
            .kibibytes
            .clone()
            .try_acquire_many_owned((self.tail.len() / 1024) as u32);
        let mut room = room
            .ok()
            .filter(|_| self.len() <= self.space.max_bytes)
            .ok_or(SpoolError::TooLarge)?;
        if let Some(earlier) = self.reserved.take() {
            room.merge(earlier);
        }
        self.reserved = Some(room);
        let file = self.file.clone();
        let folder = self.space.folder.clone();
        let tail = std::mem::take(&mut self.tail);
        let count = tail.len() as u64;
        let writing = disk_io::run(count, move || {
            disk_space::check(&folder, count)?;
            let file = file.map_or_else(|| files::temporary_file(&folder).map(Arc::new), Ok)?;
            file.as_file().write_all(&tail).map(|()| file)
        });
        self.file = Some(writing.await?);
        self.file_bytes += count;
        Ok(())
    }

    /// Reading it blocks.
    pub fn reader(&self) -> io::Result<impl Read> {
        let start: Box<dyn Read> = match &self.file {
            Some(file) => Box::new(File::open(file.path())?.take(self.file_bytes)),
            None => Box::new(io::empty()),
        };
        Ok(start.chain(&self.tail[..]))
    }

    /// Blocks.
    pub fn finish(self) -> io::Result<Spooled> {
        let file = match self.file {
            Some(file) => file,
            None if self.tail.len() <= MAX_FINISHED_IN_MEMORY => {
                return Ok(Spooled::Memory(self.tail.into()));
            }
            None => files::temporary_file(&self.space.folder)?.into(),
        };
        disk_space::check(&self.space.folder, self.tail.len() as u64)?;
        file.as_file().write_all(&self.tail)?;
        Arc::into_inner(file)
            .map(Spooled::File)
            .ok_or(io::ErrorKind::TimedOut.into())
    }
}

pub enum Spooled {
    Memory(Bytes),
    File(NamedTempFile),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_gives_back_what_it_took_and_stops_at_its_bounds() {
        let folder = tempfile::tempdir().unwrap();
        let space = SpoolSpace::new(folder.path(), 1 << 20, 1 << 20);
        let data: Vec<u8> = (0..900_000u32).map(|number| (number % 251) as u8).collect();
        let mut spools = [space.spool(Vec::new()), space.spool(Vec::new())];
        for spool in &mut spools {
            for piece in data.chunks(70_000) {
                spool.push(piece).await;
            }
        }
        let copies = spools.each_ref().map(|spool| {
            let mut copy = Vec::new();
            spool.reader().unwrap().read_to_end(&mut copy).unwrap();
            copy
        });
        assert!(copies[0] == data && copies[1].len() < data.len() && data.starts_with(&copies[1]));
        assert!(matches!(
            spools.map(|spool| spool.problem),
            [None, Some(SpoolError::TooLarge)]
        ));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
