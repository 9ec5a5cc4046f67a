//! `attach`: what `run` does, for a scraper that is this command's parent. It serves the Python
//! package.
//!
//! The parent writes a line of settings and reads a line of variables. It then writes a line that
//! asks for the summary. If it dies instead, standard input closes, which ends this process too.

use std::collections::BTreeMap;
use std::io::stdin;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::session::{RunEnd, Session};
use crate::cli::output::show;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};
use crate::system::processes;
use crate::system::signals::Stop;

#[derive(Serialize)]
struct Ready<'a> {
    environment: BTreeMap<&'a str, &'a str>,
    status_page: String,
    notes: &'a [String],
}

#[derive(Deserialize)]
struct SummaryRequest {
    /// Whether the parent stopped while it kept refused requests to send again.
    has_parked_requests: bool,
}

#[derive(Serialize)]
struct SummaryReply {
    summary: String,
}

/// A JSON object with dotted keys.
pub fn read_keywords() -> Result<Vec<(String, config::Value)>, BoxError> {
    let line = stdin().lines().next().transpose()?.unwrap_or_default();
    let keywords: BTreeMap<String, config::Value> = serde_json::from_str(&line).map_err(
        |_| "the settings cannot be read; give finite numbers, text, bools or lists of those",
    )?;
    Ok(keywords.into_iter().collect())
}

pub async fn attach(settings: Settings, sources: &Sources, program: &str) -> Result<(), BoxError> {
    let mut stop = Stop::listen()?;
    let mut session = Session::open(settings, sources, program).await?;
    // The add-on routes a crawl's requests alone, and leaves those of its pipelines as they are.
    if program != "scrapy" {
        session.watch(processes::parent(), true);
    }
    answer(&Ready {
        environment: session
            .variables
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect(),
        status_page: session.status_page(),
        notes: &session.notes,
    });
    let (_never, interrupted) = watch::channel(false);
    let request = tokio::select! {
        request = tokio::task::spawn_blocking(read_summary_request) => request.ok().flatten(),
        () = stop.next() => None,
        never = session.follow(interrupted) => match never {},
    };
    if let Some(SummaryRequest {
        has_parked_requests,
    }) = request
    {
        let end = RunEnd {
            was_interrupted: false,
            has_succeeded: true,
            has_parked_requests,
        };
        answer(&SummaryReply {
            summary: session.sum_up(None, end).await,
        });
    }
    session.close().await;
    Ok(())
}

/// `None` if the parent has gone.
fn read_summary_request() -> Option<SummaryRequest> {
    let line = stdin().lines().next()?.ok()?;
    serde_json::from_str(&line).ok()
}

fn answer(message: &impl Serialize) {
    show(serde_json::to_string(message).expect("every key is text") + "\n");
}
