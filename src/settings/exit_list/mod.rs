//! Lists of upstream proxies, as providers hand them out and people save them.

mod cells;
mod columns;
mod header;
mod listed;
mod rows;

use std::collections::HashSet;
use std::path::Path;

use cells::DELIMITERS;
pub use listed::ListedExit;
use listed::RowFault;
use rows::RowReader;

use super::exit::Dialect;
use crate::util::files;

const MAX_EXITS: usize = 100_000;
/// A message names no more wrong lines than this.
const LINES_REPORTED: usize = 5;

pub fn read_file(path: &Path) -> Result<String, String> {
    files::read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

pub fn parse_file(path: &Path, text: &str, dialect: Dialect) -> Result<Vec<ListedExit>, String> {
    let mut reader = RowReader::new(dialect);
    let lines: Vec<&str> = text.lines().map(tidy).collect();
    // A spreadsheet pads every row with delimiters. If only some rows end in one, it belongs to a
    // password.
    let filled = lines.iter().filter(|line| !line.is_empty());
    let is_padded =
        filled.clone().count() > 1 && filled.clone().all(|line| line.ends_with(DELIMITERS));
    let lines = lines.iter().map(|line| {
        if is_padded {
            line.trim_end_matches(DELIMITERS)
        } else {
            line
        }
    });
    let rows = lines
        .zip(1..)
        .map(|(line, number)| reader.line(line, number));
    collect("line", rows).map_err(|problem| format!("{}: {problem}", path.display()))
}

/// Parses entries from the settings themselves, where no line may be skipped as a title.
pub fn parse_entries(entries: &[String], dialect: Dialect) -> Result<Vec<ListedExit>, String> {
    let reader = RowReader::new(dialect);
    collect(
        "entry",
        entries
            .iter()
            .map(|entry| reader.entries(entry.trim()).map_err(RowFault::Row)),
    )
}

fn collect(
    noun: &str,
    rows: impl Iterator<Item = Result<Vec<ListedExit>, RowFault>>,
) -> Result<Vec<ListedExit>, String> {
    let mut exits = Vec::new();
    let mut problems = Vec::new();
    for (row, number) in rows.zip(1..) {
        match row {
            Ok(found) => exits.extend(found),
            Err(RowFault::Row(problem)) => problems.push((number, problem)),
            Err(RowFault::Header(message)) => return Err(message),
        }
    }
    let mut told: Vec<String> = problems
        .iter()
        .take(LINES_REPORTED)
        .map(|(number, problem)| format!("{noun} {number} {problem}"))
        .collect();
    told.extend(
        (problems.len() > LINES_REPORTED)
            .then(|| format!("{} more are wrong", problems.len() - LINES_REPORTED)),
    );
    match without_repeats(exits) {
        _ if !told.is_empty() => Err(told.join(". Also, ")),
        exits if exits.is_empty() => Err("no upstream proxy is listed; list at least one".into()),
        exits if exits.len() > MAX_EXITS => Err(format!(
            "over {MAX_EXITS} upstream proxies are listed; list fewer"
        )),
        exits => Ok(exits),
    }
}

pub fn without_repeats(mut exits: Vec<ListedExit>) -> Vec<ListedExit> {
    let mut seen = HashSet::new();
    exits.retain(|exit| seen.insert(exit.address.clone()));
    exits
}

/// Without its comment, and the spaces around it. A leading tab is an empty column.
fn tidy(line: &str) -> &str {
    let text = line.trim();
    let after_hash = text.trim_start_matches('"').strip_prefix('#');
    let is_comment = after_hash
        .is_some_and(|rest| !rest.trim_start_matches('"').starts_with([',', ';']))
        || ["//", "; ", "```"]
            .iter()
            .any(|mark| text.starts_with(mark));
    let is_blank = text
        .chars()
        .all(|c| DELIMITERS.contains(&c) || matches!(c, ' ' | '"' | '-'));
    if is_comment || is_blank || text.starts_with("sep=") {
        return "";
    }
    let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| {
        // After a tab or a delimiter it may begin a password, and within quotes belong to one.
        let before = &line[..at];
        let opens_cell =
            before.trim_end_matches(' ').ends_with(DELIMITERS) && !line[at + 1..].starts_with(' ');
        before.ends_with([' ', '\t'])
            && !opens_cell
            && before.matches('"').count().is_multiple_of(2)
    });
    line[..comment.unwrap_or(line.len())]
        .trim_end()
        .trim_start_matches(|c: char| c.is_whitespace() && c != '\t')
}

#[cfg(test)]
mod tests;
