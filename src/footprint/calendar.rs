//! A calendar whose "next" link leads a crawl ever further into the future.

use std::collections::{BTreeMap, BTreeSet};

use super::date::{Date, Month};
use super::pattern::{example, literal, with_any_numbers};
use super::query::Query;
use super::recent::key;
use super::waste::{Waste, WasteKind};
use crate::net::url_path::{PathPattern, UrlPath};

const MAX_PLACES: usize = 16;
const MAX_TAILS: usize = 16;
const MAX_MONTHS: usize = 64;
const LONGEST_PREFIX: usize = 200;
/// A crawl must have taken this many steps into the future. A step is of up to a quarter.
const LEAST_STEPS: usize = 12;
const LONGEST_STEP: Month = 3;
/// A step of a year counts as so many, but only after a word that begins as one of these.
const STEPS_IN_A_YEAR: usize = 3;
const YEAR_WORDS: [&str; 6] = ["calend", "kalend", "year", "jahr", "date", "agenda"];
/// Ids pass through numbers that look like dates, but then through many that do not.
const DATES_PER_OTHER: u64 = 10;

/// The URLs that have a date at one place.
struct Place {
    /// The pattern for what comes before the year.
    prefix: String,
    /// It matches whatever a rule for the place would deny.
    covered: PathPattern,
    is_a_stamp: bool,
    /// The first of those that are to come.
    months: BTreeSet<Month>,
    furthest: Month,
    furthest_url: String,
    pages: u64,
    undated: u64,
    /// What follows the date in the far future, where only the calendar itself has pages.
    own_tails: BTreeSet<u64>,
    /// What follows it in the past, as the title of a post does, with its earliest year.
    past_tails: BTreeMap<u64, i32>,
}

#[derive(Default)]
pub struct Calendar(Vec<Place>);

impl Calendar {
    pub fn note(&mut self, url: &str, query: &Query<'_>, now: Month) {
        let Some(date) = Date::find(url, query) else {
            if !self.0.is_empty() {
                let path = UrlPath::new(url);
                for place in &mut self.0 {
                    place.undated += u64::from(place.covered.matches(&path));
                }
            }
            return;
        };
        let month = date.as_month();
        if date.at > LONGEST_PREFIX {
            return;
        }
        let prefix = prefix(&url[..date.at]);
        // The number is part of a secret.
        if prefix.ends_with('*') {
            return;
        }
        let place = self.place(prefix, date.is_a_stamp);
        let words = url[date.at..].split(|c: char| !c.is_ascii_alphabetic());
        let words = words.filter(|word| !word.is_empty());
        let tail = words.fold(0, |sum, word| key((sum, word)));
        if month <= now {
            if place.past_tails.len() < MAX_TAILS || place.past_tails.contains_key(&tail) {
                let earliest = place.past_tails.entry(tail).or_insert(date.year);
                *earliest = date.year.min(*earliest);
            }
            return;
        }
        if date.year > now / 12 + 1 && place.own_tails.len() < MAX_TAILS {
            place.own_tails.insert(tail);
        }
        place.pages += 1;
        place.months.insert(month);
        if place.months.len() > MAX_MONTHS {
            place.months.pop_last();
        }
        if month > place.furthest {
            place.furthest = month;
            url.clone_into(&mut place.furthest_url);
        }
    }

    fn place(&mut self, prefix: String, is_a_stamp: bool) -> &mut Place {
        let places = &mut self.0;
        let known = places.iter().position(|place| place.prefix == prefix);
        let index = known.unwrap_or_else(|| {
            places.sort_by_key(|place| std::cmp::Reverse(place.months.len()));
            places.truncate(MAX_PLACES - 1);
            places.push(Place {
                covered: PathPattern::new(format!("{prefix}20").as_bytes()),
                prefix,
                is_a_stamp,
                months: BTreeSet::new(),
                furthest: 0,
                furthest_url: String::new(),
                pages: 0,
                undated: 0,
                own_tails: BTreeSet::new(),
                past_tails: BTreeMap::new(),
            });
            places.len() - 1
        });
        &mut places[index]
    }

