//! Flags, environment and file as layers of raw values, read key by key so that every error knows
//! its source.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use config::{Environment, File, FileFormat, Map, Source as _, Value, ValueKind};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::assignment::Assignment;
use super::error::SettingsError;
use super::outline::Outline;
use super::sources::{ENV_PREFIX, Sources};
use super::values::{self, Invalid, Parse};
use crate::util::files;

type Table = Map<String, Value>;

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// A keyword of `politeproxy.start()`, in Python.
    Keyword,
    Flag,
    /// `--set`
    Assignment,
    /// `--max-rate`, with a host.
    HostRate,
    Environment,
    File(PathBuf),
}

/// A key, and where it was written.
#[derive(Clone, Debug)]
pub struct Spot {
    key: String,
    pub source: Source,
}

impl Spot {
    pub fn error(&self, problem: impl fmt::Display) -> SettingsError {
        SettingsError(format!("{self}: {problem}"))
    }

    /// A path in a file is relative to that file.
    pub fn resolve(&self, path: &str) -> PathBuf {
        match (
            Path::new(path).strip_prefix("~").ok().zip(dirs::home_dir()),
            &self.source,
        ) {
            (Some((rest, home)), _) => home.join(rest),
            (None, Source::File(file)) => file.with_file_name("").join(path),
            (None, _) => path.into(),
        }
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.source {
            Source::Keyword => write!(f, "the keyword `{}`", key.trim_start_matches("defaults.")),
            Source::Flag => {
                write!(
                    f,
                    "`{key}` from the flag --{}",
                    key.trim_start_matches("defaults.").replace(['.', '_'], "-")
                )
            }
            Source::Assignment => write!(f, "`{key}` from the flag --set"),
            Source::HostRate => write!(f, "`{key}` from the flag --max-rate"),
            Source::Environment => {
                let variable = key.replace('.', "__").to_uppercase();
                write!(
                    f,
                    "`{key}` from the environment variable {ENV_PREFIX}_{variable}"
                )
            }
            Source::File(path) => write!(f, "`{key}` in {}", path.display()),
        }
    }
}

/// One table of the settings, as each source gives it. The first layer that has a key wins.
pub struct SettingsSection {
    prefix: String,
    layers: Vec<(Source, Table)>,
    known: Vec<&'static str>,
    /// Keys that belong under `[defaults]`, and that users write here by mistake. Only the root has
    /// any.
    policy_keys: &'static [&'static str],
    /// Set only while the schema is made.
    outline: Option<Outline>,
}

