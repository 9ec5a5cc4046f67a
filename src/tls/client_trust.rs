//! The certificates that a scraper would have trusted without us, by the variables that name them.
//!
//! The proxy checks sites in the scraper's place, so it must accept the same ones.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use super::Roots;
use super::certificates::{self, CertificateUse};
use super::error::TlsError;
use super::pem_blocks::certificate_pem;
use crate::settings::NODE_PROGRAMS;
use crate::system::trusted_roots;
use crate::util::hash::hash;

const OPENSSL: &str = "SSL_CERT_FILE";
const REQUESTS: &str = "REQUESTS_CA_BUNDLE";
const CURL: &str = "CURL_CA_BUNDLE";
const GIT: &str = "GIT_SSL_CAINFO";
/// The only one that adds to the system's roots. The others replace them.
const NODE: &str = "NODE_EXTRA_CA_CERTS";
const PERL: &str = "PERL_LWP_SSL_CA_FILE";
const GRPC: &str = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";
const HTTPLIB2: &str = "HTTPLIB2_CA_CERTS";
pub const BUNDLE_VARIABLES: [&str; 8] = [OPENSSL, REQUESTS, CURL, NODE, GIT, PERL, GRPC, HTTPLIB2];

/// A variable that names one of these only repeats the default, as many container images have them
/// do.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

type Certificates = Vec<CertificateDer<'static>>;

pub struct ClientTrust {
    pub variable: &'static str,
    /// All that the scraper trusts.
    pub roots: Certificates,
    /// Those of them that the variable names.
    named: HashSet<u64>,
}

/// Hashes of what a daemon trusts.
#[derive(Default, Serialize, Deserialize)]
pub struct RootsDigest {
    system: HashSet<u64>,
    extra: HashSet<u64>,
}

impl RootsDigest {
    pub fn of(roots: &Roots) -> Self {
        Self {
            system: hashes(roots.system.iter().map(|root| &root.der)),
            extra: hashes(roots.extra.iter().map(|root| &root.der)),
        }
    }
}

impl ClientTrust {
    /// `None` if `program` has the system's roots.
    pub fn of(program: &str, environment: &[(String, String)]) -> Result<Option<Self>, TlsError> {
        let named = |&variable: &&'static str| Some((variable, named_path(variable, environment)?));
        let Some((variable, path)) = variables_read_by(program).iter().find_map(named) else {
            return Ok(None);
        };
        // The system's roots are loaded from this variable, and from SSL_CERT_DIR beside it.
        let mut roots = if variable == OPENSSL {
            trusted_roots()
        } else {
            read(variable, &path)?
        };
        let named = hashes(&roots);
        if variable == NODE {
            roots.extend(trusted_roots());
        }
        Ok(Some(Self {
            variable,
            roots,
            named,
        }))
    }

    /// Whether a daemon accepts the sites that the scraper would, and no others but by its
    /// `extra_roots`.
    pub fn is_kept_by(&self, daemon: &RootsDigest) -> bool {
        let has_all = self
            .named
            .iter()
            .all(|root| daemon.system.contains(root) || daemon.extra.contains(root));
        has_all && (self.variable == NODE || daemon.system.is_subset(&self.named))
    }

    /// Whether the scraper has been set up already for the daemon that has this CA.
    pub fn includes(&self, ca_pem: &[u8]) -> bool {
        certificates::parse(ca_pem, CertificateUse::Chain)
            .is_ok_and(|chain| self.named.contains(&hash(&*chain[0])))
    }
}

/// What the user has in one variable, as PEM. The client still needs it in tunnels, and for hosts
/// in `NO_PROXY`. `None` where the daemon's own bundle has the same, and for a file that cannot be
/// read.
pub fn users_bundle(variable: &str, environment: &[(String, String)]) -> Option<String> {
    let path = match variable {
        OPENSSL => None,
        REQUESTS => named_path(REQUESTS, environment).or_else(|| named_path(CURL, environment)),
        _ => named_path(variable, environment),
    };
    Some(
        read(variable, &path?)
            .ok()?
            .iter()
            .map(|der| certificate_pem(der))
            .collect(),
    )
}

/// The first that is set counts. A program that is not known, such as a shell, may start any
/// client.
fn variables_read_by(program: &str) -> &'static [&'static str] {
    match program {
        "curl" => &[CURL, OPENSSL],
        "git" => &[GIT, OPENSSL],
        "perl" => &[PERL, OPENSSL],
        "java" | "scrapy" | "wget" => &[OPENSSL],
        _ if NODE_PROGRAMS.contains(&program) => &[NODE, OPENSSL],
        _ if program.starts_with("python") => &[REQUESTS, CURL, OPENSSL],
        _ => &[REQUESTS, CURL, NODE, OPENSSL],
    }
}

fn named_path(variable: &str, environment: &[(String, String)]) -> Option<PathBuf> {
    let (_, path) = environment
        .iter()
        .find(|(name, path)| name == variable && !path.is_empty())?;
    let real = |path: &str| Path::new(path).canonicalize().ok();
    let is_systems = real(path).is_some()
        && SYSTEM_BUNDLES
            .iter()
            .any(|bundle| real(bundle) == real(path));
    // Node goes on without a file that it cannot read.
    let is_passed_over = variable == NODE && read(variable, Path::new(path)).is_err();
    (!is_systems && !is_passed_over).then(|| path.into())
}

fn read(variable: &str, path: &Path) -> Result<Certificates, TlsError> {
    if path.is_dir() {
        return Ok(rustls_native_certs::load_certs_from_paths(None, Some(path)).certs);
    }
    certificates::read(path, CertificateUse::Trust).map_err(|problem| {
        TlsError(format!(
            "{variable}: {problem}; mend that, or unset the variable"
        ))
    })
}

fn hashes<'a>(certificates: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> HashSet<u64> {
    certificates.into_iter().map(|der| hash(&**der)).collect()
}
