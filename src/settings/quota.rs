//! The value of `quota`: a count that the user knows, and the site does not send.

use std::time::Duration;

use config::ValueKind;

use super::show::{Show, show};
use super::values::{self, Invalid, LONGEST_DURATION};

const DAY: u64 = 86_400;
/// A site's month may be any of the calendar's, so ours is the longest.
const MONTH: u64 = 31 * DAY;
const UNITS: [(&str, u64); 7] = [
    ("year", 365 * DAY + DAY / 4),
    ("month", MONTH),
    ("week", 7 * DAY),
    ("day", DAY),
    ("h", 3600),
    ("min", 60),
    ("s", 1),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub count: u32,
    /// Whole seconds.
    pub period: Duration,
}

impl Quota {
    /// One for each period, the shortest first.
    pub(super) fn parse_list(value: &ValueKind) -> Result<Vec<Self>, Invalid> {
        let what = r#"a count and a period from a second to a year, such as "1000/day" or "100/15min", or a list of them"#;
        let one = |item: &ValueKind| values::scalar(item, what, Self::read);
        let mut quotas = match value {
            ValueKind::String(text) if text.trim() == "none" => Vec::new(),
            // Its commas may be those of "1,000/day".
            ValueKind::String(text) if text.matches('/').count() <= 1 && !text.is_empty() => {
                vec![one(value)?]
            }
            _ => values::list(value, one)?,
        };
        quotas.sort_by_key(|quota| (quota.period, quota.count));
        quotas.dedup_by_key(|quota| quota.period);
        Ok(quotas)
    }

    fn read(text: &str) -> Option<Self> {
        let (count, period) = text.split_once('/')?;
        let count = count.trim().parse().ok().filter(|&count| count > 0)?;
        let period = period.trim().to_ascii_lowercase();
        let period = match period.trim_end_matches('s').strip_suffix("month") {
            Some("") => Duration::from_secs(MONTH),
            Some(months) => Duration::from_secs(MONTH).checked_mul(months.trim().parse().ok()?)?,
            None => values::parse_period(&period)?,
        };
        let is_sound =
            !period.is_zero() && period.subsec_nanos() == 0 && period <= LONGEST_DURATION;
        is_sound.then_some(Self { count, period })
    }
}

impl std::fmt::Display for Quota {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seconds = self.period.as_secs();
        let fits = |(_, length): &(&str, u64)| seconds.is_multiple_of(*length);
        let (unit, length) = UNITS.into_iter().find(fits).unwrap_or(("s", 1));
        match seconds / length {
            1 => write!(f, "{}/{unit}", self.count),
            units => write!(f, "{}/{units}{unit}", self.count),
        }
    }
}

show! {
    Quota => |value| format!("\"{value}\"");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let quotas = Quota::parse_list(&text.into());
        quotas
            .map(|quotas| quotas.show())
            .map_err(|error| error.problem)
    }

    #[test]
    fn a_quota_is_read_as_people_write_it() {
        for (text, shown) in [
            ("1000/day", r#"["1000/day"]"#),
            ("1000 / 24 hours", r#"["1000/day"]"#),
            ("100/15min", r#"["100/15min"]"#),
            ("5000/Month", r#"["5000/month"]"#),
            ("1000/day, 10/s, 900/24h", r#"["10/s", "900/day"]"#),
            ("none", "[]"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(shown), "{text}");
        }
    }

    #[test]
    fn a_wrong_quota_is_told_its_form() {
        for text in [
            "1000",
            "0/day",
            "1.5/day",
            "5/100ms",
            "5/2years",
            "5/fortnight",
        ] {
            assert!(read(text).unwrap_err().contains("1000/day"), "{text}");
        }
        assert!(read("1,000/day").unwrap_err().contains("write 1000"));
    }
}