impl SettingsSection {
    pub fn root(
        Sources {
            flags,
            assignments,
            keywords,
            ..
        }: &Sources,
        environment: Map<String, String>,
        file: Option<&Path>,
        policy_keys: &'static [&'static str],
    ) -> Result<Self, SettingsError> {
        let variables = Environment::with_prefix(ENV_PREFIX)
            .prefix_separator("_")
            .separator("__")
            .ignore_empty(true);
        let variables = variables
            .source(Some(environment))
            .collect()
            .map_err(|error| SettingsError(error.to_string()))?;
        let flags = flags
            .iter()
            .map(|(key, value)| (key.to_string(), Value::from(value.as_str())));
        let assignments = assignments
            .iter()
            .map(|Assignment { key, value }| (key.clone(), value.clone()));
        let mut layers = vec![
            (Source::Flag, nest(flags)),
            (Source::Assignment, nest(assignments)),
            (Source::Keyword, nest(keywords.clone())),
            (Source::Environment, nest(variables)),
        ];
        if let Some(path) = file {
            layers.push((Source::File(path.into()), read_file(path)?));
        }
        Ok(Self {
            prefix: String::new(),
            layers,
            known: Vec::new(),
            policy_keys,
            outline: None,
        })
    }

    /// For a file that is built in.
    pub fn of_text(name: &str, text: &str) -> Result<Self, SettingsError> {
        let table = File::from_str(text, FileFormat::Toml)
            .collect()
            .map_err(|error| SettingsError(error.to_string()))?;
        Ok(Self::of_table(Source::File(name.into()), table))
    }

    /// The host rules of `--max-rate`. The first that matches wins, so the narrowest comes first,
    /// and of two alike the later.
    pub fn of_host_rates(rates: &[(String, String)]) -> Vec<Self> {
        let mut rates: Vec<_> = rates.iter().rev().collect();
        rates.sort_by_key(|(hosts, _)| (hosts.starts_with('*'), Reverse(hosts.len())));
        let rule = |(hosts, rate): &(String, String)| {
            let keys = [("match", hosts), ("max_rate", rate)];
            let table = nest(keys.map(|(key, text)| (key.into(), text.as_str().into())));
            Self::of_table(Source::HostRate, table)
        };
        rates.into_iter().map(rule).collect()
    }

    fn of_table(source: Source, table: Table) -> Self {
        Self {
            prefix: String::new(),
            layers: vec![(source, table)],
            known: Vec::new(),
            policy_keys: &[],
            outline: None,
        }
    }

    /// Has all that is asked of it, and of its tables, noted in `outline`.
    pub fn outlined(self, outline: Option<Outline>) -> Self {
        Self { outline, ..self }
    }

    pub fn require<T>(&mut self, key: &'static str, parse: Parse<T>) -> Result<T, SettingsError> {
        self.get(key, parse)?
            .ok_or_else(|| self.missing(key, "add it"))
    }

    pub fn get<T>(
        &mut self,
        key: &'static str,
        parse: Parse<T>,
    ) -> Result<Option<T>, SettingsError> {
        Ok(self.locate(key, parse)?.map(|(value, _)| value))
    }

    /// Also says where the value came from.
    pub fn locate<T>(
        &mut self,
        key: &'static str,
        parse: Parse<T>,
    ) -> Result<Option<(T, Spot)>, SettingsError> {
        if let Some(outline) = &self.outline {
            outline.note_value(key, parse);
        }
        let Some((value, spot)) = self.take(key).into_iter().next() else {
            return Ok(None);
        };
        Ok(Some((
            parse(&value.kind).map_err(|Invalid { problem, .. }| spot.error(problem))?,
            spot,
        )))
    }

    /// `[key]`
    pub fn section(&mut self, key: &'static str) -> Result<Self, SettingsError> {
        let layers = self
            .take(key)
            .into_iter()
            .map(|(value, spot)| match value.kind {
                ValueKind::Table(table) => Ok((spot.source, table)),
                _ => Err(spot.error(format!(
                    "expected a table; write [{key}] above its keys, in single brackets"
                ))),
            });
        let child = self.child(key, layers.collect::<Result<_, _>>()?);
        let outline = self.outline.as_ref().map(|own| own.note_table(key));
        Ok(child.outlined(outline))
    }

    /// `[[key]]`
    pub fn sections(&mut self, key: &'static str) -> Result<Vec<Self>, SettingsError> {
        let outline = self.outline.as_ref().map(|own| own.note_tables(key));
        let Some((value, spot)) = self.take(key).into_iter().next() else {
            return Ok(Vec::new());
        };
        let wrong = || {
            spot.error(format!(
                "expected a list of tables; write [[{key}]] above each, in a settings file"
            ))
        };
        let ValueKind::Array(items) = value.kind else {
            return Err(wrong());
        };
        let section = |(item, number): (Value, usize)| match item.kind {
            ValueKind::Table(table) => Ok(self
                .child(
                    &format!("{key}[{number}]"),
                    vec![(spot.source.clone(), table)],
                )
                .outlined(outline.clone())),
            _ => Err(wrong()),
        };
        items.into_iter().zip(1..).map(section).collect()
    }

    /// The same as `missing`, for a key that no other can stand in for.
    pub fn required(&self, key: &'static str, advice: &str) -> SettingsError {
        if let Some(outline) = &self.outline {
            outline.note_required(key);
        }
        self.missing(key, advice)
    }

    pub fn missing(&self, key: &str, advice: &str) -> SettingsError {
        let source = self
            .layers
            .first()
            .map_or(Source::Flag, |(source, _)| source.clone());
        self.spot(key, &source)
            .error(format!("is missing; {advice}"))
    }

    /// Removes unread variables that may not be meant for us, and returns a warning for each.
    /// Likely misspellings stay, so that `finish` refuses them.
    pub fn drop_stray_variables(&mut self) -> Vec<String> {
        // Kubernetes and Docker links describe a service of our name in variables like ours.
        let is_injected = |key: &str| {
            key.starts_with("env_")
                || key
                    .split('_')
                    .any(|word| matches!(word, "port" | "service" | "name"))
        };
        let is_near_miss = |key: &str| {
            let mut known = self.known.iter().chain(self.policy_keys);
            known.any(|known| {
                key.starts_with(&format!("{known}_"))
                    || strsim::damerau_levenshtein(key, known) <= 1
            })
        };
        let mut warnings = Vec::new();
        for (_, variables) in self
            .layers
            .iter_mut()
            .filter(|(source, _)| *source == Source::Environment)
        {
            variables.retain(|key, _| !is_injected(key));
            let strays = variables.keys().filter(|key| !is_near_miss(key));
            warnings.extend(strays.map(|key| {
                format!(
                    "{ENV_PREFIX}_{} is not a setting, and is ignored",
                    key.to_uppercase()
                )
            }));
            variables.retain(|key, _| is_near_miss(key));
        }
        warnings
    }

    /// Refuses any key that nothing has read.
    pub fn finish(self) -> Result<(), SettingsError> {
        let unread = self
            .layers
            .iter()
            .find_map(|(source, table)| Some((table.keys().next()?, source)));
        unread.map_or(Ok(()), |(key, source)| Err(self.unknown(key, source)))
    }

    fn unknown(&self, key: &str, source: &Source) -> SettingsError {
        let close = self
            .known
            .iter()
            .min_by_key(|known| strsim::damerau_levenshtein(key, known));
        let hint = match close.filter(|known| strsim::damerau_levenshtein(key, known) <= 2) {
            Some(known) => format!(" (did you mean `{known}`?)"),
            None if self.policy_keys.contains(&key) => " (it belongs under [defaults])".into(),
            None => String::new(),
        };
        self.spot(key, source).error(format!(
            "unknown setting{hint}; allowed here: {}",
            self.known.join(", ")
        ))
    }

    fn take(&mut self, key: &'static str) -> Vec<(Value, Spot)> {
        self.known.push(key);
        let full_key = format!("{}{key}", self.prefix);
        let layers = self.layers.iter_mut();
        let found =
            layers.filter_map(|(source, table)| Some((table.shift_remove(key)?, source.clone())));
        found
            .map(|(value, source)| {
                (
                    value,
                    Spot {
                        key: full_key.clone(),
                        source,
                    },
                )
            })
            .collect()
    }

    fn spot(&self, key: &str, source: &Source) -> Spot {
        Spot {
            key: format!("{}{}", self.prefix, key.escape_debug()),
            source: source.clone(),
        }
    }

    fn child(&self, name: &str, layers: Vec<(Source, Table)>) -> Self {
        Self {
            prefix: format!("{}{name}.", self.prefix),
            layers,
            known: Vec::new(),
            policy_keys: &[],
            outline: None,
        }
    }
}

