//! The signing key's file: Ed25519 in PKCS#8, as OpenSSL writes it.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use aws_lc_rs::signature::Ed25519KeyPair;

use crate::net::stream::BoxError;
use crate::system::{self, Readers};
use crate::tls::read_key_der;

/// Never replaces a file, since a published key cannot be made again.
pub fn create_key(path: &Path) -> Result<(), BoxError> {
    let der = Ed25519KeyPair::generate()?.to_pkcs8v1()?;
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let text = pem::encode_config(&pem::Pem::new("PRIVATE KEY", der.as_ref()), style);
    let write = |mut file: File| {
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
    };
    let name = path.display();
    system::files::create(path, Readers::Owner)
        .and_then(write)
        .map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                format!("{name} already exists, and was left as it is; name a new file").into()
            }
            _ => {
                format!("cannot write {name}: {error}; name a file in a folder that can be written")
                    .into()
            }
        })
}

pub fn read_key(path: &Path) -> Result<Ed25519KeyPair, String> {
    const CURE: &str = "`politeproxy identity new FILE` makes a key";
    let der = read_key_der(path, "key_file").map_err(|problem| format!("{problem} ({CURE})"))?;
    Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der).map_err(|_| {
        format!(
            "{} holds no Ed25519 private key in PKCS#8, as PEM or DER; {CURE}",
            path.display()
        )
    })
}
