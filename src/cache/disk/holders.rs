//! Who holds the sessions that stored pages start. A session is given out again only once its holder has ended.
//!
//! Each holder is a locked file in the cache's folder, so that other daemons can tell whether it lives.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::time::Instant;

use crate::fetch::Client;
use crate::util::files;

/// A client whose process is not known has ended once it has been silent for this long.
const SILENCE: Duration = Duration::from_secs(300);
/// The sessions of further holders are held for as long as the daemon runs.
const MAX_HOLDERS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Daemon,
    Client(u64),
}

pub struct Holders {
    folder: PathBuf,
    /// Whether this is the private daemon of one `run`, which ends with its scraper.
    is_one_run: bool,
    live: Mutex<HashMap<Holder, (NamedTempFile, Instant)>>,
}

impl Holders {
    pub fn new(folder: &Path, is_one_run: bool) -> Self {
        Self { folder: folder.into(), is_one_run, live: Mutex::default() }
    }

    /// The name of the client's lock file. Blocks.
    pub fn name_of(&self, client: &Client) -> io::Result<String> {
        self.release_ended();
        let holder = if self.is_one_run { Holder::Daemon } else { Holder::Client(client.id) };
        let (holder, known) = {
            let live = self.live.lock();
            let holder = if live.len() < MAX_HOLDERS || live.contains_key(&holder) { holder } else { Holder::Daemon };
            (holder, live.get(&holder).map(|(file, _)| file.path().to_owned()))
        };
        let path = match known {
            Some(path) if path.exists() => path,
            gone => {
                let (file, mut live) = (files::temporary_file(&self.folder)?, self.live.lock());
                // Another request of this holder's may have made one meanwhile.
                live.retain(|_, (old, _)| Some(old.path()) != gone.as_deref());
                live.entry(holder).or_insert((file, Instant::now())).0.path().to_owned()
            }
        };
        Ok(path.file_name().unwrap_or_default().to_string_lossy().into())
    }

    pub fn note_request(&self, client: &Client) {
        if let Some((_, seen)) = self.live.lock().get_mut(&Holder::Client(client.id))
            && seen.elapsed() < SILENCE
        {
            *seen = Instant::now();
        }
    }

    /// Blocks.
    pub fn is_live(&self, name: &str) -> bool {
        match File::open(self.folder.join(name)) {
            Ok(file) => file.try_lock_shared().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.live.lock().is_empty()
    }

    /// Blocks.
    pub fn release_ended(&self) {
        let has_ended = |holder: &Holder, (_, seen): &mut (_, Instant)| match *holder {
            Holder::Daemon => false,
            Holder::Client(_) => seen.elapsed() >= SILENCE,
        };
        // The files are deleted once the table is free again.
        let ended: Vec<_> = self.live.lock().extract_if(has_ended).collect();
        drop(ended);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_elsewhere_holds_its_sessions_until_it_falls_silent() {
        let folder = tempfile::tempdir().unwrap();
        let (holders, others) = (Holders::new(folder.path(), false), Holders::new(folder.path(), true));
        let client = Client { id: 1, has_named_session: false, run: None, user: None };
        let name = holders.name_of(&client).unwrap();
        for (silence, is_live) in [(200, true), (200, true), (300, false)] {
            tokio::time::sleep(Duration::from_secs(silence)).await;
            holders.note_request(&client);
            holders.release_ended();
            assert_eq!((holders.is_live(&name), others.is_live(&name)), (is_live, is_live));
        }
    }
}
