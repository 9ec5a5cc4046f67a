//! Whether a run uses the running daemon or a private one. Neither may send direct what was meant
//! for a proxy.

use crate::cli::admin_client::AdminError;
use crate::cli::output::tell;
use crate::cli::running::Running;
use crate::cli::surroundings::Surroundings;
use crate::net::stream::BoxError;
use crate::settings::{Settings, Sources};
use crate::system::NULL_DEVICE;

pub enum Choice {
    Shared(Box<Running>),
    /// `reason` goes on from the words "a private daemon".
    Private {
        reason: String,
    },
}

pub async fn choose(
    settings: &Settings,
    sources: &Sources,
    around: &Surroundings,
) -> Result<Choice, BoxError> {
    let way_out = format!("or pass --config {NULL_DEVICE} for a private one");
    let cure = format!("set it for that daemon, {way_out}");
    let would_go_direct =
        !settings.offline && settings.pools.is_empty() && !settings.rules.has_own_route();
    let admin = around.admin(settings);
    let private = |reason: String, other_has_pools: bool| {
        if would_go_direct && (other_has_pools || around.outer_may_have_pools) {
            return Err(format!(
                "this needs a private daemon{reason}, which would lack any pools or upstream proxy of the other one; name them with \
                 --config or POLITEPROXY_UPSTREAM, or set POLITEPROXY_DEFAULTS__POOL=direct to go direct"
            )
            .into());
        }
        Ok(Choice::Private { reason })
    };
    if sources.settings_file().is_some() {
        return private(String::new(), false);
    }
    let daemon = match Running::read(&admin.without_strangers()).await {
        Ok(daemon) => daemon,
        Err(AdminError::NoAnswer(..) | AdminError::NotOurs(_)) => {
            return private(format!(", as none answers at {}", admin.address), false);
        }
        Err(stranger @ AdminError::Stranger(_)) => {
            tell(stranger);
            let has_pools = Running::read(&admin)
                .await
                .is_ok_and(|daemon| !daemon.info.pools.is_empty());
            return private(String::new(), has_pools);
        }
        Err(error) => {
            return Err(format!("{error}, {way_out}").into());
        }
    };
    let has_pools = !daemon.info.pools.is_empty();
    if needs_own_daemon(settings, sources) {
        return private(
            ", for these flags, with none of the running one's settings".into(),
            has_pools,
        );
    }
    daemon
        .check_route(settings)
        .map_err(|problem| format!("{problem}; {cure}"))?;
    if let Some((problem, _)) = around.shortfall(&daemon) {
        return private(
            format!(", with none of the running one's settings, as that {problem}"),
            has_pools,
        );
    }
    around.explain_route(&daemon.info.default_pool);
    for (name, _) in sources
        .environment
        .iter()
        .filter(|(name, _)| name.starts_with("POLITEPROXY_DEFAULTS__"))
    {
        tell(format!("{name} does not reach the running daemon; {cure}"));
    }
    Ok(Choice::Shared(Box::new(daemon)))
}

/// These change what a daemon does for all its clients.
fn needs_own_daemon(settings: &Settings, sources: &Sources) -> bool {
    settings.offline
        || settings.warc.is_some()
        || !settings.crawled.is_everything()
        || sources.asks_more_of_a_daemon()
}
