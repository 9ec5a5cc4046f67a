//! The client certificates that host rules name, with their keys.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::asn1_rs::{Any, FromDer};

use super::certificates::{self, CertificateUse};
use super::error::TlsError;
use super::{pem_blocks, x509};
use crate::settings::{ClientFiles, Rules};
use crate::util::files;

#[derive(Clone, Default)]
pub struct Identities(Arc<HashMap<ClientFiles, Arc<CertifiedKey>>>);

impl Identities {
    pub fn load(rules: &Rules) -> Result<Self, TlsError> {
        let mut loaded = HashMap::new();
        for (files, cert_spot, key_spot) in rules.client_files() {
            let bad_cert = |problem: String| TlsError(cert_spot.error(problem).to_string());
            let bad_key = |problem: String| TlsError(key_spot.error(problem).to_string());
            let mut chain =
                certificates::read(&files.cert, CertificateUse::Chain).map_err(bad_cert)?;
            let key = read_key(&files.key).map_err(bad_key)?;
            let own = chain.iter().position(|der| belongs_to(der, &*key)).ok_or_else(|| {
                let cert = files.cert.display();
                let key = files.key.display();
                bad_key(format!("the key in {key} belongs to no certificate in {cert}; name the pair that match"))
            })?;
            // A site takes the first for the client's own, and exported files often begin with the
            // CA's.
            chain[..=own].rotate_right(1);
            loaded.insert(files, Arc::new(CertifiedKey::new(chain, key)));
        }
        Ok(Self(Arc::new(loaded)))
    }

    pub(super) fn get(&self, files: &ClientFiles) -> Option<Arc<CertifiedKey>> {
        self.0.get(files).cloned()
    }
}

fn belongs_to(der: &CertificateDer<'_>, key: &dyn SigningKey) -> bool {
    key.public_key()
        .zip(x509::fields(der))
        .is_some_and(|(public, fields)| public.as_ref() == fields.public_key().raw)
}

/// The DER of a file's private key, whether the file is PEM or DER. `setting` names the file.
pub fn read_key_der(path: &Path, setting: &str) -> Result<Vec<u8>, String> {
    let name = path.display();
    let bytes = files::read_bytes(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    let blocks = pem_blocks::parse(&bytes).map_err(|problem| format!("{name} {problem}"))?;
    match blocks
        .iter()
        .find(|block| block.label.ends_with("PRIVATE KEY"))
    {
        Some(block) if block.is_encrypted => Err(format!(
            "the key in {name} has a passphrase; make a copy without one with `openssl pkey`"
        )),
        Some(block) => Ok(block.contents.clone()),
        None if !blocks.is_empty() => Err(format!(
            "{name} holds no private key; name the key's file in `{setting}`"
        )),
        None => Ok(
            bytes[..bytes.len() - Any::from_der(&bytes).map_or(0, |(rest, _)| rest.len())].into(),
        ),
    }
}

fn read_key(path: &Path) -> Result<Arc<dyn SigningKey>, String> {
    let name = path.display();
    let key = PrivateKeyDer::try_from(read_key_der(path, "client_key")?).ok();
    key.and_then(|key| rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).ok()).ok_or_else(|| {
        let expected = "expected an RSA key of 2048 bits or more, or an ECDSA or Ed25519 key, in PEM or DER";
        format!("{name} holds no usable private key; {expected}, with no passphrase")
    })
}
