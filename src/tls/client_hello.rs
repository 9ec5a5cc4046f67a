//! Finds whether the proxy can serve a client's hello before it sends anything, so that a client
//! which it cannot serve may still shake hands with the site.

use std::io::{self, Cursor};
use std::sync::Arc;

use rustls::server::{Accepted, Acceptor};
use rustls::{NamedGroup, ProtocolVersion, ServerConfig, SignatureScheme};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::Accept;
use tokio_rustls::server::StartHandshake;

use crate::net::stream::Stream;

/// In bytes. A hello with a post-quantum key share fits.
const READ_SIZE: usize = 2048;
/// A record with the fatal alert `handshake_failure`.
const HANDSHAKE_FAILURE: [u8; 7] = [21, 3, 3, 0, 2, 2, 40];

/// `sent` has what was read already, and gets the rest. `None` for a hello that rustls refuses.
pub async fn read(client: &mut Stream, sent: &mut Vec<u8>) -> io::Result<Option<Accepted>> {
    let mut acceptor = Acceptor::default();
    let mut given = 0;
    loop {
        while given < sent.len() {
            given += acceptor.read_tls(&mut &sent[given..])?;
        }
        if let Some(verdict) = acceptor.accept().transpose() {
            return Ok(verdict.ok());
        }
        sent.reserve(READ_SIZE);
        if client.read_buf(sent).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Begins the handshake, or gives the client back if that would fail.
pub fn answer(
    hello: Accepted,
    client: Stream,
    config: Arc<ServerConfig>,
) -> Result<Accept<Stream>, Stream> {
    // The leaves' key is on P-256. If rustls asks for a second hello, it checks the signature only
    // then. It never checks the key's curve, which a client of TLS 1.2 does.
    let offer = hello.client_hello();
    let takes_signature = offer
        .signature_schemes()
        .contains(&SignatureScheme::ECDSA_NISTP256_SHA256);
    let takes_curve = offer
        .named_groups()
        .is_none_or(|groups| groups.contains(&NamedGroup::secp256r1));
    let mut is_served = false;
    // This is called only if rustls has an answer, and nothing is written until the first poll.
    let mut handshake =
        StartHandshake::from_parts(hello, client).into_stream_with(config, |session| {
            let is_tls13 = session.protocol_version() == Some(ProtocolVersion::TLSv1_3);
            is_served = takes_signature && (takes_curve || is_tls13);
        });
    match handshake.get_mut() {
        Some(client) if !is_served => Err(std::mem::replace(client, Box::new(tokio::io::empty()))),
        _ => Ok(handshake),
    }
}

/// The client's stream, as if nothing had been read from it.
pub fn replay(sent: Vec<u8>, client: Stream) -> Stream {
    let (reader, writer) = tokio::io::split(client);
    Box::new(tokio::io::join(Cursor::new(sent).chain(reader), writer))
}

pub async fn refuse(mut client: Stream) {
    _ = client.write_all(&HANDSHAKE_FAILURE).await;
    _ = client.shutdown().await;
}
