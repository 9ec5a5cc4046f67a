//! Linux and macOS.

pub mod child;
pub mod files;
pub mod local_socket;
pub mod signals;

use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpSocket;

pub const HAS_POWERSHELL: bool = false;
/// It stands between the folders of a variable such as PATH.
pub const LIST_SEPARATOR: &str = ":";
pub const NULL_DEVICE: &str = "/dev/null";
pub const OUT_OF_DESCRIPTORS: [i32; 2] = [Errno::MFILE.raw_os_error(), Errno::NFILE.raw_os_error()];

/// One spelling for all the names that mean this variable.
pub fn variable_name(name: &str) -> String {
    name.into()
}

/// One spelling for all the ways to name this program, such as `python`.
pub fn program_name(program: &Path) -> String {
    let name = program.file_name().unwrap_or_default();
    name.to_string_lossy().into()
}

/// Lets a daemon listen where another has only just stopped.
pub fn allow_restart(socket: &TcpSocket) -> io::Result<()> {
    socket.set_reuseaddr(true)
}

/// The roots that a client trusts without the proxy.
pub fn trusted_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// Clients here go by the variables alone.
#[cfg(not(target_os = "macos"))]
pub fn proxy_settings() -> Option<super::ProxySettings> {
    None
}

/// Has the terminal act on escape sequences, as it does here anyway.
pub fn enable_escape_sequences() {}
