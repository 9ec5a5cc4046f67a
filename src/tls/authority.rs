//! The certificate authority: made once per install, or given by the user.

use std::io;
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use time::{Duration, OffsetDateTime};

use super::certificates::{self, CertificateUse};
use super::error::TlsError;
use super::pem_blocks::{self, certificate_pem};
use super::x509;
use crate::util::file_lock::FileLock;
use crate::util::files::{self, Readers};

pub const CERT_FILE: &str = "ca.pem";
pub const KEY_FILE: &str = "ca-key.pem";
/// The common name of a CA that we make begins so.
const GENERATED_NAME: &str = "politeproxy CA ";
const LIFETIME: Duration = Duration::days(20 * 365);
const LOCK_TIME: std::time::Duration = std::time::Duration::from_secs(5);

pub struct Authority {
    pub issuer: Issuer<'static, KeyPair>,
    /// The CA's certificate first, then any that sign it.
    pub chain: Vec<CertificateDer<'static>>,
    /// Encoded afresh from `chain`: the user's file may hold the key as well.
    pub pem: String,
}

impl Authority {
    pub fn load_or_create(state_dir: &Path) -> Result<Self, TlsError> {
        let cert = state_dir.join(CERT_FILE);
        let key = state_dir.join(KEY_FILE);
        if !cert.exists() {
            create(state_dir, &cert, &key).map_err(|error| {
                let cure = match error.kind() {
                    io::ErrorKind::TimedOut | io::ErrorKind::AlreadyExists => "",
                    _ => "; pass a writable --state-dir",
                };
                TlsError(format!(
                    "cannot make a CA in {}: {error}{cure}",
                    state_dir.display()
                ))
            })?;
        }
        Self::load(&cert, &key).map_err(|error| {
            TlsError(format!(
                "{error}; if the file is not politeproxy's, pass another --state-dir. Otherwise restore it, or delete \
                 {CERT_FILE} and {KEY_FILE} to get a new CA that clients must trust anew"
            ))
        })
    }

    pub fn load(cert_path: &Path, key_path: &Path) -> Result<Self, TlsError> {
        let chain = certificates::read(cert_path, CertificateUse::Chain).map_err(TlsError)?;
        let key = read_key(key_path)?;
        let unfit = |problem: &str| {
            TlsError(format!(
                "the certificate in {} {problem}",
                cert_path.display()
            ))
        };
        let (_, cert) =
            x509_parser::parse_x509_certificate(&chain[0]).map_err(|_| unfit("is damaged"))?;
        if !cert.is_ca() {
            return Err(unfit("is not a CA's: it needs basicConstraints CA:TRUE"));
        }
        if cert.validity().not_after.to_datetime() < OffsetDateTime::now_utc() {
            return Err(unfit("has expired"));
        }
        if cert.public_key().subject_public_key.data != key.der_bytes() {
            return Err(unfit(&format!(
                "does not belong to the key in {}",
                key_path.display()
            )));
        }
        let issuer = Issuer::from_ca_cert_der(&chain[0], key)
            .map_err(|error| unfit(&format!("cannot be used: {error}")))?;
        Ok(Self {
            issuer,
            pem: chain.iter().map(|der| certificate_pem(der)).collect(),
            chain,
        })
    }
}

pub fn begins_with_a_generated_ca(pem: &str) -> bool {
    let Ok(first) = CertificateDer::from_pem_slice(pem.as_bytes()) else {
        return false;
    };
    let Some(certificate) = x509::fields(&first) else {
        return false;
    };
    x509::common_name(&certificate).is_some_and(|name| name.starts_with(GENERATED_NAME))
}

fn create(state_dir: &Path, cert_path: &Path, key_path: &Path) -> io::Result<()> {
    let _lock = FileLock::wait_for_folder(state_dir, LOCK_TIME)?;
    if cert_path.exists() {
        return Ok(());
    }
    if key_path.exists() {
        let message = format!(
            "{KEY_FILE} is there without {CERT_FILE}, and a key is never replaced; pass another --state-dir, or delete \
             that key if an interrupted politeproxy left it"
        );
        return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
    }
    let key = new_key().map_err(io::Error::other)?;
    let mut params = certificate_params(
        &format!("{GENERATED_NAME}{:08x}", rand::random::<u32>()),
        LIFETIME,
    );
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let cert = params.self_signed(&key).map_err(io::Error::other)?;
    // The certificate is written last, so that its key exists whenever it does.
    files::create_atomically(key_path, key.serialize_pem().as_bytes(), Readers::Owner)?;
    // A key that is left alone would stop the next start.
    files::create_atomically(cert_path, cert.pem().as_bytes(), Readers::Everyone)
        .inspect_err(|_| _ = std::fs::remove_file(key_path))
}

fn read_key(path: &Path) -> Result<KeyPair, TlsError> {
    let name = path.display();
    let bytes = files::read_bytes(path)
        .map_err(|error| TlsError(format!("cannot read the CA key {name}: {error}")))?;
    let blocks =
        pem_blocks::parse(&bytes).map_err(|problem| TlsError(format!("{name} {problem}")))?;
    let block = blocks
        .iter()
        .find(|block| block.label.ends_with("PRIVATE KEY"));
    let key = block.and_then(|block| KeyPair::try_from(&block.contents[..]).ok());
    let expected = "expected an RSA, ECDSA or Ed25519 key in PEM, with no passphrase";
    key.ok_or_else(|| TlsError(format!("{name} holds no usable private key; {expected}")))
}

/// rcgen's default is P-384, whose signatures cost several times as much, for us and for every
/// client.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A random serial, and a start backdated for clients whose clocks are behind.
pub fn certificate_params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let mut serial: [u8; 16] = rand::random();
    serial[0] = serial[0] & 0x7f | 0x40;
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.not_before = now - Duration::days(2);
    params.not_after = now + lifetime;
    params
}
