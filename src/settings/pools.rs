//! `[[pools]]`: upstream proxies, and how they are used.

use std::path::PathBuf;
use std::time::Duration;

use config::ValueKind;
use http::{HeaderName, Uri};

use super::Secret;
use super::error::SettingsError;
use super::exit::{Dialect, FieldOrder};
use super::exit_list::{self, ExitList, ListedExit};
use super::layers::{SettingsSection, Spot};
use super::named_path::{NamedPath, read_path, read_paths};
use super::values::{self, Invalid, choice};
use crate::net::origin::{Origin, Scheme};
use crate::system;

#[derive(Clone, Debug, Default)]
pub struct PoolSettings {
    pub name: String,
    /// The exits that the settings list themselves, as opposed to those in the pool's file.
    pub fixed_exits: Vec<ListedExit>,
    pub file: Option<ExitFile>,
    pub selection: Selection,
    pub sticky: Sticky,
    pub max_concurrency: Option<u32>,
    pub exit_concurrency: Option<u32>,
    pub never_reuses: bool,
    pub extra_roots: Vec<NamedPath>,
    pub error_headers: Vec<HeaderName>,
    pub error_statuses: Vec<u16>,
    pub check: Option<Check>,
}

#[derive(Clone, Debug)]
pub struct ExitFile {
    pub path: PathBuf,
    dialect: Dialect,
    text: Secret,
    pub exits: Vec<ListedExit>,
    /// What was passed over, and why.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Selection {
    #[default]
    LeastLoaded,
    RoundRobin,
    Random,
}

/// Which requests stay on one exit, besides those of a named session.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Sticky {
    #[default]
    Session,
    User,
    Host,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub origin: Origin,
    pub path: Uri,
    pub interval: Duration,
}

impl PoolSettings {
    pub fn read(
        mut section: SettingsSection,
        earlier: &[Self],
        environment: &[(String, String)],
    ) -> Result<Self, SettingsError> {
        const ORDERS: &[(&str, FieldOrder)] = &[
            ("host:port:user:pass", FieldOrder::AddressFirst),
            ("user:pass:host:port", FieldOrder::AddressLast),
        ];
        let (name, spot) = section
            .locate("name", values::text)?
            .ok_or(section.required("name", "give the pool a name"))?;
        if name == DIRECT || earlier.iter().any(|pool| pool.name == name) {
            return Err(spot.error(format!("the name {name:?} is taken; choose another")));
        }
        if name.starts_with(INHERITED_PREFIX) {
            return Err(spot.error(format!(
                "a name cannot begin with {INHERITED_PREFIX}; choose another"
            )));
        }
        let dialect = Dialect {
            protocol: section.get("scheme", values::variant)?.unwrap_or_default(),
            order: section.get("format", |value| choice(value, ORDERS))?,
        };
        let mut fixed_exits = listed(section.locate("proxies", entries)?, dialect)?;
        if let Some((name, spot)) = section.locate("env", values::text)? {
            let name = system::variable_name(&name);
            let (_, text) =
                (environment.iter().find(|(key, _)| *key == name)).ok_or_else(|| {
                    spot.error(
                        "no environment variable has that name; set it to the pool's proxies",
                    )
                })?;
            fixed_exits.extend(listed(Some((words(text), spot)), dialect)?);
        }
        let file = read_path(&mut section, "file")?.map(|file| {
            ExitFile::load(file.path, dialect).map_err(|problem| file.spot.error(problem))
        });
        let interval = section
            .get("check_interval", values::timeout)?
            .unwrap_or(Duration::from_secs(60));
        let pool = Self {
            name,
            fixed_exits,
            file: file.transpose()?,
            selection: section
                .get("selection", values::variant)?
                .unwrap_or_default(),
            sticky: section.get("sticky", values::variant)?.unwrap_or_default(),
            max_concurrency: section.get("max_concurrency", values::count)?,
            exit_concurrency: section.get("exit_concurrency", values::count)?,
            never_reuses: section.get("reuse", values::boolean)? == Some(false),
            extra_roots: read_paths(&mut section, "extra_roots")?,
            error_headers: section
                .get("error_headers", values::header_names)?
                .unwrap_or_default(),
            error_statuses: section
                .get("error_statuses", |value| values::statuses(value, 400))?
                .unwrap_or_default(),
            check: section.get("check_url", url)?.map(|(origin, path)| Check {
                origin,
                path,
                interval,
            }),
        };
        let missing = section.missing(
            "proxies",
            "list upstream proxies there, or name a `file` or an `env` variable",
        );
        section.finish()?;
        if pool.fixed_exits.is_empty() && pool.file.is_none() {
            Err(missing)
        } else {
            Ok(pool)
        }
    }

