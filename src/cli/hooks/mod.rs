//! Small files that other runtimes load as they start, for the clients that no variable steers.
//!
//! Each reads [`FACTS_VARIABLE`], and does nothing unless the proxy variables still name that proxy.

use std::net::SocketAddr;
use std::path::Path;

use super::client_files;
use crate::net::stream::BoxError;
use crate::system::LIST_SEPARATOR;
use crate::util::files::{self, Readers};

const FACTS_VARIABLE: &str = "_POLITEPROXY_HOOKS";
const CHROMIUM_VARIABLE: &str = "CHROME_EXTRA_FLAGS";
const TRUSTED_KEYS: &str = "--ignore-certificate-errors-spki-list=";

macro_rules! hook_files {
    ($($name:literal),*) => {
        [$(($name, include_str!($name))),*]
    };
}

const FILES: [(&str, &str); 10] = hook_files![
    "python/sitecustomize.py",
    "python/_politeproxy_hooks/__init__.py",
    "python/_politeproxy_hooks/facts.py",
    "python/_politeproxy_hooks/roots.py",
    "python/_politeproxy_hooks/clients.py",
    "node.cjs",
    "php/politeproxy.ini",
    "php/prepend.php",
    "bin/aria2c",
    "bin/php"
];

/// What the hooks are told. It holds no credential.
#[derive(serde::Serialize)]
pub struct Facts {
    pub proxy: SocketAddr,
    pub bundle: String,
    /// The hash of the CA's key, by which Chromium trusts it.
    pub ca_key: String,
    pub max_wait: f64,
    pub watch_port: Option<u16>,
}

type Variables = Vec<(&'static str, String)>;

/// Each keeps what the user has in it.
pub fn variables(
    facts: &Facts,
    state_dir: &Path,
    environment: &[(String, String)],
) -> Result<Variables, BoxError> {
    let folder = unpack(state_dir)?;
    let own = |name| value_of(environment, name);
    let mut variables = vec![
        (FACTS_VARIABLE, serde_json::to_string(facts)?),
        ("_POLITEPROXY_PHP_HOOK", format!("{folder}/php/prepend.php")),
        (
            "PYTHONPATH",
            put_first(&format!("{folder}/python"), own("PYTHONPATH")),
        ),
        (
            "PHP_INI_SCAN_DIR",
            put_last(&format!("{folder}/php"), own("PHP_INI_SCAN_DIR")),
        ),
        ("NODE_OPTIONS", node_options(&folder, own("NODE_OPTIONS"))),
        (
            CHROMIUM_VARIABLE,
            chromium_flags(&facts.ca_key, own(CHROMIUM_VARIABLE)),
        ),
    ];
    // Or a program that looks for one of these would find one that is not there.
    let path = own("PATH");
    let stand_ins: Vec<_> = ["aria2c", "php"]
        .into_iter()
        .filter(|name| std::env::split_paths(path).any(|place| place.join(name).is_file()))
        .map(|name| format!("{folder}/{name}.bin"))
        .collect();
    if !stand_ins.is_empty() {
        variables.push(("PATH", put_first(&stand_ins.join(LIST_SEPARATOR), path)));
    }
    Ok(variables)
}

/// For a scraper that may have been given hooks by a run around this one.
pub fn turned_off(environment: &[(String, String)]) -> Option<(&'static str, String)> {
    let has_hooks = !value_of(environment, FACTS_VARIABLE).is_empty();
    has_hooks.then(|| (FACTS_VARIABLE, String::new()))
}

fn unpack(state_dir: &Path) -> Result<String, BoxError> {
    let all: String = FILES.iter().map(|(_, text)| *text).collect();
    let folder = state_dir.join(files::named_after(all.as_bytes(), "hooks"));
    let text = client_files::as_text(&folder)?;
    if text.contains(LIST_SEPARATOR) {
        let problem = format!(
            "the state directory's path has a `{LIST_SEPARATOR}`, which PYTHONPATH cannot hold; name another with --state-dir, or pass --set hooks=false"
        );
        return Err(problem.into());
    }
    for (name, contents) in FILES {
        // Each program has a folder to itself, since it goes on the path without the others.
        let (place, readers) = match name.strip_prefix("bin/") {
            Some(name) => (format!("{name}.bin/{name}"), Readers::EveryoneAsProgram),
            None => (name.into(), Readers::Everyone),
        };
        client_files::keep(&folder.join(place), contents.as_bytes(), readers)?;
    }
    Ok(text)
}

fn value_of<'a>(environment: &'a [(String, String)], name: &str) -> &'a str {
    let found = environment.iter().find(|(key, _)| key == name);
    found.map_or("", |(_, value)| value)
}

