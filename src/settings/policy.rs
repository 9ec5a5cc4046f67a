//! The settings that can differ from host to host.

use std::time::Duration;

use config::ValueKind;
use http::Method;

use super::SettingsError;
use super::layers::{Section, Spot};
use super::values::{self, Invalid, choice};
use crate::politeness::Limits;

/// Declares each key once, as `name: Type = default, parser`.
macro_rules! policy {
    ($($key:ident: $type:ty = $default:expr, $parse:expr;)*) => {
        /// The settings in force for one host and port.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Policy {
            $(pub $key: $type,)*
        }

        impl Default for Policy {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        /// The keys that one table sets.
        #[derive(Debug)]
        pub struct Overrides {
            $(pub $key: Option<($type, Spot)>,)*
        }

        impl Overrides {
            pub fn read(section: &mut Section) -> Result<Self, SettingsError> {
                Ok(Self { $($key: section.locate(stringify!($key), $parse)?,)* })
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
    polite: bool = true, values::boolean;
    adaptive: bool = true, values::boolean;
    max_attempts: u32 = 6, values::count;
    max_wait: Duration = Duration::from_secs(150), values::duration;
    fail_fast: bool = false, values::boolean;
    max_pause: Duration = Duration::from_secs(24 * 3600), values::timeout;
    max_queue: u32 = 10_000, values::count;
    retry_methods: Vec<Method> = vec![Method::GET, Method::HEAD, Method::OPTIONS, Method::PUT, Method::DELETE], values::methods;
    https: Https = Https::Intercept, |value| choice(value, &[("intercept", Https::Intercept), ("tunnel", Https::Tunnel)]);
    robots: Unbuilt = Unbuilt, |value| only(value, "ignore", "robots.txt");
    cache: Unbuilt = Unbuilt, |value| only(value, "off", "a cache");
    budget: Sharing = Sharing::Host, |value| choice(value, &[("host", Sharing::Host), ("domain", Sharing::Domain), ("rule", Sharing::Rule)]);
    pool: String = super::DIRECT.into(), values::text;
    via: bool = false, values::boolean;
    connect_timeout: Duration = Duration::from_secs(10), values::timeout;
    response_timeout: Duration = Duration::from_secs(60), values::timeout;
    stream_timeout: Duration = Duration::from_secs(600), values::timeout;
}

impl Policy {
    pub fn limits(&self) -> Limits {
        Limits {
            start_rate: self.start_rate.min(self.max_rate),
            max_rate: self.max_rate,
            start_concurrency: self.start_concurrency.min(self.max_concurrency),
            max_concurrency: self.max_concurrency,
            adaptive: self.adaptive,
            max_pause: self.max_pause.as_secs_f64(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Https {
    Intercept,
    Tunnel,
}

/// Which hosts share one budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Host,
    Domain,
    Rule,
}

/// A feature that this version lacks. Turning it off is accepted; asking for it must not pass in silence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unbuilt;

fn only(value: &ValueKind, off: &str, feature: &str) -> Result<Unbuilt, Invalid> {
    choice(value, &[(off, Unbuilt)])
        .map_err(|Invalid(problem)| Invalid(format!("{problem}: this version has no support for {feature}")))
}
