//! The JSON that goes to Redis and comes from it. `entry.lua` is its other half.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fleet::protocol::{InstanceId, LeaderTerm, Message, PROTOCOL, Shares};
use crate::fleet::{Incoming, QuotaQuery, QuotaReply};
use crate::politeness::{FORGOTTEN_AFTER, Seconds};
use crate::state::ledger::{Balance, Millis};
use crate::state::record::{Record, unix_now};

/// The format of a budget's entry and of the news of it, which instances of any protocol share. An
/// instance leaves an entry of a later format alone, and keeps to its share.
const FORMAT: u32 = 1;
/// An entry with no record expires this long after a claim, plus twice the gap between the host's
/// requests.
const BARE_ENTRY_LIFE: Seconds = 600.0;
/// A record that is sent again seems newer by its time in transit, so it must beat Redis's by this
/// much.
const REPUBLISH_MARGIN: Seconds = 0.5;

/// The argument of `entry.lua`. The record's times are relative to the moment of sending.
#[derive(Serialize)]
pub struct EntryUpdate<'a> {
    format: u32,
    protocol: u32,
    from: InstanceId,
    budget: &'a str,
    record: Record,
    margin: Seconds,
    keep: Seconds,
    memory: Seconds,
    claims: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacing: Option<InstanceId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shares: Option<Shares>,
}

impl<'a> EntryUpdate<'a> {
    pub fn new(from: InstanceId, budget: &'a str, record: Record, is_republished: bool) -> Self {
        Self {
            format: FORMAT,
            protocol: PROTOCOL,
            from,
            budget,
            record: record.without_send().on_clock(unix_now(), 0.0),
            margin: if is_republished {
                REPUBLISH_MARGIN
            } else {
                0.0
            },
            keep: BARE_ENTRY_LIFE,
            memory: FORGOTTEN_AFTER,
            claims: false,
            replacing: None,
            shares: None,
        }
    }

    pub fn with_claim(self, replacing: Option<InstanceId>, gap: Seconds) -> Self {
        Self {
            claims: true,
            replacing,
            keep: (BARE_ENTRY_LIFE + 2.0 * gap).min(FORGOTTEN_AFTER),
            ..self
        }
    }

    pub fn with_shares(self, shares: Shares) -> Self {
        Self {
            shares: Some(shares),
            ..self
        }
    }
}

/// What `entry.lua` returns and publishes. Its times are on Redis's clock.
#[derive(Deserialize)]
struct EntryReply {
    format: u32,
    from: InstanceId,
    budget: String,
    now: Seconds,
    record: Record,
    /// The protocol whose instances `term` is for.
    protocol: Option<u32>,
    term: Option<LeaderTerm>,
    shares: Option<Shares>,
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub protocol: u32,
    pub from: InstanceId,
    pub budget: String,
    pub message: Message,
}

pub fn quota_query(query: &QuotaQuery) -> String {
    let quotas = query.accounts.iter().map(|(account, known)| {
        json!({ "limit": account.limit, "life": account.life(), "step": account.step(), "known": known })
    });
    let quotas: Vec<_> = quotas.collect();
    json!({ "ledger": query.ledger, "takes": query.takes, "quotas": quotas }).to_string()
}

/// `None` if the script would not tell.
pub fn read_quota_reply(reply: redis::Value) -> Option<QuotaReply> {
    let (is_taken, rows): (bool, Vec<Vec<Millis>>) = redis::from_redis_value(reply).ok()?;
    let read = |row: Vec<Millis>| {
        let [left, rises_in, until] = row.try_into().ok()?;
        let balance = Balance {
            left: left.try_into().ok()?,
            rises_in: (rises_in >= 0).then_some(rises_in),
        };
        Some((balance, until))
    };
    let (balances, untils) = rows.into_iter().map(read).collect::<Option<_>>()?;
    Some(QuotaReply {
        is_taken,
        balances,
        untils,
    })
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is text or a number")
}

pub fn read_envelope(bytes: &[u8]) -> Option<Incoming> {
    let Envelope {
        protocol,
        from,
        budget,
        message,
    } = serde_json::from_slice(bytes).ok()?;
    (protocol == PROTOCOL).then_some(Incoming::Message {
        budget,
        from,
        message,
    })
}

pub fn read_news(bytes: &[u8], me: InstanceId) -> Option<Incoming> {
    let news = read_reply(bytes)?;
    // This instance's own record comes back shifted by its time in transit, and would look like a
    // longer pause.
    Some(
        if news.from == me {
            EntryReply {
                record: Record::default(),
                ..news
            }
        } else {
            news
        }
        .into(),
    )
}

/// An entry that cannot be read is treated as one of a later format.
pub fn read_answer(bytes: &[u8], budget: String) -> Incoming {
    read_reply(bytes).map_or(Incoming::Foreign { budget }, Incoming::from)
}

fn read_reply(bytes: &[u8]) -> Option<EntryReply> {
    serde_json::from_slice(bytes)
        .ok()
        .filter(|reply: &EntryReply| reply.format == FORMAT && reply.record.is_sound())
}

impl From<EntryReply> for Incoming {
    fn from(
        EntryReply {
            budget,
            now,
            record,
            protocol,
            term,
            shares,
            ..
        }: EntryReply,
    ) -> Self {
        let term = term.filter(|_| protocol == Some(PROTOCOL));
        Self::Entry {
            budget,
            record: record.on_clock(now, unix_now()),
            term,
            shares,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn stored_entries_of_the_first_format_are_read() {
        let stored: Value =
            serde_json::from_str(include_str!("../../../tests/data/released/redis.json")).unwrap();
        let entry = |host: &str| &stored[format!("politeproxy:budget:{{{host}.localhost}}")];
        let record = |host| from_value::<Record>(entry(host)["record"].clone()).unwrap();
        assert_eq!(record("paused").pause.unwrap().until, 1798275553.4944);
        assert_eq!(
            record("paused").learned.unwrap().limits.rate,
            Some(0.07453441865982)
        );
        assert_eq!(record("blocked").block.unwrap().trips, 1);
        assert_eq!(
            record("operator").operator_pause.unwrap().until,
            4951874950.4765
        );
        assert_ne!(
            from_value::<Shares>(entry("fast")["division"].clone()).unwrap(),
            Shares::default()
        );
    }

    #[test]
    fn news_from_another_protocol_brings_its_pause_and_not_its_leader() {
        for protocol in [PROTOCOL, PROTOCOL + 1] {
            let news = json!({
                "format": FORMAT, "protocol": protocol, "from": 7, "budget": "a.test", "now": 0,
                "record": {"pause": {"cause": "retry-after", "at": 0, "until": 60}},
                "term": {"leader": 7, "term": 0},
            });
            let Some(Incoming::Entry { record, term, .. }) = read_news(&to_json(&news), 1) else {
                panic!("no entry")
            };
            assert!(record.pause.is_some());
            assert_eq!(term.is_some(), protocol == PROTOCOL);
        }
    }

    #[test]
    fn a_message_in_another_protocol_is_ignored() {
        let read = |protocol| {
            read_envelope(&to_json(&Envelope {
                protocol,
                from: 7,
                budget: "a.test".into(),
                message: Message::Resigned,
            }))
        };
        assert!(read(PROTOCOL).is_some());
        assert!(read(PROTOCOL + 1).is_none());
    }
}
