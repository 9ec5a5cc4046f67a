//! `docs`: the manual is built in, so that a message can point to a page with no checkout at hand.

use clap::builder::PossibleValuesParser;

macro_rules! pages {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../docs/", $name, ".md")))),*]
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
