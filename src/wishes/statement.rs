//! Reads one `Content-Signal` or `Content-Usage`, from robots.txt or a response. Pure.

use http::{HeaderMap, HeaderName};

use crate::error::{Failure, Reason};
use crate::net::url_path::{PathPattern, UrlPath, printable};

/// So much of a site's text is kept, to be shown.
const SHOWN_CHARS: usize = 200;
const MAX_HEADER_LINES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    Search,
    AiInput,
    AiTrain,
}

impl Purpose {
    /// Cloudflare's names, and then those of the IETF's draft where they differ.
    pub const NAMES: &[(&str, Self)] = &[
        ("search", Self::Search),
        ("ai-input", Self::AiInput),
        ("ai-train", Self::AiTrain),
        ("ai-use", Self::AiInput),
        ("train-ai", Self::AiTrain),
    ];
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Signal,
    Usage,
}

pub struct Statement {
    field: Field,
    path: Option<PathPattern>,
    refused: Vec<Purpose>,
    /// The whole line, safe to print.
    pub text: String,
}

impl Statement {
    /// Sites mix the two fields' words and cases, and a "no" is meant however it is spelled.
    pub fn parse(field: Field, value: &[u8]) -> Self {
        let path_end = value
            .iter()
            .position(u8::is_ascii_whitespace)
            .unwrap_or(value.len());
        let (path, list) = value.split_at(if value.starts_with(b"/") { path_end } else { 0 });
        let list = String::from_utf8_lossy(list).to_ascii_lowercase();
        let words: Vec<&str> = list
            .split([',', ';', '=', ' ', '\t'])
            .filter(|word| !word.is_empty())
            .collect();
        let is_refused = |name: &str| {
            words
                .windows(2)
                .any(|pair| pair[0] == name && matches!(pair[1], "n" | "no"))
        };
        let name = if field == Field::Signal {
            "Content-Signal"
        } else {
            "Content-Usage"
        };
        Self {
            field,
            path: (!path.is_empty()).then(|| PathPattern::new(path)),
            refused: Purpose::NAMES
                .iter()
                .filter(|(name, _)| is_refused(name))
                .map(|&(_, purpose)| purpose)
                .collect(),
            text: format!("{name}: {}", shown(value)),
        }
    }

    pub fn in_headers(headers: &HeaderMap) -> Vec<Self> {
        let mut statements = Vec::new();
        // One pass over the names is quicker than a look-up for each field.
        for (name, value) in headers {
            if let Some(field) = field_named(name).filter(|_| statements.len() < MAX_HEADER_LINES) {
                statements.push(Self::parse(field, value.as_bytes()));
            }
        }
        statements
    }

    /// The statement that says no to one of `purposes` for this path. In each field only the
    /// longest paths count.
    pub fn refusing<'a>(
        statements: &[&'a Self],
        purposes: &[Purpose],
        path: &str,
    ) -> Option<(&'a Self, Purpose)> {
        if purposes.is_empty() || statements.is_empty() {
            return None;
        }
        let in_field = |field: Field, path: &UrlPath| {
            let applies = |one: &&Self| {
                one.field == field && one.path.as_ref().is_none_or(|own| own.matches(path))
            };
            let matching: Vec<&Self> = statements.iter().copied().filter(applies).collect();
            let longest = matching.iter().map(|one| one.path_length()).max()?;
            let refusal = |one: &'a Self| {
                Some((
                    one,
                    *purposes
                        .iter()
                        .find(|purpose| one.refused.contains(purpose))?,
                ))
            };
            matching
                .into_iter()
                .filter(|one| one.path_length() == longest)
                .find_map(refusal)
        };
        let path = UrlPath::new(path);
        let mut readings = path.resolved().into_iter().chain([path]);
        readings.find_map(|path| {
            in_field(Field::Signal, &path).or_else(|| in_field(Field::Usage, &path))
        })
    }

    /// `place` is where the site made the statement.
    pub fn refusal(&self, purpose: Purpose, place: &str) -> Failure {
        let purpose = <&str>::from(purpose);
        let text = &self.text;
        let message = format!(
            "The {place} says no to the purpose {purpose} (\"{text}\"); if you have the site's leave, set purpose = [] for this host."
        );
        Failure::new(Reason::Purpose, message)
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.len() + self.path_length() + 32
    }

    /// No path means the same as `/`.
    fn path_length(&self) -> usize {
        self.path.as_ref().map_or(1, |path| path.as_bytes().len())
    }
}

fn field_named(name: &HeaderName) -> Option<Field> {
    match name.as_str() {
        "content-signal" => Some(Field::Signal),
        "content-usage" => Some(Field::Usage),
        _ => None,
    }
}

pub(super) fn shown(value: &[u8]) -> String {
    printable(
        &String::from_utf8_lossy(value)
            .replace('\t', " ")
            .chars()
            .take(SHOWN_CHARS)
            .collect::<String>(),
    )
}
