//! Keeps the records in the state directory.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::state::record::{self, Record, Records, unix_now};
use crate::util::file_lock::FileLock;
use crate::util::files::{self, Readers};
use crate::util::secret::HashSecret;

const FILE: &str = "hosts.json";
const SET_ASIDE: &str = "hosts.json.damaged";
const VERSION: u32 = 1;
/// Well above the size of the most records and layouts that are kept.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// The least time between two writes. With the write itself, it must fit in a second.
const WRITE_GAP: Duration = Duration::from_millis(250);
const RETRY_GAP: Duration = Duration::from_secs(2);
/// A daemon that holds the lock for longer is taken to be suspended.
const LOCK_TIME: Duration = Duration::from_secs(1);

/// The records in memory, and the folder where they are saved. The default store has no folder, and
/// saves nothing.
#[derive(Default)]
pub struct StateStore {
    folder: Option<PathBuf>,
    pub secret: HashSecret,
    records: Mutex<Records>,
    changed: Notify,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    budgets: Records,
}

impl StateStore {
    /// Reads the saved records. An unreadable file is only a warning, because the proxy can work
    /// without it.
    pub fn open(folder: &Path) -> Self {
        // A directory that cannot be locked can still be read.
        let lock = FileLock::seize_folder(folder, LOCK_TIME);
        if lock.is_ok() {
            remove_leftovers(folder);
        }
        let mut records = read(folder).unwrap_or_else(|error| {
            tracing::warn!(
                "cannot read {}: {error}; starting without what it holds",
                folder.join(FILE).display()
            );
            Records::new()
        });
        record::prune(&mut records, unix_now());
        let secret = HashSecret::open(folder);
        Self {
            folder: Some(folder.into()),
            secret,
            records: Mutex::new(records),
            changed: Notify::new(),
        }
    }

    /// The records as they are saved, for a command that changes nothing. A file that cannot be
    /// read has none.
    pub fn peek(folder: &Path) -> Records {
        let saved = files::read_text(&folder.join(FILE))
            .ok()
            .and_then(|text| serde_json::from_str::<Saved>(&text).ok());
        let mut records = saved
            .filter(|saved| saved.version == VERSION)
            .map(|saved| saved.budgets)
            .unwrap_or_default();
        records.retain(|_, record| record.is_sound());
        record::prune(&mut records, unix_now());
        records
    }

    /// Merges in what other daemons have saved.
    pub async fn read_again(self: Arc<Self>) {
        let reading = tokio::task::spawn_blocking(move || {
            let saved = self.folder.as_deref().map(Self::peek).unwrap_or_default();
            record::merge(&mut self.records.lock(), saved);
        });
        _ = tokio::time::timeout(LOCK_TIME, reading).await;
    }

    pub fn get(&self, name: &str) -> Option<Record> {
        self.records.lock().get(name).cloned()
    }

    pub fn paused(&self) -> Vec<String> {
        let records = self.records.lock();
        records
            .iter()
            .filter(|(_, record)| record.held_until().is_some())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// The pauses and blocks, in force or lifted, the last sends, and the layouts that lead requests
    /// to a paused lane.
    pub fn stops(&self) -> Vec<(String, Record)> {
        let records = self.records.lock();
        let paused = records
            .iter()
            .filter(|(_, record)| record.held_until().is_some());
        let hosts: HashSet<&str> = paused
            .filter_map(|(name, _)| Some(name.split_once(' ')?.0))
            .collect();
        let stops = |(name, record): (&String, &Record)| {
            let layout = record
                .layout
                .as_ref()
                .filter(|_| hosts.contains(name.as_str()))
                .cloned();
            (
                name.clone(),
                Record {
                    learned: None,
                    layout,
                    ..*record
                },
            )
        };
        records
            .iter()
            .map(stops)
            .filter(|(_, record)| *record != Record::default())
            .collect()
    }

    /// Merges `record` in, and returns the parts of it that were kept.
    pub fn note(&self, name: &str, record: Record) -> Record {
        let kept = self.note_saved(name, record);
        self.changed.notify_one();
        kept
    }

    /// The same for a record that needs no write of its own.
    pub fn note_saved(&self, name: &str, record: Record) -> Record {
        let mut records = self.records.lock();
        let known = records.entry(name.into()).or_default();
        known.merge(record.clone());
        record.shared_with(known)
    }

    /// Writes each change soon after it is noted.
    pub async fn keep_saved(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            if !was_failing {
                self.changed.notified().await;
            }
            let result = self.clone().save().await;
            match &result {
                Err(error) if !was_failing => tracing::warn!(
                    "cannot save pauses and learned limits ({error}), so a restart would lose them; check that `state_dir` \
                     is writable and has room"
                ),
                Ok(()) if was_failing => {
                    tracing::info!("pauses and learned limits are being saved again")
                }
                _ => {}
            }
            was_failing = result.is_err();
            sleep(if was_failing { RETRY_GAP } else { WRITE_GAP }).await;
        }
    }