/// Turns `a.b = 1` into `a = { b = 1 }`.
fn nest(flat: impl IntoIterator<Item = (String, Value)>) -> Table {
    fn insert(table: &mut Table, key: &str, value: Value) {
        let Some((head, rest)) = key.split_once('.') else {
            table.insert(key.into(), value);
            return;
        };
        if let ValueKind::Table(inner) = &mut table
            .entry(head.into())
            .or_insert_with(|| Table::new().into())
            .kind
        {
            insert(inner, rest, value);
        }
    }
    let mut table = Table::new();
    for (key, value) in flat {
        insert(&mut table, &key, value);
    }
    table
}

fn read_file(path: &Path) -> Result<Table, SettingsError> {
    let name = path.display();
    let text = files::read_text(path)
        .map_err(|error| SettingsError(format!("cannot read the settings file {name}: {error}")))?;
    let line_at = |offset| {
        1 + text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count()
    };
    if let Some(span) = DeTable::parse(&text)
        .ok()
        .and_then(|root| root.get_ref().values().find_map(grouped_float))
    {
        let Invalid { problem, .. } = values::two_readings(&text[span.clone()]);
        return Err(SettingsError(format!(
            "line {} of {name}: {problem}",
            line_at(span.start)
        )));
    }
    File::from_str(&text, FileFormat::Toml)
        .collect()
        .map_err(|_| {
            // The parser's own report quotes the line, which may hold a password.
            let error = DeTable::parse(&text).err();
            let offset = error
                .as_ref()
                .and_then(|error| error.span())
                .map_or(0, |span| span.start);
            let number = line_at(offset);
            let problem = error
                .as_ref()
                .map_or("a number is out of range", |error| error.message());
            let line = text.lines().nth(number - 1).unwrap_or_default();
            let hint = if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
                "; retype its curly quotes or no-break spaces as plain ones"
            } else if line.contains('\\') {
                "; put text with backslashes in single quotes"
            } else if line.contains('=') {
                "; put text, durations and rates with units in quotes, as in max_wait = \"150s\""
            } else {
                ""
            };
            SettingsError(format!(
                "line {number} of {name} is not valid TOML: {problem}{hint}"
            ))
        })
}

/// To TOML a bare `10.000` is ten, but nobody who means ten writes those zeros.
fn grouped_float(value: &Spanned<DeValue<'_>>) -> Option<Range<usize>> {
    match value.get_ref() {
        DeValue::Float(number) => (values::is_grouped(number.as_str())
            && number.as_str().ends_with('0'))
        .then(|| value.span()),
        DeValue::Array(items) => items.iter().find_map(grouped_float),
        DeValue::Table(table) => table.values().find_map(grouped_float),
        _ => None,
    }
}
