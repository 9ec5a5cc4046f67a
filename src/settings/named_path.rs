//! Settings that name files.

use std::path::PathBuf;

use super::error::SettingsError;
use super::layers::{SettingsSection, Source, Spot};
use super::values;

/// A path, and the setting that named it.
#[derive(Clone, Debug)]
pub struct NamedPath {
    pub path: PathBuf,
    pub spot: Spot,
}

pub fn read_path(
    section: &mut SettingsSection,
    key: &'static str,
) -> Result<Option<NamedPath>, SettingsError> {
    let Some((text, spot)) = section.locate(key, values::text)? else {
        return Ok(None);
    };
    check_path(&text, &spot)?;
    Ok(Some(NamedPath {
        path: spot.resolve(&text),
        spot,
    }))
}

pub fn read_paths(
    section: &mut SettingsSection,
    key: &'static str,
) -> Result<Vec<NamedPath>, SettingsError> {
    let Some((texts, spot)) = section.locate(key, values::texts)? else {
        return Ok(Vec::new());
    };
    texts.iter().try_for_each(|text| check_path(text, &spot))?;
    // A variable holds several paths as PATH does.
    let split = |text: &String| match spot.source {
        Source::Environment => std::env::split_paths(text).collect(),
        _ => vec![spot.resolve(text)],
    };
    Ok(texts
        .iter()
        .flat_map(split)
        .map(|path| NamedPath {
            path,
            spot: spot.clone(),
        })
        .collect())
}

/// Messages about a file quote its path. So what is plainly no path, and may hold a secret, is
/// refused unquoted.
pub fn check_path(text: &str, spot: &Spot) -> Result<(), SettingsError> {
    let looks_like = match text {
        _ if text.contains("-----BEGIN") || text.trim().contains('\n') => "a file's contents",
        _ if spot.resolve(text).exists() => return Ok(()),
        _ if text.contains("://") || text.contains('?') && text.contains('=') => "a URL",
        _ if text.contains('@') && text.contains(':')
            || text.matches(':').count() == 3 && !text.contains('/') =>
        {
            "a proxy"
        }
        _ => return Ok(()),
    };
    Err(spot.error(format!(
        "expected the path of a file, and this looks like {looks_like}; save it in a file, and name that"
    )))
}
