//! Authenticates a client, and reads the options in its user name and its headers.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::{HeaderMap, HeaderName, header};

use super::headers::OWN_PREFIX;
use crate::error::{Failure, Reason};
use crate::net::peer::{Peer, User};
use crate::settings::{DIRECT, INHERITED_PREFIX, Settings, parse_duration};
use crate::util::hash::{hash, short_hash};
use crate::util::secret::HashSecret;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Caller {
    /// A hash of the proxy user name, or else the address.
    pub id: u64,
    /// Unlike `id`, no client can choose this. It is part of what the cache stores.
    pub user: Option<u64>,
    has_name: bool,
    pub max_wait: Option<Duration>,
    pub fail_fast: Option<bool>,
    pub priority: i32,
    pub session: Option<String>,
    pub pool: Option<String>,
}

const MAX_SESSION_LEN: usize = 64;

impl Caller {
    pub fn admit(settings: &Settings, client: Peer, headers: &HeaderMap) -> Result<Self, Failure> {
        if client.user != User::Own && !settings.serves_other_users {
            let message = "This proxy serves only the user who started it, since it is private to a run or holds that \
                           user's credentials; to share it, set `access.users`.";
            return Err(Failure::new(Reason::Unauthorized, message));
        }
        let access = &settings.access;
        let peer = client.address.ip().to_canonical();
        if !access.allow_clients.is_empty()
            && !access
                .allow_clients
                .iter()
                .any(|network| network.contains(&peer))
        {
            let message =
                format!("{peer} may not use this proxy; add it to `access.allow_clients`.");
            return Err(Failure::new(Reason::Unauthorized, message));
        }
        let credentials = basic_credentials(headers).unwrap_or_default();
        let (login, password) = credentials.split_once(':').unwrap_or((&credentials, ""));
        let mut words = login.split('+');
        let user = words.next().unwrap_or_default();
        if !access.users.is_empty()
            && !access
                .users
                .get(user)
                .is_some_and(|known| known.matches(password.as_bytes()))
        {
            let message = if credentials.contains(char::REPLACEMENT_CHARACTER) {
                "The proxy user name or password is not in UTF-8; for a client that sends Latin-1, as Python's \
                 requests does, keep `access.users` to ASCII."
            } else {
                "This proxy needs a user name and password; put them in its URL, as http://user:password@host:port."
            };
            return Err(Failure::new(Reason::Unauthorized, message));
        }
        let id = if user.is_empty() {
            address_id(peer)
        } else {
            hash(user)
        };
        let proven_user = match client.user {
            User::Own => None,
            _ if !access.users.is_empty() => Some(hash(("login", user))),
            User::Other(uid) => Some(hash(("uid", uid))),
            User::Unknown => Some(hash("unknown")),
            User::Remote => None,
        };
        let mut caller = Self {
            id,
            user: proven_user,
            has_name: !user.is_empty(),
            ..Self::default()
        };
        for option in words {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            if !caller.set(&name.to_ascii_lowercase(), value)? {
                return Err(bad(
                    "The proxy user name has an unknown option after a `+`; use max-wait, fail-fast, priority, session or pool.",
                ));
            }
        }
        Ok(caller)
    }

    /// A name for this client that a provider may see. Addresses are few enough to guess, so theirs
    /// takes a secret.
    pub fn alias(&self, secret: HashSecret) -> String {
        if self.has_name {
            short_hash(self.id)
        } else {
            secret.hash(self.id)
        }
    }

    /// The fields that `admit` and `with_headers` read.
    pub fn fields_of(headers: &HeaderMap) -> HeaderMap {
        let is_ours = |name: &HeaderName| {
            name == header::PROXY_AUTHORIZATION || name.as_str().starts_with(OWN_PREFIX)
        };
        let ours = headers.iter().filter(|(name, _)| is_ours(name));
        ours.map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// A request's own headers come last, so they win over the user name and the CONNECT around it.
    pub fn with_headers(mut self, headers: &HeaderMap) -> Result<Self, Failure> {
        for (name, value) in headers {
            if let Some(option) = name.as_str().strip_prefix(OWN_PREFIX) {
                self.set(option, String::from_utf8_lossy(value.as_bytes()).trim())?;
            }
        }
        Ok(self)
    }

    /// False if there is no such option.
    fn set(&mut self, name: &str, value: &str) -> Result<bool, Failure> {
        match name {
            "max-wait" => {
                let message =
                    "Politeproxy-Max-Wait must be seconds, from 0 up to a year, such as 60.";
                self.max_wait = Some(parse_duration(value).ok_or_else(|| bad(message))?);
            }
            "fail-fast" => {
                let given = if value.is_empty() {
                    Ok(true)
                } else {
                    value.to_ascii_lowercase().parse()
                };
                self.fail_fast =
                    Some(given.map_err(|_| bad("Politeproxy-Fail-Fast must be true or false."))?);
            }
            "priority" => {
                self.priority = value.parse().map_err(|_| {
                    bad("Politeproxy-Priority must be a whole number, such as 5 or -1.")
                })?;
            }
            "session" => {
                let is_plain = value
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
                if !is_plain || !(1..=MAX_SESSION_LEN).contains(&value.len()) {
                    let message = "Politeproxy-Session must be 1 to 64 letters, digits, dots, dashes or underscores.";
                    return Err(bad(message));
                }
                self.session = Some(value.into());
            }
            "pool" if value == DIRECT => {
                return Err(bad(
                    "Politeproxy-Pool cannot choose `direct`; name a configured pool.",
                ));
            }
            "pool" if value.starts_with(INHERITED_PREFIX) => {
                return Err(bad(
                    "Politeproxy-Pool cannot choose a proxy of the environment; name a configured pool.",
                ));
            }
            "pool" => self.pool = Some(value.into()),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn address_id(peer: IpAddr) -> u64 {
    if let IpAddr::V4(ip) = peer {
        ip.to_bits().into()
    } else {
        hash(peer)
    }
}

fn bad(message: &str) -> Failure {
    Failure::new(Reason::BadRequest, message)
}

fn basic_credentials(headers: &HeaderMap) -> Option<String> {
    let (scheme, token) = headers
        .get(header::PROXY_AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    let token = scheme
        .eq_ignore_ascii_case("basic")
        .then_some(token.trim())?;
    Some(String::from_utf8_lossy(&STANDARD_PAD_INDIFFERENT.decode(token).ok()?).into_owned())
}
