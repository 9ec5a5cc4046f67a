//! Checks that the samples in `tests/data/released` are read whole and written with the same spelling.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use super::*;
use crate::fleet::redis::heartbeat;
use crate::fleet::redis::keys::Keys;
use crate::politeness::{Constraint, RobotsRole};
use crate::signal::Kind;

const MESSAGES: &str = include_str!("../../../../tests/data/released/messages.jsonl");
const UPDATES: &str = include_str!("../../../../tests/data/released/entry-updates.jsonl");
const REPLIES: &str = include_str!("../../../../tests/data/released/entry-replies.jsonl");
const VALUES: &str = include_str!("../../../../tests/data/released/redis.json");

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Whether `written` has all of `sample`. It may have more fields, which the released code ignores.
fn covers(written: &Value, sample: &Value) -> bool {
    match (written, sample) {
        (Value::Object(written), Value::Object(sample)) => {
            sample.iter().all(|(key, value)| written.get(key).is_some_and(|written| covers(written, value)))
        }
        (Value::Array(written), Value::Array(sample)) => {
            written.len() == sample.len() && written.iter().zip(sample).all(|(written, value)| covers(written, value))
        }
        // Lua writes 1.0 as 1.
        _ => written == sample || written.is_f64() && written.as_f64() == sample.as_f64(),
    }
}

#[track_caller]
fn assert_written_as(value: &impl Serialize, sample: &Value) {
    let written = serde_json::from_slice(&to_json(value)).unwrap();
    assert!(covers(&written, sample), "{sample}\nis now written as\n{written}");
}

#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned>(sample: &Value) {
    assert_written_as(&from_value::<T>(sample.clone()).unwrap(), sample);
}

#[test]
fn messages_between_instances() {
    for line in MESSAGES.lines() {
        assert!(read_envelope(line.as_bytes()).is_some(), "{line}");
        assert_round_trip::<Envelope>(&parse(line));
    }
}

/// The captured messages show only some variants of these. The lists come from the released source.
#[test]
fn every_variant_that_a_message_can_hold() {
    assert_round_trip::<Vec<RobotsRole>>(&json!([{"Page": 1.5}, "Exempt", "Robots"]));
    assert_round_trip::<Vec<Kind>>(&json!([
        "Served",
        "Throttled",
        "Unavailable",
        "Deferred",
        "Failed",
        "Broken",
        "Forbidden",
        "Blocked"
    ]));
    assert_round_trip::<Vec<Constraint>>(&json!([
        "None", "Blocked", "Quota", "CrawlDelay", "LearnedRate", "Window", "Latency", "MaxRate", "MaxConcurrency",
        "Fixed", "FleetShare",
        {"Paused": "retry-after"}, {"Paused": "quota"}, {"Paused": "backoff"}, {"Paused": "operator"}
    ]));
}

#[test]
fn updates_to_an_entry() {
    for sample in UPDATES.lines().map(parse) {
        let (from, budget) = (sample["from"].as_u64().unwrap(), sample["budget"].as_str().unwrap());
        let mut update = EntryUpdate::new(from, budget, Record::default(), sample["margin"] != 0.0);
        update.record = from_value(sample["record"].clone()).unwrap();
        if sample["claims"] == true {
            let gap = (sample["keep"].as_f64().unwrap() - BARE_ENTRY_LIFE) / 2.0;
            update = update.with_claim(sample["replacing"].as_u64(), gap);
        }
        if let Some(shares) = sample.get("division") {
            update = update.with_shares(from_value(shares.clone()).unwrap());
        }
        assert_written_as(&update, &sample);
    }
}

#[test]
fn replies_from_an_entry() {
    for line in REPLIES.lines() {
        assert_written_as(&read_reply(line.as_bytes()).unwrap(), &parse(line));
    }
}

#[test]
fn keys_channels_and_values() {
    let (values, keys) = (parse(VALUES), Keys { prefix: "politeproxy:".into(), database: 0 });
    for budget in ["paused.localhost", "blocked.localhost", "operator.localhost"] {
        assert_round_trip::<Record>(&values[keys.entry(budget)]["record"]);
    }
    assert_round_trip::<LeaderTerm>(&values[keys.entry("fast.localhost")]["office"]);
    assert_round_trip::<Shares>(&values[keys.entry("fast.localhost")]["division"]);
    for member in values[keys.members()].as_object().unwrap().values() {
        assert_eq!(member.as_str().unwrap().split_once(' ').unwrap().0, heartbeat::status(true));
    }
    assert_eq!(heartbeat::status(false), "1:alone");
    assert_eq!([keys.news_channel(), keys.inbox_channel(7)], ["politeproxy:0:news", "politeproxy:0:to:7"]);
}
