//! The arguments of `--set` and `--max-rate`.

use config::{File, FileFormat, Source, Value};

use super::error::SettingsError;
use super::policy::KEYS;

/// `--set KEY=VALUE`
#[derive(Clone)]
pub struct Assignment {
    /// With its table, as in `defaults.max_rate`.
    pub key: String,
    pub value: Value,
}

impl Assignment {
    /// The error never quotes `text`, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, SettingsError> {
        let is_key = |key: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
            !key.is_empty() && key.chars().all(is_plain)
        };
        let (key, value) = text
            .split_once('=')
            .filter(|(key, value)| is_key(key.trim()) && !value.trim().is_empty())
            .ok_or_else(|| {
                SettingsError("--set needs a key and a value, as in --set max_wait=60s".into())
            })?;
        let key = key.trim().replace('-', "_");
        let is_of_defaults = KEYS.contains(&key.as_str()) || is_misspelt_default(&key);
        let table = if is_of_defaults { "defaults." } else { "" };
        Ok(Self {
            key: format!("{table}{key}"),
            value: read_value(value.trim()),
        })
    }
}

/// So that the error for it names the key that was meant. No key of the top level is this close to
/// one of these.
fn is_misspelt_default(key: &str) -> bool {
    KEYS.iter()
        .any(|known| strsim::damerau_levenshtein(key, known) == 1)
        && key != "pools"
}

/// A list or quoted text is read as in the file, and anything else as in a variable.
fn read_value(text: &str) -> Value {
    let as_in_the_file = || {
        let line = format!("value = {text}");
        let mut table = File::from_str(&line, FileFormat::Toml).collect().ok()?;
        table.shift_remove("value")
    };
    let is_toml = text.starts_with(['[', '"', '\'']);
    is_toml
        .then(as_in_the_file)
        .flatten()
        .unwrap_or_else(|| text.into())
}

/// `--max-rate [HOST=]RATE`
#[derive(Clone)]
pub struct MaxRate {
    pub hosts: Option<String>,
    pub rate: String,
}

impl From<&str> for MaxRate {
    fn from(text: &str) -> Self {
        let (hosts, rate) = match text.split_once('=') {
            Some((hosts, rate)) => (Some(hosts.trim().into()), rate),
            None => (None, text),
        };
        Self {
            hosts,
            rate: rate.into(),
        }
    }
}
