//! What a pool does in the background: following its file, and checking its exits.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Request, StatusCode, header};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep, timeout};

use super::dial::{DialTime, Dialer};
use super::pool::{Backend, Exit, ExitState, Pool, Suspect};
use super::provider_errors;
use super::route::{ExitHop, Route};
use crate::error::{AttemptError, ExitFault, Reason, Retryability, root_cause};
use crate::net::http1::Http1Client;
use crate::settings::{Check, LONGEST_TUNNEL_TIME};
use crate::system;

/// A file is read once it has looked the same twice, this far apart.
const POLL: Duration = Duration::from_millis(400);
/// The checked URL is a site too: it gets no more than one request in this time, however many exits
/// there are.
const CHECK_GAP: Duration = Duration::from_millis(200);
const CHECK_TIME: Duration = Duration::from_secs(10);

pub async fn follow_file(pool: Weak<Pool>) {
    let mut seen = None;
    let mut read = None;
    loop {
        sleep(POLL).await;
        let Some(pool) = pool.upgrade() else { return };
        let look = move || {
            let pool_config = pool.pool_config();
            let file = pool_config.settings.file.as_ref()?;
            let stamp = Some(stamp(&file.path));
            if stamp == seen && stamp != read {
                match file.read_again() {
                    Ok(new) if new.exits == file.exits && new.warnings == file.warnings => {}
                    Ok(new) => {
                        for warning in &new.warnings {
                            tracing::warn!(pool = pool.name, "{warning}");
                        }
                        let mut settings = pool_config.settings.clone();
                        settings.file = Some(new);
                        // If the settings were reloaded meanwhile, nothing changes, and the file is
                        // read again.
                        pool.reconfigure(settings, pool_config.tls.clone(), Some(&pool_config))
                            .then_some(())?;
                        tracing::info!(pool = pool.name, exits = pool.len(), "pool's list changed");
                    }
                    Err(problem) => {
                        tracing::warn!(pool = pool.name, "keeping the last good list: {problem}")
                    }
                }
            }
            Some((stamp, if stamp == seen { stamp } else { read }))
        };
        (seen, read) = tokio::task::spawn_blocking(look)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
    }
}

fn stamp(path: &Path) -> Option<(SystemTime, u64, u64, u64)> {
    let file = std::fs::metadata(path).ok()?;
    Some((
        file.modified().ok()?,
        file.len(),
        system::files::id_at(path).ok()?,
        system::files::change_mark(&file),
    ))
}

pub async fn check_exits(pool: Weak<Pool>, dialer: Arc<RwLock<Arc<Dialer>>>) {
    let mut last_round = None;
    while let Some(pool) = pool.upgrade() {
        let check = pool.pool_config().settings.check.clone();
        if let Some(check) = check
            .filter(|check| last_round.is_none_or(|at: Instant| at.elapsed() >= check.interval))
        {
            let dialer = dialer.read().clone();
            check_all(&pool, &check, &dialer).await;
            last_round = Some(Instant::now());
        }
        drop(pool);
        sleep(CHECK_GAP).await;
    }
}

/// An exit is blamed for not reaching the URL only if another did. A round ends early if the URL
/// refuses us.
async fn check_all(pool: &Pool, check: &Check, dialer: &Dialer) {
    let mut next = Instant::now();
    let is_unpaused = move |backend: &Backend| backend.health.state(next) != ExitState::Paused;
    let mut exits = pool.exits().into_iter().filter(is_unpaused).peekable();
    let mut checking = FuturesUnordered::new();
    let mut suspects = HashMap::new();
    let mut any_worked = false;
    while exits.peek().is_some() || !checking.is_empty() {
        tokio::select! {
            () = tokio::time::sleep_until(next), if exits.peek().is_some() => {
                next = Instant::now() + CHECK_GAP;
                checking.extend(exits.next().map(|Backend { exit, .. }| async move { (ask(pool, &exit, check, dialer).await, exit) }));
            }
            Some((outcome, exit)) = checking.next() => match outcome {
                Ok(StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => break,
                Ok(_) => {
                    any_worked = true;
                    pool.worked(&exit);
                }
                Err(AttemptError { exit_fault: None | Some(ExitFault::Unclear), failure, .. }) => _ = suspects.insert(exit.id, (exit, failure)),
                Err(AttemptError { exit_fault: Some(fault), failure, .. }) => pool.failed(&Suspect { exit, fault, is_trial: true, cause: failure.message }),
            }
        }
    }
    for (exit, failure) in suspects.into_values().filter(|_| any_worked) {
        pool.failed(&Suspect {
            exit,
            fault: ExitFault::Unclear,
            is_trial: true,
            cause: failure.message,
        });
    }
}

async fn ask(
    pool: &Pool,
    exit: &Arc<Exit>,
    check: &Check,
    dialer: &Dialer,
) -> Result<StatusCode, AttemptError> {
    let hop = Some(ExitHop::new(exit.clone(), pool.pool_config(), None));
    let route = Route::plain(check.origin.clone(), hop);
    let time = DialTime {
        socket: CHECK_TIME,
        whole: LONGEST_TUNNEL_TIME,
    };
    let (dialled, _) = dialer.open_for_http(&route, None, time).await?;
    let request = Request::get(&check.path)
        .header(header::HOST, check.origin.host_field())
        .header(
            header::USER_AGENT,
            concat!("politeproxy/", env!("CARGO_PKG_VERSION")),
        );
    let (head, ()) = request
        .body(())
        .expect("the URL was checked with the settings")
        .into_parts();
    let asking = async {
        Http1Client::new(dialled.stream)
            .ask(&route.address(&head))
            .await
    };
    let failed = |cause: &str| {
        let message = format!("The check through {} failed ({cause}).", exit.label);
        AttemptError::sent(Reason::UpstreamProxy, Retryability::Transient, message)
    };
    let answer = timeout(CHECK_TIME, asking)
        .await
        .map_err(|_| failed("no answer"))?;
    let response = answer.map_err(|error| failed(&root_cause(&error)))?;
    provider_errors::judge(&route, &response).map(|()| response.status())
}