    pub fn waste(&self, now: Month) -> Option<Waste> {
        let year = now / 12;
        let next_year = year + 1;
        let has_dates = |place: &&Place| place.pages >= DATES_PER_OTHER * place.undated;
        let places: Vec<&Place> = self.0.iter().filter(has_dates).collect();
        let is_far = |place: &&&Place| place.furthest / 12 > next_year;
        let mut far = places.iter().filter(is_far);
        let walked = far.find(|place| place.steps() >= LEAST_STEPS)?;
        // The calendar's other views would be the next trap.
        let views = places.iter().filter(|place| place.steps() > 1);
        let deny = views.clone().flat_map(|place| place.rule(year)).collect();
        let pages: u64 = views.map(|place| place.pages).sum();
        let cure = match (walked.is_a_stamp, walked.first_year_of_posts()) {
            (true, _) => "the rule denies all its links to a date".into(),
            (_, Some(_)) => format!("the rule ends it after {next_year}"),
            _ => format!(
                "the rule keeps {year} and {next_year}, and you can add the years that you need"
            ),
        };
        let reached = walked.furthest / 12;
        let text =
            format!("{pages} pages were of a calendar's future, as far as {reached}; {cure}");
        Some(Waste {
            example: Some(example(&walked.furthest_url)),
            deny,
            ..Waste::new(WasteKind::Calendar, text)
        })
    }
}

impl Place {
    fn rule(&self, year: i32) -> Vec<String> {
        let prefix = &self.prefix;
        if self.is_a_stamp {
            return vec![prefix.clone()];
        }
        let Some(first_year) = self.first_year_of_posts() else {
            let kept = [year, year + 1].map(|kept| format!("!{prefix}{kept}"));
            return [format!("{prefix}20")].into_iter().chain(kept).collect();
        };
        // The past holds real pages. A denied decade at either end is more than any link leaps.
        let last_decade = (year + 1) / 10 + 1;
        let first_decade = first_year.min(2000) / 10 - 1;
        let fences = (year + 2..last_decade * 10).chain([last_decade, first_decade]);
        fences.map(|start| format!("{prefix}{start}")).collect()
    }

    /// Set if pages other than the calendar's own have dates here.
    fn first_year_of_posts(&self) -> Option<i32> {
        let posts = self
            .past_tails
            .iter()
            .filter(|(tail, _)| !self.own_tails.contains(tail));
        posts
            .map(|(_, &year)| year)
            .min()
            .filter(|_| !self.own_tails.is_empty())
    }

    /// The most that follow each other.
    fn steps(&self) -> usize {
        let mut words = self.prefix.rsplit(|c: char| !c.is_ascii_alphabetic());
        let word = words
            .find(|word| !word.is_empty())
            .unwrap_or_default()
            .to_ascii_lowercase();
        let speaks_of_dates = ["y", "yr", "cal"].contains(&&*word)
            || YEAR_WORDS.iter().any(|start| word.starts_with(start));
        let pairs = self.months.iter().zip(self.months.iter().skip(1));
        let steps = pairs.map(|(earlier, later)| match later - earlier {
            ..=LONGEST_STEP => 1,
            ..=12 if speaks_of_dates => STEPS_IN_A_YEAR,
            _ => 0,
        });
        let runs = steps.scan(0, |run, steps| {
            *run = if steps == 0 { 0 } else { *run + steps };
            Some(*run)
        });
        runs.max().unwrap_or(0)
    }
}

/// The other numbers, and any other parameters, may be anything.
fn prefix(before_year: &str) -> String {
    let Some((path, query)) = before_year.split_once('?') else {
        return with_any_numbers(&literal(before_year));
    };
    let (others, parameter) = match query.rsplit_once('&') {
        Some((_, last)) => ("*&", last),
        None => ("", query),
    };
    with_any_numbers(&format!("{}?{others}{}", literal(path), literal(parameter)))
}
