//! What a JVM needs, since it reads none of the usual variables: options, and a trust store.

use std::net::SocketAddr;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::output::tell;

pub const VARIABLE: &str = "JAVA_TOOL_OPTIONS";
/// Our options stand between two of these.
const MARK: &str = "-Dpoliteproxy=1";

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// Java's default password, and the text that the format appends to it. They protect nothing here.
const PASSWORD: &str = "changeit";
const SALT: &[u8] = b"Mighty Aphrodite";

/// The user's options, and ours after them. Java would forget a proxy or a trust store of the
/// user's own if ours followed it, so those stay in force.
pub fn options(proxy: SocketAddr, trust_store: &str) -> String {
    let inherited = std::env::var(VARIABLE).unwrap_or_default();
    let own = inherited
        .split(MARK)
        .step_by(2)
        .map(str::trim)
        .collect::<Vec<_>>()
        .join(" ");
    let mut options = format!("{} {MARK}", own.trim());
    if own.to_lowercase().contains("proxyhost=") {
        tell(format!(
            "{VARIABLE} names a proxy, so Java goes round this one; give it as POLITEPROXY_UPSTREAM instead"
        ));
    } else {
        for scheme in ["http", "https"] {
            options += &format!(
                " -D{scheme}.proxyHost={} -D{scheme}.proxyPort={}",
                proxy.ip(),
                proxy.port()
            );
        }
        // Unless told otherwise, Java skips the proxy for loopback.
        options += &format!(" -Dhttp.nonProxyHosts={}", exempt_hosts());
    }
    if own.contains("-Djavax.net.ssl.trustStore=") {
        tell(format!(
            "{VARIABLE} names a trust store, so Java distrusts the proxy; give its roots as SSL_CERT_FILE instead"
        ));
    } else {
        options += &format!(" \"-Djavax.net.ssl.trustStore={trust_store}\"");
    }
    format!("{} {MARK}", options.trim())
}

fn exempt_hosts() -> String {
    let no_proxy = std::env::var("no_proxy")
        .or_else(|_| std::env::var("NO_PROXY"))
        .unwrap_or_default();
    let names = no_proxy
        .split([',', ' '])
        .map(|name| name.trim_start_matches(['*', '.']));
    let names = names.filter(|name| !name.is_empty() && !name.contains('"'));
    names
        .map(|name| format!("{name}|*.{name}"))
        .collect::<Vec<_>>()
        .join("|")
}

/// In the JKS format, which every JVM reads with no password, and which needs no cipher.
pub fn trust_store(bundle: &str) -> Vec<u8> {
    let certificates = pem::parse_many(bundle).unwrap_or_default();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (number, der) in certificates.iter().map(pem::Pem::contents).enumerate() {
        let alias = text(&format!("root-{number}"));
        let made_at = 0u64.to_be_bytes();
        let length = (der.len() as u32).to_be_bytes();
        store.extend(
            [
                &TRUSTED_CERTIFICATE.to_be_bytes()[..],
                &alias,
                &made_at,
                &text("X.509"),
                &length,
                der,
            ]
            .concat(),
        );
    }
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(
        &SHA1_FOR_LEGACY_USE_ONLY,
        &[&password, SALT, &store].concat(),
    );
    [&store, checksum.as_ref()].concat()
}
