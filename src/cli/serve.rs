//! `serve`: the daemon, and the signals that steer it.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::logging;
use crate::daemon::Daemon;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};
use crate::system::signals::{self, Reload, Stop};

/// Runs until it is asked to stop, and then until the requests in flight have ended.
pub async fn serve(settings: Settings, sources: &Sources) -> Result<(), BoxError> {
    logging::start(&settings.log)?;
    let mut stop = Stop::listen()?;
    let mut reloads = Reload::listen()?;
    signals::survive_file_size_limit()?;
    warn_of(&settings);
    // Starting and reloading read files and wait for locks, which must hold up neither requests nor
    // signals.
    let daemon = tokio::select! {
        () = stop.next() => return Ok(()),
        daemon = spawn_blocking(|| Daemon::start(settings)) => Arc::new(daemon??),
    };
    let listen = daemon.proxy.settings().listen;
    let admin = daemon.proxy.settings().admin;
    if let Some(archive) = &daemon.proxy.fetcher.archive {
        tracing::info!(file = %archive.path.display(), "recording what sites send");
    }
    tracing::info!(%listen, %admin, ca_bundle = %daemon.proxy.leaves.bundle_path().display(), "ready");
    let reloading = async {
        while reloads.next().await.is_some() {
            let daemon = daemon.clone();
            let sources = sources.clone();
            _ = spawn_blocking(move || reload(&daemon, &sources)).await;
        }
    };
    tokio::select! {
        () = stop.next() => {}
        () = reloading => {}
    }
    tracing::info!("draining");
    let limit = daemon.proxy.settings().drain_timeout;
    if daemon.stop(tokio::time::timeout(limit, stop.next())).await {
        tracing::info!("stopped");
    } else {
        tracing::warn!(
            "stopped with requests in flight: `drain_timeout` passed, or a second signal came"
        );
    }
    Ok(())
}

fn reload(daemon: &Daemon, sources: &Sources) {
    match Settings::load(sources)
        .inspect(warn_of)
        .map_err(BoxError::from)
        .and_then(|settings| daemon.reload(settings))
    {
        Ok(unchanged) if unchanged.is_empty() => tracing::info!("settings reloaded"),
        Ok(unchanged) => {
            tracing::warn!(
                "settings reloaded, except `{}`, which only a restart changes",
                unchanged.join("`, `")
            )
        }
        Err(error) => {
            tracing::error!("settings not reloaded, and the old ones stay in force: {error}")
        }
    }
}

fn warn_of(settings: &Settings) {
    for warning in settings.warnings.iter() {
        tracing::warn!("{warning}");
    }
}
