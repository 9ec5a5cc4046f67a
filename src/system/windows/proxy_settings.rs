//! The proxy of the user's Internet Options. Its values are read as Python reads them, whether or
//! not Windows is also to detect a proxy by itself.

use windows_registry::CURRENT_USER;

use crate::system::ProxySettings;

const KEY: &str = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings";

pub fn proxy_settings() -> Option<ProxySettings> {
    let key = CURRENT_USER.open(KEY).ok()?;
    if key.get_u32("ProxyEnable").ok()? == 0 {
        return None;
    }
    let list = |name| {
        let text = key.get_string(name).unwrap_or_default();
        text.split(';').map(|entry| entry.trim().into()).collect()
    };
    Some(ProxySettings {
        servers: list("ProxyServer"),
        exceptions: list("ProxyOverride"),
    })
}
