//! Windows. The items that unix/ has too are described there.

mod access;
pub mod child;
pub mod files;
pub mod local_socket;
mod proxy_settings;
pub mod signals;
mod socket_table;

use std::io;
use std::path::Path;

pub use proxy_settings::proxy_settings;
use rustls::pki_types::CertificateDer;
pub use socket_table::SocketTable;
use tokio::net::TcpSocket;

pub const HAS_POWERSHELL: bool = true;
pub const LIST_SEPARATOR: &str = ";";
pub const NULL_DEVICE: &str = "NUL";
/// Sockets have no limit of their own here, and run out with the kernel's buffers or its ports.
pub const OUT_OF_DESCRIPTORS: [i32; 2] = [WSAEMFILE, WSAENOBUFS];
const WSAEMFILE: i32 = 10024;
const WSAENOBUFS: i32 = 10055;

/// Case does not count here, and PATH is usually spelt `Path`.
pub fn variable_name(name: &str) -> String {
    name.to_ascii_uppercase()
}

pub fn program_name(program: &Path) -> String {
    let name = program.file_stem().unwrap_or_default();
    match name.to_string_lossy().to_lowercase().as_str() {
        "py" => "python".into(),
        name => name.into(),
    }
}

/// Windows allows that anyway. SO_REUSEADDR would let two daemons listen on one port.
pub fn allow_restart(_socket: &TcpSocket) -> io::Result<()> {
    Ok(())
}

/// Windows fetches a public root only once its own TLS has needed it, so its store lacks many that
/// Python and Node bring along. Mozilla's are added, unless a variable has replaced the store.
pub fn trusted_roots() -> Vec<CertificateDer<'static>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    let is_set = |name| std::env::var_os(name).is_some();
    if !is_set("SSL_CERT_FILE") && !is_set("SSL_CERT_DIR") {
        for root in webpki_root_certs::TLS_SERVER_ROOT_CERTS {
            if !roots.contains(root) {
                roots.push(root.clone());
            }
        }
    }
    roots
}

pub fn enable_escape_sequences() {
    anstyle_query::windows::enable_ansi_colors();
}
