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
}

impl From<&KnownService> for ServiceReport {
    fn from(KnownService { name, limits, source, checked, .. }: &KnownService) -> Self {
        Self { name: name.clone(), limits: limits.clone(), source: source.clone(), checked: checked.clone() }
    }
}

impl fmt::Display for ServiceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, limits, source, checked } = self;
        write!(f, "{name} is a known service. It allows {limits}.\nSource: {source} (checked {checked})")
    }
}