    pub async fn save(self: Arc<Self>) -> io::Result<()> {
        let writing = move || match self.write() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => self.write(),
            outcome => outcome,
        };
        tokio::task::spawn_blocking(writing).await?
    }

    /// Another daemon may share the file, so what is there is merged in, under a lock. The error is
    /// `Interrupted` if another has seized that, and may have written since.
    fn write(&self) -> io::Result<()> {
        record::prune(&mut self.records.lock(), unix_now());
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        let lock = FileLock::seize_folder(folder, LOCK_TIME)?;
        let on_disk = read(folder)?;
        let budgets = {
            let mut records = self.records.lock();
            record::merge(&mut records, on_disk);
            record::prune(&mut records, unix_now());
            records.clone()
        };
        let json = serde_json::to_vec(&Saved {
            version: VERSION,
            budgets,
        })?;
        let written = files::written_beside(&folder.join(FILE), &json, Readers::Owner)?;
        if !lock.is_in_place() {
            let cause = "writing took so long that another daemon went first";
            return Err(io::Error::new(io::ErrorKind::Interrupted, cause));
        }
        files::put_in_place(written, &folder.join(FILE))
    }
}

/// Call it with the folder locked.
fn remove_leftovers(folder: &Path) {
    files::remove_leftovers(folder);
    files::remove_leftovers(&folder.join("clients"));
}

fn read(folder: &Path) -> io::Result<Records> {
    let path = folder.join(FILE);
    let mut bytes = Vec::new();
    match std::fs::File::open(&path) {
        Ok(file) => file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Records::new()),
        Err(error) => return Err(error),
    };
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let text = files::decode(&bytes).unwrap_or_default();
    let problem = match (serde_json::from_str(&text), serde_json::from_str(&text)) {
        (
            Ok(Saved {
                version: VERSION,
                budgets,
            }),
            _,
        ) if budgets.values().all(Record::is_sound) => return Ok(budgets),
        (_, Ok(Versioned { version })) if version > VERSION => {
            return Err(io::Error::other(format!(
                "{FILE} has format {version}, from a newer politeproxy; upgrade this one, or give it another `state_dir`"
            )));
        }
        _ if is_another_programs(&text) => {
            return Err(io::Error::other(format!(
                "{FILE} is not politeproxy's; move it, or name another `state_dir`"
            )));
        }
        (Err(error), _) => format!("at line {}, column {}", error.line(), error.column()),
        (Ok(_), _) => "a value is out of range".into(),
    };
    std::fs::rename(&path, folder.join(SET_ASIDE))?;
    let path = path.display();
    tracing::warn!(
        "{path} is damaged ({problem}), and was set aside as {SET_ASIDE}; limits will be learned again"
    );
    Ok(Records::new())
}

/// Damage does not turn our file into other JSON.
fn is_another_programs(text: &str) -> bool {
    let first = serde_json::Deserializer::from_str(text)
        .into_iter::<serde_json::Value>()
        .next();
    matches!(first, Some(Ok(json)) if json.get("budgets").is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::politeness::PauseCause;
    use crate::state::record::SavedPause;

    fn paused() -> Record {
        Record {
            pause: Some(SavedPause {
                cause: PauseCause::Quota,
                at: 0.0,
                until: 4e9,
            }),
            ..Record::default()
        }
    }

    #[test]
    fn the_first_format_still_opens() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(
            folder.path().join(FILE),
            include_str!("../../tests/data/hosts-v1.json"),
        )
        .unwrap();
        let record = read(folder.path()).unwrap()["example.com"].clone();
        let limits = record.learned.unwrap().limits;
        assert_eq!(
            (record.pause.unwrap().cause, limits.rate, limits.concurrency),
            (PauseCause::RetryAfter, Some(4.5), Some(6))
        );
    }

    #[test]
    fn the_released_file_is_written_back_as_it_was() {
        let sample = include_str!("../../tests/data/released/state/hosts.json");
        let saved: Saved = serde_json::from_str(sample).unwrap();
        assert_eq!(saved.version, VERSION);
        assert_eq!(
            serde_json::to_value(saved).unwrap(),
            sample.parse::<serde_json::Value>().unwrap()
        );
    }

    #[test]
    fn daemons_that_write_at_once_keep_each_others_records() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for daemon in ["a", "b"] {
                let store = StateStore::open(folder.path());
                scope.spawn(move || {
                    for number in 0..20 {
                        store.note(&format!("{daemon}{number}.test"), paused());
                        while store
                            .write()
                            .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
                        {
                        }
                    }
                });
            }
        });
        assert_eq!(StateStore::open(folder.path()).paused().len(), 40);
    }

    #[test]
    fn what_killed_saves_left_is_removed_and_other_files_are_not() {
        let folder = tempfile::tempdir().unwrap();
        let files = [(".politeproxy-tmp-a", ""), (".tmpGhIjKl", "other")];
        for (name, text) in files.iter() {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        StateStore::open(folder.path());
        assert_eq!(
            files.map(|(name, _)| folder.path().join(name).exists()),
            [false, true]
        );
    }

    #[test]
    fn a_newer_format_is_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let newer = r#"{"version":2,"budgets":[]}"#;
        std::fs::write(folder.path().join(FILE), newer).unwrap();
        let store = StateStore::open(folder.path());
        store.note("a.test", paused());
        assert!(store.write().unwrap_err().to_string().contains("newer"));
        assert_eq!(
            std::fs::read_to_string(folder.path().join(FILE)).unwrap(),
            newer
        );
    }
}
