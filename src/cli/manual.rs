//! `docs`: the manual is built in, so that a message can point to a page with no checkout at hand.

use clap::builder::PossibleValuesParser;

macro_rules! pages {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../docs/", $name, ".md")))),*]
    };
}

const PAGES: &[(&str, &str)] = pages!["first-crawl", "clients", "fleet"];

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(PAGES.iter().map(|(name, _)| name))
}

/// The page, or else the list of pages.
pub fn text(wanted: Option<&str>) -> String {
    if let Some((_, page)) = PAGES.iter().find(|(name, _)| Some(*name) == wanted) {
        return page.to_string();
    }
    let mut list = String::from("`politeproxy docs PAGE` prints one of these:\n\n");
    for (name, page) in PAGES {
        let title = page.lines().next().unwrap_or_default();
        list += &format!("  {name:<19}{}\n", title.trim_start_matches("# "));
    }
    list
}
