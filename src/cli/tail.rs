//! `tail`: requests and their attempts, as they happen.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::admin_client::AdminClient;
use super::check::origin_of;
use super::output::{show, tell};
use super::table::{clock_time, short_span};
use crate::admin::{AttemptReport, RequestReport, TailReport, WaitReport};
use crate::net::stream::BoxError;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// So many earlier requests are shown first, as `tail` does for a file.
const EARLIER_REQUESTS: usize = 10;
/// If it remembers more unfinished requests than this, it forgets them, and may show their attempts
/// again.
const MAX_UNFINISHED: usize = 100_000;
const INDENT: &str = "          ";

pub async fn tail(admin: &AdminClient, host: Option<&str>, json: bool) -> Result<(), BoxError> {
    let host = host
        .map(origin_of)
        .transpose()?
        .map(|origin| origin.authority())
        .unwrap_or_default();
    let route = format!(
        "/api/tail?host={}",
        utf8_percent_encode(&host, NON_ALPHANUMERIC)
    );
    let mut after = None;
    let mut shown = Shown::default();
    loop {
        let range = after.map_or(format!("limit={EARLIER_REQUESTS}"), |cursor| {
            format!("after={cursor}")
        });
        let TailReport {
            cursor,
            is_complete,
            requests,
        } = admin.json(Method::GET, &format!("{route}&{range}")).await?;
        if after.is_some() && !is_complete {
            tell("requests come faster than they can be shown, so some may be left out");
        }
        let mut text = String::new();
        for request in requests {
            match json {
                true if request.state == "done" => {
                    text += &(serde_json::to_string(&request)? + "\n")
                }
                true => {}
                false => text += &shown.news_of(&request),
            }
        }
        if !show(text) {
            return Ok(());
        }
        after = Some(cursor);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// For each unfinished request, the number of the last attempt that has been shown.
#[derive(Default)]
struct Shown(HashMap<String, u32>);

impl Shown {
    fn news_of(&mut self, request: &RequestReport) -> String {
        let shown = self.0.remove(&request.id).unwrap_or(0);
        let mut text = headline(request);
        let attempts = request
            .attempts
            .iter()
            .filter(|attempt| attempt.number > shown && attempt.kind.is_some());
        let waits_before = |number| {
            request
                .waits
                .iter()
                .filter(move |wait| wait.before_attempt == number)
        };
        let mut latest = shown;
        for attempt in attempts {
            for wait in waits_before(attempt.number) {
                text += &wait_line(wait, &request.host);
            }
            // One plain attempt says no more than the headline.
            if request.attempts.len() > 1 || request.state != "done" || !is_plain(attempt) {
                text += &attempt_lines(attempt);
            }
            latest = attempt.number;
        }
        for wait in waits_before(latest + 1) {
            text += &wait_line(wait, &request.host);
        }
        for explanation in request.explanation.iter() {
            _ = writeln!(text, "{INDENT}{explanation}");
        }
        if request.state != "done" {
            if self.0.len() >= MAX_UNFINISHED {
                self.0.clear();
            }
            self.0.insert(request.id.clone(), latest);
        }
        text
    }
}

fn headline(request: &RequestReport) -> String {
    let RequestReport {
        id,
        method,
        url,
        seconds,
        ..
    } = request;
    let outcome = match (request.state.as_str(), request.status) {
        ("done", Some(status)) => format!("{status} in {}", short_span(*seconds)),
        ("done", None) => format!("no response in {}", short_span(*seconds)),
        (state, _) => format!("{state}, {} so far", short_span(*seconds)),
    };
    let cache = request
        .cache
        .iter()
        .filter(|&result| result != "miss")
        .map(|result| format!("cache {result}"));
    let own = request.own.then(|| "asked by the proxy".into());
    let findings = request
        .findings
        .iter()
        .filter(|&finding| request.reason.as_ref() != Some(finding));
    let notes: Vec<String> = [&outcome]
        .into_iter()
        .chain(&request.reason)
        .chain(findings)
        .cloned()
        .chain(cache)
        .chain(own)
        .collect();
    let time = clock_time(request.time.parse().unwrap_or_default());
    format!("{time}  {id}  {method} {url}  {}\n", notes.join(", "))
}

fn is_plain(attempt: &AttemptReport) -> bool {
    attempt.exit.is_none()
        && attempt.error.is_none()
        && attempt.headers.is_empty()
        && attempt.effects.is_empty()
}

fn wait_line(wait: &WaitReport, host: &str) -> String {
    let verb = if wait.ongoing { "has waited" } else { "waited" };
    let budget = wait
        .budget
        .iter()
        .filter(|&budget| budget != host)
        .map(|budget| format!(" in {budget}"));
    let cause = wait.caused_by.iter().map(|id| format!(", caused by {id}"));
    format!(
        "{INDENT}{verb} {} for {}{}\n",
        short_span(wait.seconds),
        wait.cause,
        budget.chain(cause).collect::<String>()
    )
}

fn attempt_lines(attempt: &AttemptReport) -> String {
    let status = attempt
        .status
        .map_or(String::new(), |status| format!("{status} "));
    let exit = attempt
        .exit
        .as_ref()
        .map_or(String::new(), |exit| format!(" through {exit}"));
    let kind = attempt.kind.as_deref().unwrap_or_default();
    let time = short_span(attempt.seconds);
    let headers = attempt
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}"));
    let effects = attempt
        .effects
        .iter()
        .map(|effect| format!("=> {}", effect.text));
    let details = attempt
        .error
        .iter()
        .cloned()
        .chain(headers)
        .chain(effects)
        .map(|line| format!("{INDENT}  {line}\n"));
    format!(
        "{INDENT}attempt {}{exit}: {status}{kind} in {time}\n{}",
        attempt.number,
        details.collect::<String>()
    )
}
