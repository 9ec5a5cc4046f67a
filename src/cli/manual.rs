//! `docs`: the manual is built in, so that a message can point to a page with no checkout at hand.

use clap::builder::{PossibleValue, PossibleValuesParser};

macro_rules! pages {
    ($($name:literal),*) => {
        &[$((concat!($name, ".md"), include_str!(concat!("../../docs/", $name, ".md")))),*]
    };
}

/// All but the architecture and the figures, which need the source.
const PAGES: &[(&str, &str)] = pages![
    "first-crawl",
    "install",
    "guides/scrapy",
    "guides/api",
    "guides/parser",
    "guides/failures",
    "guides/nightly",
    "guides/production",
    "python",
    "troubleshooting",
    "glossary",
    "commands",
    "settings",
    "clients",
    "diagnosis",
    "politeness",
    "share",
    "footprint",
    "budgets",
    "services",
    "identity",
    "robots",
    "cache",
    "warc",
    "pools",
    "http",
    "tls",
    "operation",
    "monitoring",
    "sidecar",
    "fleet",
    "bounds"
];

/// The pages link to each other by their files' names, so those are accepted too.
pub fn names() -> PossibleValuesParser {
    let value = |&(file, _): &(&'static str, _)| PossibleValue::new(name_of(file)).alias(file);
    PossibleValuesParser::new(PAGES.iter().map(value))
}

fn name_of(file: &str) -> &str {
    file.trim_end_matches(".md")
}

/// The page, or else the list of pages.
pub fn text(wanted: Option<&str>) -> String {
    let wanted = wanted.map(name_of);
    if let Some((_, page)) = PAGES.iter().find(|(file, _)| Some(name_of(file)) == wanted) {
        return page.to_string();
    }
    let mut list = String::from("`politeproxy docs PAGE` prints one of these:\n\n");
    for (file, page) in PAGES {
        let name = name_of(file);
        let title = page.lines().next().unwrap_or_default();
        list += &format!("  {name:<19}{}\n", title.trim_start_matches("# "));
    }
    list
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_page_for_users_is_built_in() {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
        for folder in ["", "guides/"] {
            for entry in std::fs::read_dir(docs.join(folder)).unwrap() {
                let file = entry.unwrap().file_name().into_string().unwrap();
                let Some(name) = file.strip_suffix(".md") else {
                    continue;
                };
                let is_built_in = text(Some(&format!("{folder}{name}"))).starts_with("# ");
                assert_eq!(
                    is_built_in,
                    !["architecture", "figures"].contains(&name),
                    "{name}"
                );
            }
        }
    }
}
