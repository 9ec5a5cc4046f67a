//! `attach`: what `run` does, for a scraper that is this command's parent. It serves the Python package.
//!
//! The parent writes a line of settings and reads a line of variables. It then writes any line to get the summary. If
//! it dies instead, standard input closes, which ends this process too.

use std::collections::BTreeMap;
use std::io::stdin;

use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::session::Session;
use crate::cli::show;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};

/// A JSON object with dotted keys.
pub fn read_keywords() -> Result<Vec<(String, config::Value)>, BoxError> {
    let line = stdin().lines().next().transpose()?.unwrap_or_default();
    let keywords: BTreeMap<String, config::Value> = serde_json::from_str(&line)
        .map_err(|_| "the settings cannot be read; give finite numbers, text, bools or lists of those")?;
    Ok(keywords.into_iter().collect())
}

pub async fn attach(settings: Settings, sources: &Sources, program: &str) -> Result<(), BoxError> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut session = Session::open(settings, sources, program).await?;
    let environment: BTreeMap<_, _> = session.variables.iter().cloned().collect();
    show(format!(
        "{}\n",
        json!({"environment": environment, "status_page": session.status_page(), "notes": session.notes})
    ));
    let (_never, interrupted) = watch::channel(false);
    let wants_summary = tokio::select! {
        line = tokio::task::spawn_blocking(|| stdin().lines().next()) => matches!(line, Ok(Some(Ok(_)))),
        _ = terminate.recv() => false,
        never = session.follow(interrupted) => match never {},
    };
    if wants_summary {
        show(format!("{}\n", json!({"summary": session.sum_up(None, false, true).await})));
    }
    session.close().await;
    Ok(())
}
