//! What the manual says of each key.

use std::sync::LazyLock;

use regex::Regex;

static LINK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[([^\[\]]+)\]\([^)]+\)").expect("the pattern is valid"));

/// The last cell of the row whose first cell names `key`. The top level has no `table`.
pub fn of(table: Option<&str>, key: &str) -> Option<String> {
    let name = format!("`{key}`");
    let mut rows = text_on(table)?.lines().filter_map(|line| {
        let cells = line.strip_prefix('|')?.strip_suffix('|')?;
        Some((cells.split('|').next()?, cells.rsplit('|').next()?))
    });
    let (keys, meaning) = rows.find(|(keys, _)| keys.contains(&name))?;
    // An editor cannot follow a link to another page of the manual.
    let meaning = LINK.replace_all(meaning.trim(), "$1");
    Some(format!("{}: {meaning}", keys.trim()))
}

fn text_on(table: Option<&str>) -> Option<&'static str> {
    let heading = match table {
        Some("pools") => return Some(include_str!("../../docs/pools.md")),
        Some("fleet") => return Some(include_str!("../../docs/fleet.md")),
        Some(name) => format!("[{name}]"),
        None => "Top level".into(),
    };
    let mut sections = include_str!("../../docs/settings.md").split("\n## ");
    sections.find(|section| {
        section
            .lines()
            .next()
            .is_some_and(|line| line.contains(&heading))
    })
}
