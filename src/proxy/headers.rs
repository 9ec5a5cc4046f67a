//! What a proxy changes in the fields that pass through it, and no more.
//!
//! `X-Forwarded-For` is never added, and `Via` only on request. They give the proxy away, and nginx
//! stops compressing when it sees `Via`.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use crate::error::{Failure, Reason};
use crate::net::http1::{items, names_websocket};
use crate::net::http2::without;

pub const OWN_PREFIX: &str = "politeproxy-";
/// A real chain of proxies is shorter. A loop through a proxy that adds `Via` soon is not.
const MAX_HOPS: usize = 8;

/// Other upgrades are dropped: `h2c` would carry requests past the queue.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    headers
        .get_all(header::UPGRADE)
        .iter()
        .any(|value| names_websocket(value.as_bytes()))
}

/// Removes hop-by-hop fields and our own, and leaves the rest in order.
pub fn strip(headers: &mut HeaderMap, keep_upgrade: bool) {
    let connection: Vec<HeaderValue> = headers
        .get_all(header::CONNECTION)
        .iter()
        .cloned()
        .collect();
    let is_listed = |name: &str| {
        let mut listed = connection.iter().flat_map(|value| items(value.as_bytes()));
        listed.any(|item| item.eq_ignore_ascii_case(name.as_bytes()))
    };
    let goes = |name: &HeaderName| match name.as_str() {
        // The next hop is framed from these, and `Connection` must not be able to take them away.
        "host" | "content-length" | "transfer-encoding" => false,
        "connection" | "upgrade" => !keep_upgrade,
        "keep-alive" | "te" | "proxy-connection" | "proxy-authorization" | "proxy-authenticate" => {
            true
        }
        name => name.starts_with(OWN_PREFIX) || is_listed(name),
    };
    if headers.keys().any(goes) {
        *headers = without(headers, goes);
    }
    let is_websocket = |value: &HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"websocket");
    if keep_upgrade && !headers.get_all(header::UPGRADE).iter().all(is_websocket) {
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    if keep_upgrade
        && !matches!(&connection[..], [only] if only.as_bytes().eq_ignore_ascii_case(b"upgrade"))
    {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

/// Gives `Host` its value, where it stands or else at the top.
pub fn set_host(headers: &mut HeaderMap, host: HeaderValue) {
    if let Some(existing) = headers.get_mut(header::HOST) {
        *existing = host;
    } else {
        let rest = std::mem::replace(headers, HeaderMap::from_iter([(header::HOST, host)]));
        headers.extend(rest);
    }
}

/// `5, 5` is a legal length to receive, and not to send on.
pub fn settle_length(headers: &mut HeaderMap) {
    let mut lengths = headers
        .get_all(header::CONTENT_LENGTH)
        .iter()
        .flat_map(|value| items(value.as_bytes()));
    let single = lengths
        .next()
        .filter(|_| lengths.next().is_some())
        .and_then(|first| HeaderValue::from_bytes(first).ok());
    drop(lengths);
    if let Some(length) = single {
        headers.insert(header::CONTENT_LENGTH, length);
    }
}

pub fn check_for_loop(headers: &HeaderMap, own_via: &HeaderValue) -> Result<(), Failure> {
    let mut hops = headers
        .get_all(header::VIA)
        .iter()
        .flat_map(|value| items(value.as_bytes()))
        .enumerate();
    if hops.any(|(earlier, hop)| earlier >= MAX_HOPS || hop == own_via.as_bytes()) {
        let message =
            "The request is going round in circles; check that no upstream proxy points back here.";
        return Err(Failure::new(Reason::Loop, message));
    }
    Ok(())
}
