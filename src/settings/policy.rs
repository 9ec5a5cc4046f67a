//! The settings that can differ from host to host.

use std::sync::Arc;
use std::time::Duration;

use config::ValueKind;
use http::{HeaderName, Method};

use super::bandwidth::{self, MaxBandwidth};
use super::connect_timeout::ConnectTimeout;
use super::contact;
use super::error::SettingsError;
use super::known_services::KnownService;
use super::layers::{SettingsSection, Spot};
use super::named_path::check_path;
use super::pools::DIRECT;
use super::quota::Quota;
use super::show::{Show, show};
use super::site_tls::{self, ClientFiles, OptionalFile, TlsPolicy};
use super::values::{self, Fraction, Invalid, choice};
use crate::politeness::{Claim, Limits, RobotsRole};
use crate::wishes::Purpose;

/// Declares each key once, as `name: Type = default, parser`.
macro_rules! policy {
    ($($key:ident: $type:ty = $default:expr, $parse:expr;)*) => {
        /// The settings in force for one request.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Policy {
            $(pub $key: $type,)*
            /// No key sets this. It is the known service whose limits are in force.
            pub service: Option<&'static KnownService>,
            /// Nor this. The request is for one of the scraper's own services.
            pub is_left_alone: bool,
        }

        impl Default for Policy {
            fn default() -> Self {
                Self { $($key: $default,)* service: None, is_left_alone: false }
            }
        }

        impl Policy {
            /// In the order of `KEYS`.
            pub fn shown(&self) -> Vec<String> {
                vec![$(self.$key.show()),*]
            }
        }

        /// The keys that one table sets.
        #[derive(Debug)]
        pub struct Overrides {
            $(pub $key: Option<($type, Spot)>,)*
        }

        impl Overrides {
            pub fn read(section: &mut SettingsSection) -> Result<Self, SettingsError> {
                let mut overrides = Self { $($key: section.locate(stringify!($key), $parse)?,)* };
                overrides.settle_client_files().map(|()| overrides)
            }

            /// Where `key` is set here, if it is.
            pub fn spot(&self, key: &str) -> Option<&Spot> {
                match key {
                    $(stringify!($key) => self.$key.as_ref().map(|(_, spot)| spot),)*
                    _ => None,
                }
            }

            pub fn apply_to(&self, policy: &mut Policy) {
                $(if let Some((value, _)) = &self.$key {
                    policy.$key.clone_from(value);
                })*
            }
        }

        pub const KEYS: &[&str] = &[$(stringify!($key)),*];
    };
}

policy! {
    start_rate: f64 = 1.0, values::rate;
    max_rate: f64 = 10.0, values::rate;
    start_concurrency: u32 = 2, values::count;
    max_concurrency: u32 = 8, values::count;
    max_share: Fraction = Fraction(0.33), values::fraction;
    max_bandwidth: MaxBandwidth = None, bandwidth::parse;
    quota: Vec<Quota> = Vec::new(), Quota::parse_list;
    deny: bool = false, values::boolean;
    polite: bool = true, values::boolean;
    observe: bool = false, values::boolean;
    adaptive: bool = true, values::boolean;
    max_attempts: u32 = 6, values::count;
    max_wait: Duration = Duration::from_secs(150), values::duration;
    fail_fast: bool = false, values::boolean;
    keep_waiting: KeepWaiting = KeepWaiting::Auto, |value| choice(value, &[("auto", KeepWaiting::Auto), ("always", KeepWaiting::Always), ("never", KeepWaiting::Never)]);
    max_pause: Duration = Duration::from_secs(24 * 3600), values::timeout;
    min_pause: Duration = Duration::ZERO, values::duration;
    max_queue: u32 = 10_000, values::count;
    retry_methods: RetryMethods = RetryMethods::Auto, retry_methods;
    quota_headers: bool = true, values::boolean;
    https: Https = Https::Intercept, |value| choice(value, &[("intercept", Https::Intercept), ("tunnel", Https::Tunnel)]);
    auto_tunnel: bool = true, values::boolean;
    verify: bool = true, values::boolean;
    client_cert: OptionalFile = None, site_tls::file;
    client_key: OptionalFile = None, site_tls::file;
    http2: bool = true, values::boolean;
    robots: RobotsMode = RobotsMode::Obey, |value| choice(value, &[("obey", RobotsMode::Obey), ("delay-only", RobotsMode::DelayOnly), ("ignore", RobotsMode::Ignore)]);
    robots_agent: String = String::new(), product_token;
    subresources: Subresources = Subresources::Undelayed, |value| choice(value, &[("undelayed", Subresources::Undelayed), ("same", Subresources::Same), ("exempt", Subresources::Exempt)]);
    purpose: Vec<Purpose> = Vec::new(), |value| values::list(value, |one| choice(one, Purpose::NAMES));
    known_services: bool = true, values::boolean;
    contact: String = String::new(), contact::parse;
    sign: bool = true, values::boolean;
    cache: CacheMode = CacheMode::Standard, cache_mode;
    cache_store: CacheStore = CacheStore::Auto, |value| choice(value, &[("auto", CacheStore::Auto), ("disk", CacheStore::Disk), ("memory", CacheStore::Memory)]);
    cache_ignore_headers: Vec<HeaderName> = Vec::new(), header_names;
    breaker: bool = true, values::boolean;
    block_cooldown: Duration = Duration::from_secs(60), values::timeout;
    block_statuses: Vec<u16> = Vec::new(), |value| values::statuses(value, 200);
    block_headers: Vec<(HeaderName, String)> = Vec::new(), header_markers;
    block_text: Vec<String> = Vec::new(), values::texts;
    throttle_statuses: Vec<u16> = Vec::new(), |value| values::statuses(value, 200);
    throttle_headers: Vec<(HeaderName, String)> = Vec::new(), header_markers;
    throttle_text: Vec<String> = Vec::new(), values::texts;
    budget: Sharing = Sharing::Host, |value| choice(value, &[("host", Sharing::Host), ("domain", Sharing::Domain), ("rule", Sharing::Rule)]);
    pool: String = DIRECT.into(), values::text;
    via: bool = false, values::boolean;
    connect_timeout: ConnectTimeout = ConnectTimeout::Auto, ConnectTimeout::parse;
    response_timeout: Duration = Duration::from_secs(3600), values::timeout;
    stream_timeout: Duration = Duration::from_secs(600), values::timeout;
}

