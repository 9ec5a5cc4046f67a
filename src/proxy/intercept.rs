//! Opens up a CONNECT tunnel: TLS under our own certificate, or plain HTTP.

use std::net::IpAddr;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use super::connection::Tunnel;
use super::distrust::{self, Reception};
use super::{Proxy, Run};
use crate::net::origin::{Host, Scheme};
use crate::net::stream::Stream;
use crate::tls::{self, ALPN_HTTP2, Offer, OwnCertificate, client_hello};

const TLS_HANDSHAKE: u8 = 0x16;
/// How HTTP/2 begins where there is no TLS.
const HTTP2_PREFACE: &[u8] = b"PRI ";

/// What a client speaks in its tunnel.
pub enum Inside {
    Http(Stream, Tunnel),
    PlainGrpc(Stream, Tunnel),
    /// TLS that the proxy cannot serve. Nothing has been sent, and the stream begins with the hello.
    UnservedTls(Stream, Tunnel),
}

pub async fn open(
    proxy: &Proxy,
    client: Stream,
    tunnel: Tunnel,
    peer: IpAddr,
    run: Option<&Run>,
) -> Option<Inside> {
    let opening = timeout(
        proxy.settings().client_timeout,
        sniff(proxy, client, tunnel, peer, run),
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
    run: Option<&Run>,
) -> Option<Inside> {
    // Little is buffered. Every later read is larger, and so goes straight through.
    let mut client = BufReader::with_capacity(HTTP2_PREFACE.len(), client);
    let start = client.fill_buf().await.ok()?;
    match *start.first()? {
        TLS_HANDSHAKE => {}
        _ if start == HTTP2_PREFACE && tunnel.may_be_grpc => {
            return Some(Inside::PlainGrpc(Box::new(client), tunnel));
        }
        b'A'..=b'Z' => {
            tunnel.origin.scheme = Scheme::Http;
            return Some(Inside::Http(Box::new(client), tunnel));
        }
        _ => {
            proxy.hints.not_http(&tunnel.origin.host);
            return None;
        }
    }
    let mut sent = client.buffer().to_vec();
    let mut client = client.into_inner();
    let Some(hello) = client_hello::read(&mut client, &mut sent).await.ok()? else {
        return Some(Inside::UnservedTls(
            client_hello::replay(sent, client),
            tunnel,
        ));
    };
    let asked_for = hello
        .client_hello()
        .server_name()
        .and_then(|name| Host::parse(name).ok());
    tunnel.server_name = asked_for.filter(|name| *name != tunnel.origin.host);
    let is_browser = tls::is_from_a_browser(&hello.client_hello());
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
    let config = config
        .inspect_err(|error| tracing::error!("{error}"))
        .ok()?;
    let handshake = match client_hello::answer(hello, client, config) {
        Ok(handshake) => handshake,
        Err(client) => {
            return Some(Inside::UnservedTls(
                client_hello::replay(sent, client),
                tunnel,
            ));
        }
    };
    match handshake.await {
        Ok(stream) => {
            let (_, session) = stream.get_ref();
            tunnel.is_http2 = session.alpn_protocol() == Some(ALPN_HTTP2);
            tunnel.own_certificate = match session.peer_certificates() {
                Some([_, ..]) => OwnCertificate::Presented,
                _ if !is_browser => OwnCertificate::Absent,
                _ if asks_for_certificate => OwnCertificate::Declined,
                _ => OwnCertificate::NotAsked,
            };
            Some(Inside::Http(Box::new(stream), tunnel))
        }
        Err(error) => {
            let host = &tunnel.origin.host;
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::PeerIncompatible(_)) => {
                    proxy.hints.not_http(host);
                }
                Some(_) => distrust::note(proxy, run, peer, host, Reception::Rejected),
                None => distrust::note(proxy, run, peer, host, Reception::HungUp),
            }
            None
        }
    }
}
