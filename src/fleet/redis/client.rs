//! A Redis client that trusts the roots that sites are verified against.

use redis::{Client, ConnectionAddr, ConnectionInfo, RedisResult, TlsCertificates};

use crate::net::origin::Host;
use crate::tls::Roots;

/// Make one for each connection, since it keeps the roots that are in date now.
pub fn client(server: &ConnectionInfo, roots: &Roots) -> RedisResult<Client> {
    let ConnectionAddr::TcpTls { host, .. } = server.addr() else {
        return Client::open(server.clone());
    };
    let host = Host::parse(host).map_err(|error| std::io::Error::other(error.to_string()))?;
    let root_cert = Some(roots.to_pem_for(&host).into());
    Client::build_with_tls(
        server.clone(),
        TlsCertificates {
            client_tls: None,
            root_cert,
        },
    )
}