    pub fn exits(&self) -> Vec<ListedExit> {
        let from_file = self.file.iter().flat_map(|file| &file.exits);
        exit_list::without_repeats(self.fixed_exits.iter().chain(from_file).cloned().collect())
    }
}

impl ExitFile {
    fn load(path: PathBuf, dialect: Dialect) -> Result<Self, String> {
        let text = exit_list::read_file(&path)?;
        let ExitList { exits, warnings } = exit_list::parse_file(&path, &text, dialect)?;
        Ok(Self {
            exits,
            warnings,
            path,
            dialect,
            text: Secret::new(text),
        })
    }

    pub fn read_again(&self) -> Result<Self, String> {
        let new = Self::load(self.path.clone(), self.dialect)?;
        // `host:80` is as valid as the `host:8080` that it was cut from.
        let last = new
            .text
            .expose()
            .rsplit('\n')
            .next()
            .unwrap_or_default()
            .trim();
        let old_lines = || self.text.expose().lines().map(str::trim);
        let is_suspect =
            self.text.expose().ends_with('\n') || old_lines().any(|old| old.starts_with(last));
        if !last.is_empty() && old_lines().all(|old| old != last) && is_suspect {
            let number = new.text.expose().lines().count();
            let path = self.path.display();
            return Err(format!(
                "{path}: line {number} looks cut short; if it is whole, end it with a line break"
            ));
        }
        Ok(new)
    }
}

pub fn listed(
    entries: Option<(Vec<String>, Spot)>,
    dialect: Dialect,
) -> Result<Vec<ListedExit>, SettingsError> {
    let Some((entries, spot)) = entries else {
        return Ok(Vec::new());
    };
    exit_list::parse_entries(&entries, dialect).map_err(|problem| spot.error(problem))
}

/// A list, or text with spaces between its entries.
pub fn entries(value: &ValueKind) -> Result<Vec<String>, Invalid> {
    let entry = |value: &ValueKind| match value {
        ValueKind::String(text) => Ok(text.clone()),
        _ => Err(Invalid::new(
            r#"expected text such as "http://user:password@host:port", with " weight=2" after it if need be"#,
        )),
    };
    match value {
        ValueKind::Array(items) => items.iter().map(|item| entry(&item.kind)).collect(),
        single => Ok(words(&entry(single).map_err(Invalid::or_list)?)),
    }
}

fn words(text: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match entries.last_mut().filter(|_| word.starts_with("weight=")) {
            Some(entry) => *entry += &format!(" {word}"),
            None => entries.push(word.into()),
        }
    }
    entries
}

fn url(value: &ValueKind) -> Result<(Origin, Uri), Invalid> {
    let read = |uri: Uri| {
        let origin = Origin::parse(
            Scheme::parse(uri.scheme_str()?).ok()?,
            uri.authority()?.as_str(),
        )
        .ok()?;
        let query = uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        Some((origin, format!("{}{query}", uri.path()).parse().ok()?))
    };
    // The message does not quote the URL, because its query may hold a key.
    (value.to_string().trim().parse().ok().and_then(read))
        .ok_or_else(|| Invalid::new("expected an http or https URL"))
}

/// The pool that stands for no pool.
pub const DIRECT: &str = "direct";

/// The names of the pools for inherited proxies begin so, and those of no others do.
pub const INHERITED_PREFIX: char = '$';
