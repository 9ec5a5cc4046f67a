//! A Java trust store. It is in the JKS format, which every JVM reads with no password, and which needs no cipher.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
/// Java's default password, and the text that the format appends to it. They protect nothing here.
const PASSWORD: &str = "changeit";
const SALT: &[u8] = b"Mighty Aphrodite";

pub fn from_pem(bundle: &str) -> Vec<u8> {
    let certificates = pem::parse_many(bundle).unwrap_or_default();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, der) in certificates.iter().map(pem::Pem::contents).enumerate() {
        let (alias, made_at, length) =
            (text(&format!("root-{number}")), 0u64.to_be_bytes(), (der.len() as u32).to_be_bytes());
        store.extend([&TRUSTED_CERTIFICATE.to_be_bytes()[..], &alias, &made_at, &text("X.509"), &length, der].concat());
    }
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, SALT, &store].concat());
    [&store, checksum.as_ref()].concat()
}
