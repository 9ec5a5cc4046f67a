//! Finds a date in a URL.

use std::ops::RangeInclusive;

use super::query::{Query, has_word};

const YEARS: RangeInclusive<i32> = 1900..=2999;
const MONTH_NAMES: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
/// From 2001 to 2286.
const STAMP_DIGITS: usize = 10;

/// Counted from January of the year 0.
pub type Month = i32;

pub struct Date {
    pub year: i32,
    /// From 1 to 12.
    pub month: Option<i32>,
    /// Where its year begins in the URL.
    pub at: usize,
    /// Whether it is in seconds since 1970.
    pub is_a_stamp: bool,
}

impl Date {
    /// The latest in `url`, which `query` is made of.
    pub fn find(url: &str, query: &Query<'_>) -> Option<Self> {
        let dates = numbers(url).filter_map(|(at, digits)| Self::read(url, at, digits, query));
        dates.max_by_key(|date| (date.as_month(), std::cmp::Reverse(date.at)))
    }

    pub fn as_month(&self) -> Month {
        self.year * 12 + self.month.unwrap_or(1) - 1
    }

    fn read(url: &str, at: usize, digits: &str, query: &Query<'_>) -> Option<Self> {
        let (before, after) = (&url[..at], &url[at + digits.len()..]);
        if digits.len() == STAMP_DIGITS {
            let name = before.strip_suffix('=')?.rsplit(['?', '&']).next()?;
            let is_time = ["time", "date", "day", "month"]
                .iter()
                .any(|word| has_word(name, word));
            let stamp =
                jiff::Timestamp::from_second(digits.parse().ok().filter(|_| is_time)?).ok()?;
            let day = jiff::tz::Offset::UTC.to_datetime(stamp);
            return Some(Self {
                year: day.year().into(),
                month: Some(day.month().into()),
                at,
                is_a_stamp: true,
            });
        }
        let year = digits
            .get(..4)?
            .parse()
            .ok()
            .filter(|year| YEARS.contains(year))?;
        let month = match digits.len() {
            4 => match month_beside(before, after).or_else(|| month_parameter(query)) {
                // As in the 13th page of thread 2030.
                None if after.as_bytes().get(1).is_some_and(u8::is_ascii_digit)
                    && !after.starts_with('%') =>
                {
                    return None;
                }
                month => month,
            },
            6 | 8 => Some(month(&digits[4..6])?),
            _ => return None,
        };
        Some(Self {
            year,
            month,
            at,
            is_a_stamp: false,
        })
    }
}

/// Each run of digits, and where it begins. The digits of an escape are no part of one.
fn numbers(url: &str) -> impl Iterator<Item = (usize, &str)> {
    let bytes = url.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        while !bytes.get(at)?.is_ascii_digit() {
            at += if bytes[at] == b'%' { 3 } else { 1 };
        }
        let start = at;
        at += bytes[at..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        Some((start, &url[start..at]))
    })
}

/// As in `2027-03`, `2027/march`, `03-2027` or `15.03.2027`.
fn month_beside(before: &str, after: &str) -> Option<i32> {
    let is_mark = |c: char| !c.is_ascii_alphanumeric();
    let marks = ["-", "/", "_", ".", "%2F"];
    let next = marks.iter().find_map(|mark| after.strip_prefix(mark));
    let last = marks.iter().find_map(|mark| before.strip_suffix(mark));
    let next = next.and_then(|text| month(text.split(is_mark).next()?));
    next.or_else(|| month(last?.rsplit(is_mark).next()?))
}

fn month_parameter(query: &Query<'_>) -> Option<i32> {
    let mut named = query.parameters.iter().filter(|one| {
        has_word(one.name, "month") || ["m", "mo", "mon"].iter().any(|word| one.is_named(word))
    });
    named.find_map(|one| month(one.value))
}

fn month(text: &str) -> Option<i32> {
    let is_named = |name: &&str| {
        text.get(..3)
            .is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    let named = || Some(MONTH_NAMES.iter().position(is_named)? as i32 + 1);
    let number = text.parse().ok().or_else(named);
    number.filter(|number| (1..=12).contains(number))
}
