//! Opens up a CONNECT tunnel: TLS under our own certificate, or plain HTTP.

use std::net::IpAddr;

use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::Proxy;
use super::connection::Tunnel;
use crate::net::origin::{Host, Scheme};
use crate::net::stream::Stream;
use crate::tls::{self, ALPN_HTTP2, Offer, OwnCertificate};

const TLS_HANDSHAKE: u8 = 0x16;

pub async fn open(
    proxy: &Proxy,
    client: Stream,
    tunnel: Tunnel,
    peer: IpAddr,
) -> Option<(Stream, Tunnel)> {
    let opening = timeout(
        proxy.settings().client_timeout,
        sniff(proxy, client, tunnel, peer),
    );
    proxy
        .fetcher
        .scheduler
        .draining
        .run_until_cancelled(opening)
        .await?
        .ok()?
}

async fn sniff(
    proxy: &Proxy,
    client: Stream,
    mut tunnel: Tunnel,
    peer: IpAddr,
) -> Option<(Stream, Tunnel)> {
    // One byte is buffered. Every later read is larger, and so goes straight through.
    let mut client = BufReader::with_capacity(1, client);
    match *client.fill_buf().await.ok()?.first()? {
        TLS_HANDSHAKE => {}
        b'A'..=b'Z' => {
            tunnel.origin.scheme = Scheme::Http;
            return Some((Box::new(client), tunnel));
        }
        _ => {
            proxy.hints.not_http(&tunnel.origin.host);
            return None;
        }
    }
    let handshake = LazyConfigAcceptor::new(Acceptor::default(), client).await;
    let handshake = handshake
        .inspect_err(|_| proxy.hints.not_http(&tunnel.origin.host))
        .ok()?;
    let asked_for = handshake
        .client_hello()
        .server_name()
        .and_then(|name| Host::parse(name).ok());
    tunnel.server_name = asked_for.filter(|name| *name != tunnel.origin.host);
    let is_browser = tls::is_from_a_browser(&handshake.client_hello());
    let asks_for_certificate = !is_browser || proxy.tunnel_grants.is_asking_site(&tunnel.origin);
    let config = proxy.leaves.server_config(Offer {
        name: tunnel
            .server_name
            .as_ref()
            .unwrap_or(&tunnel.origin.host)
            .clone(),
        offers_http2: proxy.settings().rules.policy(&tunnel.origin).http2,
        asks_for_certificate,
    });
    match handshake
        .into_stream(
            config
                .inspect_err(|error| tracing::error!("{error}"))
                .ok()?,
        )
        .await
    {
        Ok(stream) => {
            let (_, session) = stream.get_ref();
            tunnel.is_http2 = session.alpn_protocol() == Some(ALPN_HTTP2);
            tunnel.own_certificate = match session.peer_certificates() {
                Some([_, ..]) => OwnCertificate::Presented,
                _ if !is_browser => OwnCertificate::Absent,
                _ if asks_for_certificate => OwnCertificate::Declined,
                _ => OwnCertificate::NotAsked,
            };
            Some((Box::new(stream), tunnel))
        }
        Err(error) => {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::NoApplicationProtocol | rustls::Error::PeerIncompatible(_)) => {
                    proxy.hints.not_http(&tunnel.origin.host);
                }
                Some(_) => proxy.hints.untrusted(peer, &proxy.leaves),
                None => proxy.hints.maybe_untrusted(peer, &proxy.leaves),
            }
            None
        }
    }
}
