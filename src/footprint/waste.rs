//! A kind of waste that a crawl has shown, and its cure.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waste {
    pub kind: WasteKind,
    /// What was seen and what would cure it. It holds no URL.
    pub text: String,
    /// The parameters that `text` names, each between backticks.
    #[serde(skip)]
    pub parameters: Vec<String>,
    /// A path that shows it, with its secrets masked.
    pub example: Option<String>,
    /// The `path` of a `deny` rule that would end it. Empty if no rule would.
    pub deny: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WasteKind {
    Calendar,
    Filters,
    RepeatingPaths,
    SameBody,
    NotFound,
    Uncompressed,
    Sitemap,
}

impl Waste {
    pub(super) fn new(kind: WasteKind, text: String) -> Self {
        Self {
            kind,
            text,
            parameters: Vec::new(),
            example: None,
            deny: Vec::new(),
        }
    }

    pub fn is_a_trap(&self) -> bool {
        !self.deny.is_empty()
    }

    /// As a settings file has it. The patterns hold no character that TOML would have escaped.
    pub fn rule(&self, host: &str) -> Option<String> {
        let patterns: Vec<String> = self.deny.iter().map(|one| format!("\"{one}\"")).collect();
        let patterns = patterns.join(", ");
        self.is_a_trap()
            .then(|| format!("[[hosts]]\nmatch = \"{host}\"\npath = [{patterns}]\ndeny = true\n"))
    }
}
