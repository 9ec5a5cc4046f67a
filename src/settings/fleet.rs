//! `[fleet]`: the Redis through which instances share their budgets.

use std::time::Duration;

use config::ValueKind;
use redis::{ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

use super::Secret;
use super::error::SettingsError;
use super::layers::SettingsSection;
use super::values::{self, Invalid};

/// Longer than it takes the fleet to notice that an instance has fallen silent.
const LEAST_RECLAIM_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Hash)]
pub struct FleetSettings {
    url: Secret,
    password: Option<Secret>,
    /// What credentials are hashed with, if that is not to be kept in Redis.
    pub hash_secret: Option<Secret>,
    /// It ends in a colon.
    pub key_prefix: String,
    pub instances: u32,
    pub reclaim_after: Duration,
}

impl FleetSettings {
    pub(super) fn read(
        mut section: SettingsSection,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, SettingsError> {
        let url = section.get("redis_url", url)?;
        let hash_secret = section.get("hash_secret", password)?.flatten();
        let password = section.get("redis_password", password)?.flatten();
        let key_prefix = section
            .get("key_prefix", key_prefix)?
            .unwrap_or("politeproxy:".into());
        let instances = section.get("instances", values::count)?.unwrap_or(4);
        let reclaim_after = section
            .get("reclaim_after", reclaim_time)?
            .unwrap_or(Duration::from_secs(10));
        section.finish()?;
        if url == Some(None) || url.is_none() && password.is_some() {
            warnings
                .push("`fleet.redis_url` is empty, so this instance shares no budget; set it to join a fleet".into());
        }
        Ok(url.flatten().map(|url| Self {
            url,
            password,
            hash_secret,
            key_prefix,
            instances,
            reclaim_after,
        }))
    }

    /// RESP3 carries commands and subscriptions on one connection, so a reply proves that messages
    /// can arrive too.
    pub fn connection(&self) -> ConnectionInfo {
        let info = self
            .url
            .expose()
            .into_connection_info()
            .expect("the URL was checked when it was read");
        let mut login = info
            .redis_settings()
            .clone()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        if let Some(password) = &self.password {
            login = login.set_password(password.expose());
        }
        info.set_redis_settings(login)
    }
}

/// An empty URL, as Compose gives for an unset variable, means no fleet. It may hold a password, so
/// is never quoted.
fn url(value: &ValueKind) -> Result<Option<Secret>, Invalid> {
    let is_usable = |url: &str| !url.contains('#') && url.into_connection_info().is_ok();
    match value {
        ValueKind::String(text) if text.trim().is_empty() => Ok(None),
        ValueKind::String(text) if is_usable(text.trim()) => Ok(Some(Secret::new(text.trim()))),
        _ => Err(Invalid::new(
            "expected redis://[user:password@]host[:port][/database], or rediss:// for TLS; percent-encode a password \
             that holds / ? # or %, or give it as `fleet.redis_password`",
        )),
    }
}

fn password(value: &ValueKind) -> Result<Option<Secret>, Invalid> {
    let ValueKind::String(text) = value else {
        return Err(Invalid::new("expected text, in quotes"));
    };
    // A secret that was read from a file ends in a line break.
    Ok(Some(text.trim_end_matches(['\r', '\n']))
        .filter(|text| !text.is_empty())
        .map(Secret::new))
}

fn key_prefix(value: &ValueKind) -> Result<String, Invalid> {
    values::scalar(
        value,
        r#"ASCII text with no spaces or braces, such as "crawl:""#,
        |text| {
            let is_plain = text
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && !b"{}".contains(&byte));
            (is_plain && !text.is_empty()).then(|| format!("{}:", text.trim_end_matches(':')))
        },
    )
}

fn reclaim_time(value: &ValueKind) -> Result<Duration, Invalid> {
    values::scalar(value, r#"a duration of at least "3s""#, |text| {
        values::parse_duration(text).filter(|&span| span >= LEAST_RECLAIM_TIME)
    })
}
