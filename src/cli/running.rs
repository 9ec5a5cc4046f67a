//! A daemon that is running already, as a scraper is about to use it.

use std::net::SocketAddr;

use bytes::Bytes;
use http::Method;

use super::admin_client::{AdminClient, AdminError, reachable};
use crate::admin::DaemonInfo;
use crate::tls::RootsDigest;

pub struct Running {
    pub admin: AdminClient,
    pub info: DaemonInfo,
    pub ca_pem: Bytes,
    pub roots: RootsDigest,
}

/// Where a scraper's variables send it.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Pointer {
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
    pub has_pools: bool,
}

impl Running {
    pub async fn read(admin: &AdminClient) -> Result<Self, AdminError> {
        let info = admin.json(Method::GET, "/api/info").await?;
        let ca_pem = admin.get("/ca.pem").await?;
        let roots = admin.json(Method::GET, "/api/roots").await?;
        Ok(Self { admin: admin.clone(), info, ca_pem, roots })
    }

    /// For a scraper that reaches it through `proxy`.
    pub fn pointer(&self, proxy: SocketAddr) -> Pointer {
        Pointer { proxy, admin: self.admin.address, has_pools: !self.info.pools.is_empty() }
    }

    /// Where scrapers reach it.
    pub fn proxy_address(&self) -> SocketAddr {
        if self.info.listen.ip().is_unspecified() {
            SocketAddr::new(self.admin.address.ip(), self.info.listen.port())
        } else {
            reachable(self.info.listen)
        }
    }
}
