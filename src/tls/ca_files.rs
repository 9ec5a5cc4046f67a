//! Writes out what clients need in order to trust the CA. A file that another program wrote is
//! never replaced.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Roots;
use super::authority::{self, CERT_FILE};
use super::error::TlsError;
use crate::settings::TlsSettings;
use crate::util::files::{self, Readers};

const BUNDLE_FILE: &str = "ca-bundle.pem";
/// Shows whose a bundle is, even where the CA in it is the user's own.
const MARK: &str = "# Written by politeproxy, which replaces this file when it starts.\n";

/// Gives the path of the bundle that clients are to use.
pub fn publish(
    settings: &TlsSettings,
    state_dir: &Path,
    ca_pem: &str,
    roots: &Roots,
) -> Result<PathBuf, TlsError> {
    // The variables that name a bundle replace the system's roots, so the bundle carries those too.
    let bundle = format!("{ca_pem}{MARK}{}", roots.to_pem());
    // A stored bundle may lack the mark. With the user's own CA, it is then known by beginning with
    // that.
    let has_own_ca = |text: &str| {
        settings.own_ca.is_some() && text.len() > ca_pem.len() && text.starts_with(ca_pem)
    };
    let is_replaceable =
        |text: &str| is_our_bundle(text) || has_own_ca(text) && !text.contains("PRIVATE KEY");
    let mut path = state_dir.join(BUNDLE_FILE);
    if settings.is_private || !may_replace(&path, is_replaceable) {
        path = state_dir.join(files::named_after(bundle.as_bytes(), "pem"));
    }
    if let Err(problem) = write(&path, &bundle) {
        tracing::warn!("{problem}, or have clients fetch /ca.pem from the admin port");
    }
    if let Some(folder) = &settings.export_dir {
        export(&folder.path, ca_pem, &bundle, is_replaceable)
            .map_err(|problem| TlsError(folder.spot.error(problem).to_string()))?;
        if !settings.is_private {
            path = folder.path.join(BUNDLE_FILE);
        }
    }
    Ok(std::path::absolute(&path).unwrap_or(path))
}

fn export(
    folder: &Path,
    ca_pem: &str,
    bundle: &str,
    is_replaceable: impl Fn(&str) -> bool,
) -> Result<(), String> {
    let cert_path = folder.join(CERT_FILE);
    let bundle_path = folder.join(BUNDLE_FILE);
    let old_bundle = files::read_text(&bundle_path).unwrap_or_default();
    // A ca.pem beside its key is a CA itself, and no copy of one.
    let is_copy = !folder.join(authority::KEY_FILE).exists();
    let is_our_cert = |old: &str| {
        old == ca_pem
            || is_copy && (old_bundle.starts_with(&format!("{old}{MARK}")) || is_our_bundle(old))
    };
    let foreign = |path: &Path| {
        format!(
            "{} is not politeproxy's, and was left as it is; move it, or name another directory",
            path.display()
        )
    };
    if !may_replace(&cert_path, is_our_cert) {
        return Err(foreign(&cert_path));
    }
    if !may_replace(&bundle_path, is_replaceable) {
        return Err(foreign(&bundle_path));
    }
    files::remove_leftovers(folder);
    write(&cert_path, ca_pem)?;
    write(&bundle_path, bundle)
}

fn may_replace(path: &Path, is_ours: impl Fn(&str) -> bool) -> bool {
    match files::read_text(path) {
        Ok(old) => is_ours(&old),
        Err(error) => is_absent(&error) && !path.is_symlink(),
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn is_our_bundle(text: &str) -> bool {
    !text.contains("PRIVATE KEY")
        && (text.contains(MARK) || authority::begins_with_a_generated_ca(text))
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    if std::fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    files::write_atomically(path, text.as_bytes(), Readers::Everyone).map_err(|error| {
        format!(
            "cannot write {}: {error}; name a writable directory",
            path.display()
        )
    })
}
