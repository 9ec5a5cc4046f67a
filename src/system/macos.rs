//! What macOS does not share with Linux.

use super::ProxySettings;

pub fn proxy_settings() -> Option<ProxySettings> {
    let found = proxy_cfg::get_proxy_config().ok()??;
    let servers = found.proxies.iter();
    let simple_names = found.exclude_simple.then(|| "<local>".into());
    Some(ProxySettings {
        servers: servers
            .map(|(scheme, address)| format!("{scheme}={address}"))
            .collect(),
        exceptions: found.whitelist.into_iter().chain(simple_names).collect(),
    })
}
