//! A known service as the API and the commands show it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::settings::KnownService;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceReport {
    pub name: String,
    pub limits: String,
    pub source: String,
    pub checked: String,
    /// Whether one of its limits covers what has been asked for.
    pub applies: bool,
}

impl ServiceReport {
    pub fn of(
        KnownService {
            name,
            limits,
            source,
            checked,
            ..
        }: &KnownService,
        applies: bool,
    ) -> Self {
        Self {
            name: name.clone(),
            limits: limits.clone(),
            source: source.clone(),
            checked: checked.clone(),
            applies,
        }
    }
}

impl fmt::Display for ServiceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            limits,
            source,
            checked,
            ..
        } = self;
        write!(
            f,
            "{name} is a known service. It allows {limits}.\nSource: {source} (checked {checked})"
        )
    }
}
