//! `[access]`: who may use the proxy, and what it may reach.

use std::collections::HashMap;

use config::ValueKind;
use ipnet::IpNet;
use serde_json::json;

use super::Secret;
use super::error::SettingsError;
use super::layers::SettingsSection;
use super::values::{self, Invalid};

#[derive(Debug, Default)]
pub struct Access {
    pub users: HashMap<String, Secret>,
    pub allow_clients: Vec<IpNet>,
    pub allow_destinations: Vec<IpNet>,
    pub admin_token: Option<Secret>,
}

impl Access {
    pub fn read(mut section: SettingsSection) -> Result<Self, SettingsError> {
        let access = Self {
            users: section.get("users", users)?.unwrap_or_default(),
            allow_clients: section
                .get("allow_clients", values::networks)?
                .unwrap_or_default(),
            allow_destinations: section
                .get("allow_destinations", values::networks)?
                .unwrap_or_default(),
            admin_token: section.get("admin_token", token)?,
        };
        section.finish()?;
        Ok(access)
    }

    /// The login that `run` gives its scraper.
    pub fn first_user(&self) -> Option<(&String, &Secret)> {
        self.users.iter().min_by_key(|(name, _)| *name)
    }

    pub fn is_open_to_all(&self) -> bool {
        self.users.is_empty() && self.allow_clients.is_empty()
    }
}

fn users(value: &ValueKind) -> Result<HashMap<String, Secret>, Invalid> {
    let pairs: Option<Vec<(&str, &str)>> = match value {
        ValueKind::String(text) => text
            .split_whitespace()
            .map(|pair| pair.split_once(':'))
            .collect(),
        ValueKind::Table(table) => (table.iter())
            .map(|(name, password)| match &password.kind {
                ValueKind::String(password) => Some((name.as_str(), password.as_str())),
                _ => None,
            })
            .collect(),
        _ => None,
    };
    let is_usable = |(name, password): &(&str, &str)| {
        !name.is_empty() && !name.contains([':', '+']) && !password.is_empty()
    };
    let expected = "expected names with passwords in quotes, as in { crawler = \"secret\" }, or the text \"crawler:secret\"; \
                    a name cannot hold `:` or `+`, and a password cannot be empty";
    let shape = json!({
        "type": ["object", "string"],
        "additionalProperties": { "type": "string" },
    });
    let pairs = pairs
        .filter(|pairs| pairs.iter().all(is_usable))
        .ok_or_else(|| Invalid::new(expected).with_shape(shape))?;
    Ok(pairs
        .into_iter()
        .map(|(name, password)| (name.into(), Secret::new(password)))
        .collect())
}

fn token(value: &ValueKind) -> Result<Secret, Invalid> {
    let is_usable =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    match value {
        ValueKind::String(text) if is_usable(text.trim()) => Ok(Secret::new(text.trim())),
        _ => Err(Invalid::new(
            "expected ASCII text with no spaces, in quotes",
        )),
    }
}
