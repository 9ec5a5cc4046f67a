//! Which sessions a write ends, and which of those a private page belongs to. Pure.
//!
//! A session is known by its cookies and credentials. Two requests to one site are of different
//! sessions only if both have some and they share none, since a site may also hold a session by
//! address.

use http::{HeaderMap, header};

use super::entry::CacheEntry;
use super::request::CacheRequest;
use super::{cookies, keys};
use crate::net::credential::names_a_credential;

/// Where the time of a session's last write is kept. There are few, which bounds that table.
/// Sessions that share a slot only end each other's pages early. This is part of the disk's format.
pub type Slot = u16;

/// Stands for every write to a site.
const ANY_WRITE: &[u8] = b"any";
/// Stands for the writes that show no session, as a login may not.
const ANONYMOUS_WRITE: &[u8] = b"anonymous";

/// The slots in which a write is noted.
pub fn written_by(write: &CacheRequest) -> Vec<Slot> {
    let mut written = slots(write, "written", &tokens(write));
    if written.is_empty() {
        written.push(slot(write, "site", ANONYMOUS_WRITE));
    }
    written.push(slot(write, "site", ANY_WRITE));
    written
}

/// The slots whose writes end a private page.
pub fn ending(entry: &CacheEntry, asked: &CacheRequest) -> Vec<Slot> {
    let mut tokens = tokens(asked);
    tokens.extend(cookies::set(&entry.head.headers));
    let mut ending = slots(asked, "written", &tokens);
    let others = if ending.is_empty() {
        ANY_WRITE
    } else {
        ANONYMOUS_WRITE
    };
    ending.push(slot(asked, "site", others));
    ending
}

/// The slots that note that a session has had a private page after a write, and so has state at the
/// site.
pub fn used_by(asked: &CacheRequest) -> Vec<Slot> {
    slots(asked, "used", &tokens(asked))
}

/// Those same slots, for the session that `response` starts.
pub fn started_by(response: &HeaderMap, asked: &CacheRequest) -> Vec<Slot> {
    slots(asked, "used", &cookies::set(response))
}

pub fn has_one(asked: &CacheRequest) -> bool {
    !tokens(asked).is_empty()
}

/// The request's cookies and credentials.
fn tokens(asked: &CacheRequest) -> Vec<&[u8]> {
    let mut tokens = Vec::new();
    for (name, value) in &asked.headers {
        if name == header::COOKIE {
            tokens.extend(cookies::parts(value));
        } else if names_a_credential(name.as_str()) {
            tokens.push(value.as_bytes());
        }
    }
    tokens
}

fn slots(asked: &CacheRequest, purpose: &str, tokens: &[&[u8]]) -> Vec<Slot> {
    tokens
        .iter()
        .map(|token| slot(asked, purpose, token))
        .collect()
}

fn slot(asked: &CacheRequest, purpose: &str, token: &[u8]) -> Slot {
    keys::within(asked.keys.site, purpose, token) as Slot
}
