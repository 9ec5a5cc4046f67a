//! The JSON that goes to Redis and comes from it. `entry.lua` is its other half.

use serde::{Deserialize, Serialize};

use crate::fleet::Incoming;
use crate::fleet::protocol::{Appointment, Division, Id, Mail};
use crate::politeness::{FORGOTTEN_AFTER, Seconds};
use crate::state::record::{Record, unix_now};

/// In every value and message. Instances of different formats leave each other's alone, and keep to their shares.
pub const FORMAT: u32 = 1;
/// An entry with no record lasts this long after a claim, and two of the host's gaps besides.
const BARE_ENTRY_LIFE: Seconds = 600.0;
/// A record that is told again has aged on the way, and replaces Redis's only if it is better by this much.
const RETELLING_MARGIN: Seconds = 0.5;

/// What `entry.lua` is told.
#[derive(Serialize)]
pub struct Word<'a> {
    format: u32,
    from: Id,
    budget: &'a str,
    record: Record,
    margin: Seconds,
    keep: Seconds,
    memory: Seconds,
    claims: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    replacing: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    division: Option<Division>,
}

impl<'a> Word<'a> {
    pub fn new(from: Id, budget: &'a str, record: Record, is_retold: bool) -> Self {
        Self {
            format: FORMAT,
            from,
            budget,
            record: record.on_clock(unix_now(), 0.0),
            margin: if is_retold { RETELLING_MARGIN } else { 0.0 },
            keep: BARE_ENTRY_LIFE,
            memory: FORGOTTEN_AFTER,
            claims: false,
            replacing: None,
            division: None,
        }
    }

    pub fn claiming(self, replacing: Option<Id>, gap: Seconds) -> Self {
        Self { claims: true, replacing, keep: (BARE_ENTRY_LIFE + 2.0 * gap).min(FORGOTTEN_AFTER), ..self }
    }

    pub fn dividing(self, division: Division) -> Self {
        Self { division: Some(division), ..self }
    }
}

/// What `entry.lua` answers and publishes. Its moments are on Redis's clock.
#[derive(Deserialize)]
struct Bulletin {
    from: Id,
    budget: String,
    now: Seconds,
    record: Record,
    office: Option<Office>,
    division: Option<Division>,
}

#[derive(Deserialize)]
struct Office {
    steward: Id,
    term: Seconds,
    interval: Option<Seconds>,
}

#[derive(Serialize, Deserialize)]
pub struct Letter {
    pub format: u32,
    pub from: Id,
    pub budget: String,
    pub mail: Mail,
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("every key is text or a number")
}

pub fn read_letter(bytes: &[u8]) -> Option<Incoming> {
    let Letter { format, from, budget, mail } = serde_json::from_slice(bytes).ok()?;
    (format == FORMAT).then_some(Incoming::Mail { budget, from, mail })
}

pub fn read_news(bytes: &[u8], me: Id) -> Option<Incoming> {
    let news = read_bulletin(bytes)?;
    // Our own record comes back a little aged, and would pass for a longer pause.
    Some(if news.from == me { Bulletin { record: Record::default(), ..news } } else { news }.into())
}

/// An entry that cannot be read is treated as one of a later format.
pub fn read_answer(bytes: &[u8], budget: String) -> Incoming {
    read_bulletin(bytes).map_or(Incoming::Foreign { budget }, Incoming::from)
}

fn read_bulletin(bytes: &[u8]) -> Option<Bulletin> {
    serde_json::from_slice(bytes).ok().filter(|Versioned { format }| *format == FORMAT)?;
    serde_json::from_slice(bytes).ok().filter(|bulletin: &Bulletin| bulletin.record.is_sound())
}

impl From<Bulletin> for Incoming {
    fn from(Bulletin { budget, now, record, office, division, .. }: Bulletin) -> Self {
        let appointment = office.map(|Office { steward, term, interval }| Appointment { steward, term, interval });
        Self::Entry { budget, record: record.on_clock(now, unix_now()), appointment, division }
    }
}
