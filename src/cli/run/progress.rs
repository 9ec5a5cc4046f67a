//! What a long `run` says on a terminal while it goes on. The scraper writes there too, so these
//! are whole lines, and none is drawn over.

use std::collections::HashMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::tally::{HostTally, Tally};
use crate::admin::HostReport;
use crate::cli::table::{clock_time, counted, rate, span};
use crate::politeness::Constraint;

/// A line of progress comes after a tenth of the time so far, within these bounds.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// A shorter pause is over before anyone wonders, and an end that moves by less is the same pause.
const NOTABLE_SECONDS: f64 = 3.0;
const MAX_NOTICES: usize = 5;
const A_DAY: f64 = 86_400.0;

#[derive(Default)]
pub struct Progress {
    /// The time of the last line, and the pages until then.
    last_line: (Duration, u64),
    /// When each pause that has been announced ends, in seconds of the run.
    announced: HashMap<String, f64>,
}

impl Progress {
    /// `is_interrupted` is for the moment after Ctrl-C, when the scraper may be waiting for
    /// requests that are held.
    pub fn lines(&mut self, tally: &Tally, elapsed: Duration, is_interrupted: bool) -> Vec<String> {
        let hosts = tally.hosts();
        let now = elapsed.as_secs_f64();
        self.announced
            .retain(|_, end| *end > now && !is_interrupted);
        let is_news = |host: &&HostReport| {
            let end = now + host.pause_seconds;
            let known = self.announced.get(&host.host);
            let is_news = host.pause_seconds >= NOTABLE_SECONDS
                && known.is_none_or(|known| end > known + NOTABLE_SECONDS);
            self.announced
                .extend(is_news.then(|| (host.host.clone(), end)));
            is_news
        };
        let mut lines = stop_notices(hosts.iter().map(|host| &host.report).filter(is_news));
        let waiting: usize = hosts.iter().map(|host| host.report.queued).sum();
        if is_interrupted && waiting > 0 {
            let requests = counted(waiting as u64, "request");
            lines.push(format!("the proxy still holds {requests}; if the scraper waits for them, press Ctrl-C again"));
        }
        if elapsed - self.last_line.0 >= (elapsed / 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL) {
            lines.push(self.line(&hosts, elapsed, waiting));
        }
        lines
    }

    fn line(&mut self, hosts: &[&HostTally], elapsed: Duration, waiting: usize) -> String {
        let all = HostTally::sum(hosts.iter().copied());
        let pages = all.change.delivered;
        let (before, earlier) = self.last_line;
        self.last_line = (elapsed, pages);
        let pace = rate(pages.saturating_sub(earlier) as f64 / (elapsed - before).as_secs_f64());
        let longest_queue = hosts
            .iter()
            .map(|host| &host.report)
            .max_by_key(|host| host.queued);
        let cause = longest_queue
            .filter(|host| host.queued > 0 && host.constraint != Constraint::None.as_str())
            .map(|host| {
                let end = if host.pause_seconds > 0.0 {
                    format!(" {}", until(host.pause_seconds))
                } else {
                    String::new()
                };
                format!("; {} is held by {}{end}", host.host, host.constraint)
            });
        let time = span(elapsed.as_secs_f64());
        let pages = counted(pages, "page");
        let lost = all.lost_urls();
        format!(
            "{time}: {pages}, {pace}, {lost} lost, {waiting} waiting{}",
            cause.unwrap_or_default()
        )
    }
}

/// A line for each of these hosts that is paused or blocked.
pub fn stop_notices<'a>(hosts: impl Iterator<Item = &'a HostReport>) -> Vec<String> {
    let stopped: Vec<_> = hosts
        .filter(|host| host.pause_seconds >= NOTABLE_SECONDS && host.observed.is_none())
        .collect();
    let notice = |host: &&HostReport| {
        let request = host
            .stopped_by
            .as_ref()
            .map_or(String::new(), |id| format!(" (request {id})"));
        format!(
            "{} is {} {}{request}. {}",
            host.host,
            host.state,
            until(host.pause_seconds),
            host.explanation
        )
    };
    let rest = (stopped.len() > MAX_NOTICES)
        .then(|| format!("{} more are paused or blocked", stopped.len() - MAX_NOTICES));
    stopped
        .iter()
        .take(MAX_NOTICES)
        .map(notice)
        .chain(rest)
        .collect()
}

fn until(seconds: f64) -> String {
    let end = SignedDuration::try_from_secs_f64(seconds)
        .and_then(|wait| Timestamp::now().checked_add(wait));
    match end {
        Ok(end) if seconds < A_DAY => {
            format!("until {}, {} from now", clock_time(end), span(seconds))
        }
        _ if span(seconds).starts_with("until") => span(seconds),
        _ => format!("for another {}", span(seconds)),
    }
}