impl Policy {
    pub fn mode(&self) -> Mode {
        if self.observe {
            Mode::Observe {
                reads_robots_txt: self.polite,
            }
        } else if self.polite {
            Mode::Enforce
        } else {
            Mode::Relay
        }
    }

    /// For one of the scraper's own services, which it reaches by `pool`.
    pub(super) fn left_alone(pool: String) -> Self {
        const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
        Self {
            is_left_alone: true,
            pool,
            polite: false,
            keep_waiting: KeepWaiting::Never,
            auto_tunnel: false,
            sign: false,
            response_timeout: A_YEAR,
            stream_timeout: A_YEAR,
            ..Self::default()
        }
    }

    /// robots.txt is for crawlers, so a call to an API heeds only a no to its purpose.
    pub(super) fn exempt_from_robots_txt(&mut self) {
        let refuses = matches!(self.robots, RobotsMode::Obey | RobotsMode::PurposeOnly);
        self.robots = if refuses && !self.purpose.is_empty() {
            RobotsMode::PurposeOnly
        } else {
            RobotsMode::Ignore
        };
    }

    pub fn caches_on_disk(&self) -> bool {
        self.cache_store == CacheStore::Disk
            || self.cache_store == CacheStore::Auto && matches!(self.cache, CacheMode::Keep(_))
    }

    pub fn limits(&self) -> Limits {
        Limits {
            start_rate: self.start_rate.min(self.max_rate),
            max_rate: self.max_rate,
            start_concurrency: self.start_concurrency.min(self.max_concurrency),
            max_concurrency: self.max_concurrency,
            claim: Claim::of(self.max_share.0),
            adaptive: self.adaptive,
            max_pause: self.max_pause.as_secs_f64(),
            min_pause: self.min_pause.as_secs_f64(),
            cooldown: self.breaker.then_some(self.block_cooldown.as_secs_f64()),
            role: RobotsRole::Exempt,
        }
    }
}

/// What `polite` and `observe` come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The proxy may delay, retry, cache and refuse.
    Enforce,
    /// It does none of that, and notes what it would have done.
    Observe { reads_robots_txt: bool },
    /// It only passes requests on.
    Relay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Https {
    Intercept,
    Tunnel,
}

/// Which clients get interim responses while their requests are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepWaiting {
    Auto,
    Always,
    Never,
}

