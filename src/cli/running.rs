//! A daemon that is running already, as a scraper is about to use it.

use std::net::SocketAddr;

use bytes::Bytes;
use http::Method;

use super::admin_client::{AdminClient, AdminError, reachable};
use crate::admin::DaemonInfo;
use crate::settings::{DIRECT, Settings};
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
        Ok(Self {
            admin: admin.clone(),
            info,
            ca_pem,
            roots,
        })
    }

    /// For a scraper that reaches it through `proxy`.
    pub fn pointer(&self, proxy: SocketAddr) -> Pointer {
        Pointer {
            proxy,
            admin: self.admin.address,
            has_pools: !self.info.pools.is_empty(),
        }
    }

    /// Fails if these settings send requests by a pool, and this daemon would send them another
    /// way.
    pub fn check_route(&self, settings: &Settings) -> Result<(), &'static str> {
        let wanted = settings.rules.default_pool();
        let has_pools = settings
            .pools
            .iter()
            .all(|pool| self.info.pools.contains(&pool.name));
        let has_default =
            self.info.default_pool == wanted && self.info.default_exits == settings.default_exits();
        if has_pools && (has_default || wanted == DIRECT) {
            return Ok(());
        }
        Err("POLITEPROXY_UPSTREAM or a pool is set here, and the running daemon would not go by it")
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