/// The entries of a list of folders, but for those of an earlier `env` or an outer run.
fn users_entries(list: &str) -> impl Iterator<Item = &str> {
    let is_ours = |entry: &str| {
        let folder = Path::new(entry).parent().unwrap_or(Path::new(""));
        folder.extension().is_some_and(|end| end == "hooks")
            && folder.parent().is_some_and(|up| up.ends_with("clients"))
    };
    list.split(LIST_SEPARATOR)
        .filter(move |entry| !is_ours(entry))
}

fn put_first(entry: &str, list: &str) -> String {
    // An empty entry would stand for the working directory.
    let others = users_entries(list).filter(|_| !list.is_empty());
    [entry]
        .into_iter()
        .chain(others)
        .collect::<Vec<_>>()
        .join(LIST_SEPARATOR)
}

/// To PHP an empty entry is its usual folder, which an empty list thus keeps.
fn put_last(entry: &str, list: &str) -> String {
    users_entries(list)
        .chain([entry])
        .collect::<Vec<_>>()
        .join(LIST_SEPARATOR)
}

fn node_options(folder: &str, own: &str) -> String {
    let path = format!("{folder}/node.cjs");
    let quoted = path.replace('\\', r"\\").replace('"', "\\\"");
    let option = format!("--require \"{quoted}\"");
    // Ours comes first, so that the user's own preloads find their clients routed.
    format!("{option} {}", own.replace(&option, "").trim())
        .trim_end()
        .into()
}

/// Chromium keeps only the last of a flag, so ours lists the user's keys too.
fn chromium_flags(ca_key: &str, own: &str) -> String {
    let (lists, mut flags): (Vec<_>, Vec<_>) = own
        .split_whitespace()
        .partition(|flag| flag.starts_with(TRUSTED_KEYS));
    let listed = lists
        .iter()
        .flat_map(|list| list[TRUSTED_KEYS.len()..].split(','));
    let keys: Vec<_> = listed
        .filter(|key| *key != ca_key)
        .chain([ca_key])
        .collect();
    let ours = format!("{TRUSTED_KEYS}{}", keys.join(","));
    flags.push(&ours);
    flags.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_values_are_kept_and_a_second_env_changes_nothing() {
        let state_dir = tempfile::tempdir().unwrap();
        let facts = Facts {
            proxy: ([127, 0, 0, 1], 1).into(),
            bundle: String::new(),
            ca_key: "ours=".into(),
            max_wait: 1.0,
            watch_port: None,
        };
        let apply = |environment: &[(String, String)]| -> Vec<(String, String)> {
            let set = variables(&facts, state_dir.path(), environment).unwrap();
            set.into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect()
        };
        let users = [
            ("PYTHONPATH", "/lib::/more".into()),
            ("PHP_INI_SCAN_DIR", "/etc/php".into()),
            ("NODE_OPTIONS", "--require \"/my hook.js\"".into()),
            (CHROMIUM_VARIABLE, format!("--mute-audio {TRUSTED_KEYS}a=")),
        ]
        .map(|(name, value): (&str, String)| (name.to_owned(), value));
        for given in [&users[..], &[]] {
            let once = apply(given);
            for (name, value) in given {
                assert!(value_of(&once, name).contains(value), "{name}");
            }
            assert_eq!(apply(&once), once);
        }
        let bare = apply(&[]);
        assert!(!value_of(&bare, "PYTHONPATH").contains(LIST_SEPARATOR));
        assert!(value_of(&bare, "PHP_INI_SCAN_DIR").starts_with(LIST_SEPARATOR));
    }
}
