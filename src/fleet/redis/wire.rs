//! The JSON that goes to Redis and comes from it. `entry.lua` is its other half.

use serde::{Deserialize, Serialize};

use crate::fleet::Incoming;
use crate::fleet::protocol::{InstanceId, LeaderTerm, Message, Shares};
use crate::politeness::{FORGOTTEN_AFTER, Seconds};
use crate::state::record::{Record, unix_now};

/// Every value and message carries this. An instance ignores those of another format, and keeps to its share.
pub const FORMAT: u32 = 1;
/// An entry with no record expires this long after a claim, plus twice the gap between the host's requests.
const BARE_ENTRY_LIFE: Seconds = 600.0;
/// A record that is sent again seems newer by its time in transit, so it must beat Redis's by this much.
const REPUBLISH_MARGIN: Seconds = 0.5;

/// The argument of `entry.lua`. The record's times are relative to the moment of sending.
#[derive(Serialize)]
pub struct EntryUpdate<'a> {
    format: u32,
    from: InstanceId,
    budget: &'a str,
    record: Record,
    margin: Seconds,
    keep: Seconds,
    memory: Seconds,
    claims: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacing: Option<InstanceId>,
    #[serde(skip_serializing_if = "Option::is_none", rename = "division")]
    shares: Option<Shares>,
}

impl<'a> EntryUpdate<'a> {
    pub fn new(from: InstanceId, budget: &'a str, record: Record, is_republished: bool) -> Self {
        Self {
            format: FORMAT,
            from,
            budget,
            record: record.on_clock(unix_now(), 0.0),
            margin: if is_republished { REPUBLISH_MARGIN } else { 0.0 },
            keep: BARE_ENTRY_LIFE,
            memory: FORGOTTEN_AFTER,
            claims: false,
            replacing: None,
            shares: None,
        }
    }

    pub fn with_claim(self, replacing: Option<InstanceId>, gap: Seconds) -> Self {
        Self { claims: true, replacing, keep: (BARE_ENTRY_LIFE + 2.0 * gap).min(FORGOTTEN_AFTER), ..self }
    }

    pub fn with_shares(self, shares: Shares) -> Self {
        Self { shares: Some(shares), ..self }
    }
}

/// What `entry.lua` returns and publishes. Its times are on Redis's clock.
#[derive(Deserialize)]
#[cfg_attr(test, derive(Serialize))]
struct EntryReply {
    format: u32,
    from: InstanceId,
    budget: String,
    now: Seconds,
    record: Record,
    #[serde(rename = "office")]
    term: Option<LeaderTerm>,
    #[serde(rename = "division")]
    shares: Option<Shares>,
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub format: u32,
    pub from: InstanceId,
    pub budget: String,
    #[serde(rename = "mail")]
    pub message: Message,
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is text or a number")
}

pub fn read_envelope(bytes: &[u8]) -> Option<Incoming> {
    let Envelope { format, from, budget, message } = serde_json::from_slice(bytes).ok()?;
    (format == FORMAT).then_some(Incoming::Message { budget, from, message })
}

pub fn read_news(bytes: &[u8], me: InstanceId) -> Option<Incoming> {
    let news = read_reply(bytes)?;
    // This instance's own record comes back shifted by its time in transit, and would look like a longer pause.
    Some(if news.from == me { EntryReply { record: Record::default(), ..news } } else { news }.into())
}

/// An entry that cannot be read is treated as one of a later format.
pub fn read_answer(bytes: &[u8], budget: String) -> Incoming {
    read_reply(bytes).map_or(Incoming::Foreign { budget }, Incoming::from)
}

fn read_reply(bytes: &[u8]) -> Option<EntryReply> {
    serde_json::from_slice(bytes).ok().filter(|reply: &EntryReply| reply.format == FORMAT && reply.record.is_sound())
}

impl From<EntryReply> for Incoming {
    fn from(EntryReply { budget, now, record, term, shares, .. }: EntryReply) -> Self {
        Self::Entry { budget, record: record.on_clock(now, unix_now()), term, shares }
    }
}

#[cfg(test)]
mod released_formats;
