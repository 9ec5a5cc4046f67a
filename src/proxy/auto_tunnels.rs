//! Remembers, across restarts, the sites that were found to need a tunnel.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::TunnelCause;
use crate::net::origin::Origin;
use crate::state::record::unix_now;
use crate::util::files::{self, Readers};

const FILE: &str = "tunnels.json";
/// After this many seconds interception is tried again, in case the site has been renewed.
const LIFETIME: f64 = 24.0 * 3600.0;
const MAX_SITES: usize = 4096;

/// The cause and when it was found, by `host:port pool`. A pool's provider may be the cause, and a
/// tunnel must not leave by another way than the request did.
type Sites = BTreeMap<String, (TunnelCause, f64)>;

pub struct AutoTunnels {
    sites: Arc<Mutex<Sites>>,
    /// Locked while the file is written, so that the newest table is written last.
    file: Arc<Mutex<PathBuf>>,
}

impl AutoTunnels {
    /// A file that cannot be read costs one failed handshake for each site, so it is passed over.
    pub fn load(state_dir: &Path) -> Self {
        let file = state_dir.join(FILE);
        let saved = read(&file);
        let sites = saved
            .into_iter()
            .flatten()
            .filter(|(_, (_, since))| is_fresh(*since))
            .take(MAX_SITES)
            .collect();
        Self {
            sites: Arc::new(Mutex::new(sites)),
            file: Arc::new(Mutex::new(file)),
        }
    }

    pub fn cause(&self, origin: &Origin, pool: &str) -> Option<TunnelCause> {
        let sites = Some(self.sites.lock()).filter(|sites| !sites.is_empty())?;
        sites
            .get(&key(origin, pool))
            .filter(|(_, since)| is_fresh(*since))
            .map(|&(cause, _)| cause)
    }

    pub fn note(&self, origin: &Origin, pool: &str, cause: TunnelCause) {
        if self.cause(origin, pool).is_some() {
            return;
        }
        let mut sites = self.sites.lock();
        if sites.len() >= MAX_SITES
            && let Some(oldest) = sites
                .iter()
                .min_by(|a, b| a.1.1.total_cmp(&b.1.1))
                .map(|(key, _)| key.clone())
        {
            sites.remove(&oldest);
        }
        sites.insert(key(origin, pool), (cause, unix_now()));
        self.save();
    }

    pub fn clear(&self) {
        if !std::mem::take(&mut *self.sites.lock()).is_empty() {
            self.save();
        }
    }

    fn save(&self) {
        let sites = self.sites.clone();
        let file = self.file.clone();
        tokio::task::spawn_blocking(move || {
            let file = file.lock();
            if file.exists() && read(&file).is_none() {
                tracing::warn!(
                    "{} is not politeproxy's, and is left as it is; move it, or name another `state_dir`",
                    file.display()
                );
                return;
            }
            let text = serde_json::to_vec(&*sites.lock()).unwrap_or_default();
            if let Err(error) = files::write_atomically(&file, &text, Readers::Owner) {
                tracing::warn!(
                    "cannot write {}: {error}; a restart will find those sites anew",
                    file.display()
                );
            }
        });
    }
}

fn read(file: &Path) -> Option<Sites> {
    serde_json::from_slice(&files::read_bytes(file).ok()?).ok()
}

fn key(origin: &Origin, pool: &str) -> String {
    format!("{} {pool}", origin.authority())
}

fn is_fresh(since: f64) -> bool {
    (0.0..LIFETIME).contains(&(unix_now() - since))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::origin::Scheme;

    #[test]
    fn the_first_format_still_opens() {
        let folder = tempfile::tempdir().unwrap();
        let sample = include_str!("../../tests/data/tunnels-v1.json");
        std::fs::write(
            folder.path().join(FILE),
            sample.replace("1798500000.25", &unix_now().to_string()),
        )
        .unwrap();
        let tunnels = AutoTunnels::load(folder.path());
        let cause = |authority, pool| {
            tunnels.cause(&Origin::parse(Scheme::Https, authority).unwrap(), pool)
        };
        assert_eq!(cause("127.0.0.1:8443", "direct"), Some(TunnelCause::OldTls));
        assert_eq!(
            cause("reneg.example.test", "upstream"),
            Some(TunnelCause::Renegotiation)
        );
        assert_eq!(cause("reneg.example.test", "direct"), None);
    }
}