/// Which hosts share one budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Host,
    Domain,
    Rule,
    /// All the hosts of a known service.
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RobotsMode {
    Obey,
    DelayOnly,
    Ignore,
    /// For a call to an API: only a no to the crawl's purpose counts.
    PurposeOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subresources {
    /// robots.txt may forbid them, but its Crawl-delay is not for them.
    Undelayed,
    Same,
    Exempt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheMode {
    Off,
    Standard,
    /// Keeps responses, and gives them without asking for this long, whatever their headers say.
    Keep(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheStore {
    /// The disk for a duration, and memory for the standard mode.
    Auto,
    Disk,
    Memory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RetryMethods {
    /// Any method after a refusal, and only a safe one after a failure.
    Auto,
    Only(Vec<Method>),
}

show! {
    RetryMethods => |value| if let RetryMethods::Only(methods) = value { methods.show() } else { word(value) };
    CacheStore => |value| word(value);
    HeaderName => |value| format!("\"{value}\"");
    Purpose => |value| format!("\"{}\"", <&str>::from(value));
    Https => |value| word(value);
    KeepWaiting => |value| word(value);
    Sharing => |value| word(value);
    Subresources => |value| word(value);
    RobotsMode => |value| word(value).replace("only", "-only");
    CacheMode => |value| if let CacheMode::Keep(span) = value { span.show() } else { word(value) };
}

fn word(variant: &impl std::fmt::Debug) -> String {
    format!("\"{variant:?}\"").to_lowercase()
}

fn cache_mode(value: &ValueKind) -> Result<CacheMode, Invalid> {
    values::scalar(
        value,
        r#""standard", "off", or a duration such as "6h" or 0"#,
        |text| match text.to_ascii_lowercase().as_str() {
            "standard" => Some(CacheMode::Standard),
            "off" | "false" => Some(CacheMode::Off),
            text => values::parse_duration(text).map(CacheMode::Keep),
        },
    )
}

fn retry_methods(value: &ValueKind) -> Result<RetryMethods, Invalid> {
    let methods = values::methods(value)?;
    Ok(match &methods[..] {
        [word] if word == "AUTO" => RetryMethods::Auto,
        _ => RetryMethods::Only(methods),
    })
}

fn product_token(value: &ValueKind) -> Result<String, Invalid> {
    let is_token = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    values::scalar(
        value,
        r#"a crawler's name with no version, such as "TideBot""#,
        |text| is_token(text).then(|| text.into()),
    )
}

/// Sorted, since the list is part of the cache's keys.
fn header_names(value: &ValueKind) -> Result<Vec<HeaderName>, Invalid> {
    let name = |text: &String| {
        let wrong =
            |_| Invalid::new(r#"expected names of headers with no values, such as ["X-Nonce"]"#);
        text.trim().parse::<HeaderName>().map_err(wrong)
    };
    let mut names = values::texts(value)?
        .iter()
        .map(name)
        .collect::<Result<Vec<_>, _>>()?;
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    Ok(names)
}

/// A name, and text that its value holds, in lower case.
fn header_markers(value: &ValueKind) -> Result<Vec<(HeaderName, String)>, Invalid> {
    let marker = |text: &String| {
        let (name, part) = text.split_once(':').unwrap_or((text, ""));
        let name = name.trim().parse().map_err(|_| {
            values::expected(
                r#"a header, such as "X-Blocked" or "Server: shield""#,
                &text.as_str().into(),
            )
        })?;
        Ok((name, part.trim().to_lowercase()))
    };
    values::texts(value)?.iter().map(marker).collect()
}

impl Policy {
    pub fn tls(&self) -> TlsPolicy {
        let client = self.client_cert.clone().zip(self.client_key.clone());
        TlsPolicy {
            accepts_any: !self.verify,
            client: client.map(|(cert, key)| ClientFiles { cert, key }),
            stops_if_asked: false,
        }
    }
}

impl Overrides {
    /// Makes the two files a pair, so that a certificate never gets another rule's key.
    pub(super) fn settle_client_files(&mut self) -> Result<(), SettingsError> {
        match (&self.client_cert, &self.client_key) {
            (None, Some((_, spot))) => return Err(spot.error("set `client_cert` beside it")),
            (cert, None) => self.client_key = cert.clone(),
            _ => {}
        }
        for (file, spot) in self.client_cert.iter_mut().chain(&mut self.client_key) {
            file.iter()
                .try_for_each(|path| check_path(&path.to_string_lossy(), spot))?;
            *file = file
                .take()
                .map(|path| Arc::new(spot.resolve(&path.to_string_lossy())));
        }
        Ok(())
    }

    /// The pair, and where each half is named.
    pub(super) fn client_files(&self) -> Option<(ClientFiles, &Spot, &Spot)> {
        let ((cert, cert_spot), (key, key_spot)) =
            self.client_cert.as_ref().zip(self.client_key.as_ref())?;
        Some((
            ClientFiles {
                cert: cert.clone()?,
                key: key.clone()?,
            },
            cert_spot,
            key_spot,
        ))
    }
}
