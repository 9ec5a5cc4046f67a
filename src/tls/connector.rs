//! Handshakes with sites and exits, under one set of roots.

use std::cell::Cell;
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use http::Version;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::crypto::{ALPN_HTTP1, ALPN_HTTP2, builder, provider, server_name};
use super::hooks::{ClientCertificate, SiteCheck, WAS_ASKED};
use super::issuers::Issuers;
use super::problem::{ClientAuth, Problem};
use super::site_stream::SiteStream;
use super::verifier::Verifier;
use super::{Identities, Roots};
use crate::error::TunnelCause;
use crate::net::origin::Host;
use crate::net::stream::Stream;
use crate::settings::TlsPolicy;

pub struct Connector {
    verifier: Arc<Verifier>,
    identities: Identities,
    /// Each has its own store of sessions, so that none is resumed under another policy. The rules
    /// bound their number.
    configs: Mutex<HashMap<TlsPolicy, Arc<ClientConfig>>>,
}

impl Connector {
    pub fn new(roots: &Roots, identities: &Identities) -> Arc<Self> {
        let verifier = Arc::new(Verifier::new(roots));
        Arc::new(Self {
            verifier,
            identities: identities.clone(),
            configs: Mutex::default(),
        })
    }

    pub fn issuers(&self) -> &Issuers {
        &self.verifier.issuers
    }

    pub async fn handshake(
        &self,
        stream: Stream,
        host: &Host,
        policy: &TlsPolicy,
        offers_http2: bool,
    ) -> Result<(Stream, Version), Problem> {
        let (name, config) = match server_name(host) {
            Some(name) => {
                let mut configs = self.configs.lock();
                (
                    name,
                    configs
                        .entry(policy.clone())
                        .or_insert_with(|| self.config(policy, None))
                        .clone(),
                )
            }
            // rustls sends no name for an address. The certificate is still checked against the
            // real one.
            None => (
                ServerName::from(Ipv4Addr::UNSPECIFIED),
                self.config(policy, Some(host.clone())),
            ),
        };
        let protocols = offers_http2
            .then_some(ALPN_HTTP2)
            .into_iter()
            .chain([ALPN_HTTP1])
            .map(Vec::from)
            .collect();
        let has_certificate = config.client_auth_cert_resolver.has_certs();
        let connecting = async {
            let outcome = TlsConnector::from(config)
                .with_alpn(protocols)
                .connect(name, stream)
                .await;
            (outcome, WAS_ASKED.with(Cell::get))
        };
        let (outcome, was_asked) = WAS_ASKED.scope(Cell::new(false), connecting).await;
        if was_asked && policy.stops_if_asked {
            return Err(Problem::NeedsTunnel(TunnelCause::ClientCertificate));
        }
        let client_auth = match (was_asked, has_certificate) {
            (false, _) => ClientAuth::NotAsked,
            (true, false) => ClientAuth::Missing,
            (true, true) => ClientAuth::Sent,
        };
        let stream = outcome.map_err(|error| Problem::of(&error, client_auth))?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
        let stream = Box::new(SiteStream::new(stream, host.clone(), client_auth));
        Ok((
            stream,
            if is_http2 {
                Version::HTTP_2
            } else {
                Version::HTTP_11
            },
        ))
    }

    fn config(&self, policy: &TlsPolicy, unusual_name: Option<Host>) -> Arc<ClientConfig> {
        let check = SiteCheck {
            verifier: self.verifier.clone(),
            accepts_any: policy.accepts_any,
            unusual_name,
        };
        let identity = policy
            .client
            .as_ref()
            .and_then(|files| self.identities.get(files));
        let builder = builder(ClientConfig::builder_with_provider, provider()).dangerous();
        let builder = builder.with_custom_certificate_verifier(Arc::new(check));
        let mut config = builder.with_client_cert_resolver(Arc::new(ClientCertificate(identity)));
        if policy.stops_if_asked {
            // A site does not ask again in a session that is resumed.
            config.resumption = Resumption::disabled();
        }
        Arc::new(config)
    }
}
