//! `[[pools]]`: upstream proxies.

use config::ValueKind;
use percent_encoding::percent_decode_str;

use super::layers::Section;
use super::values::{self, Invalid};
use super::{DIRECT, Secret, SettingsError};
use crate::target::{Origin, Scheme};

#[derive(Debug)]
pub struct PoolSettings {
    pub name: String,
    pub exits: Vec<ExitAddress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExitAddress {
    pub origin: Origin,
    /// `user:password`. Both halves are secret.
    pub credentials: Option<Secret>,
}

impl PoolSettings {
    pub fn read(mut section: Section, earlier: &[Self]) -> Result<Self, SettingsError> {
        let (name, spot) =
            section.locate("name", values::text)?.ok_or_else(|| section.missing("name", "give the pool a name"))?;
        if name == DIRECT || earlier.iter().any(|pool| pool.name == name) {
            return Err(spot.error(format!("the name {name:?} is taken; choose another")));
        }
        let exits = section.get("proxies", exits)?;
        let missing = section.missing("proxies", "list at least one upstream proxy");
        section.finish()?;
        Ok(Self { name, exits: exits.ok_or(missing)? })
    }
}

pub fn exits(value: &ValueKind) -> Result<Vec<ExitAddress>, Invalid> {
    let lines = values::texts(value)?;
    let read = |(text, number)| {
        parse_exit(text)
            .ok_or_else(|| Invalid(format!("entry {number} is not of the form http://user:password@host:port")))
    };
    let lines = lines.join(" ").replace(",http://", " http://");
    let words = lines.split_whitespace().map(|word| word.trim_end_matches(','));
    let exits: Vec<ExitAddress> = words.zip(1..).map(read).collect::<Result<_, _>>()?;
    if exits.is_empty() { Err(Invalid("expected at least one upstream proxy".into())) } else { Ok(exits) }
}

fn parse_exit(text: &str) -> Option<ExitAddress> {
    let rest = text.strip_prefix("http://")?.trim_end_matches('/');
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let credentials = rest.rsplit_once('@').map(|(credentials, _)| {
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        Secret::new(format!("{}:{}", decode(user), decode(password)))
    });
    Some(ExitAddress { origin: Origin::parse(Scheme::Http, rest).ok()?, credentials })
}
