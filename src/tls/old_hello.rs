//! Asks a site whether it speaks an older TLS than rustls does. A refused handshake does not say
//! why it was refused, and a tunnel gives up too much to be chosen on a guess.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::origin::Host;
use crate::net::stream::Stream;

/// ECDHE with AES-GCM or ChaCha20, which rustls has too.
const MODERN_SUITES: [u16; 6] = [0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8];
/// DHE, ECDHE with CBC, RSA key exchange, CCM, Camellia, ARIA and 3DES, and then the sign of safe
/// renegotiation.
const OLD_SUITES: [u16; 40] = [
    0x009e, 0x009f, 0xccaa, 0x0067, 0x006b, 0x0033, 0x0039, 0xc023, 0xc024, 0xc027, 0xc028, 0xc009,
    0xc00a, 0xc013, 0xc014, 0x009c, 0x009d, 0x003c, 0x003d, 0x002f, 0x0035, 0xc0ac, 0xc0ad, 0xc09c,
    0xc09d, 0xc09e, 0xc09f, 0x0041, 0x0084, 0x0045, 0x0088, 0xc076, 0xc077, 0xc060, 0xc061, 0x0032,
    0x0038, 0xc012, 0x000a, 0x00ff,
];
/// X25519, P-256, P-384, P-521 and X448.
const GROUPS: [u16; 5] = [29, 23, 24, 25, 30];
/// RSA and ECDSA with SHA-2, RSA-PSS, EdDSA, DSA, and SHA-1.
const SIGNATURES: [u16; 19] = [
    0x0401, 0x0501, 0x0601, 0x0403, 0x0503, 0x0603, 0x0804, 0x0805, 0x0806, 0x0809, 0x080a, 0x080b,
    0x0807, 0x0808, 0x0402, 0x0301, 0x0201, 0x0203, 0x0202,
];
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
const TLS12: [u8; 2] = [3, 3];

#[derive(Clone, Copy, PartialEq)]
pub enum ServerChoice {
    Old,
    /// A version and suite that rustls has. The curve or the signature may still be one that it
    /// lacks.
    Modern,
}

/// What the site chooses from a wide offer, if it takes any. The handshake is left there.
pub async fn offer_old_tls(mut stream: Stream, host: &Host) -> Option<ServerChoice> {
    stream.write_all(&hello(host)).await.ok()?;
    stream.flush().await.ok()?;
    // The record's head, the message's head, the version, the random bytes, and the length of the
    // session id.
    let mut start = [0; 5 + 4 + 2 + 32 + 1];
    stream.read_exact(&mut start[..6]).await.ok()?;
    if start[0] != HANDSHAKE || start[5] != SERVER_HELLO {
        return None;
    }
    stream.read_exact(&mut start[6..]).await.ok()?;
    stream
        .read_exact(&mut vec![0; start[43].into()])
        .await
        .ok()?;
    let suite = stream.read_u16().await.ok()?;
    Some(if start[9..11] == TLS12 && MODERN_SUITES.contains(&suite) {
        ServerChoice::Modern
    } else {
        ServerChoice::Old
    })
}

fn hello(host: &Host) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let list = |numbers: &[u16]| {
        sized(
            &numbers
                .iter()
                .flat_map(|number| number.to_be_bytes())
                .collect::<Vec<_>>(),
        )
    };
    let extension = |kind: u8, body: &[u8]| [&[0, kind], &sized(body)[..]].concat();
    let name = extension(
        0,
        &sized(&[&[0], &sized(host.as_str().as_bytes())[..]].concat()),
    );
    let extensions = [
        if host.ip().is_none() {
            name
        } else {
            Vec::new()
        },
        extension(10, &list(&GROUPS)),
        // Uncompressed points.
        extension(11, &[1, 0]),
        extension(13, &list(&SIGNATURES)),
    ];
    let random = rand::random::<[u8; 32]>();
    let suites = list(&[&MODERN_SUITES[..], &OLD_SUITES].concat());
    let no_session = [0];
    let no_compression = [1, 0];
    let body = [
        &TLS12[..],
        &random,
        &no_session,
        &suites,
        &no_compression,
        &sized(&extensions.concat()),
    ]
    .concat();
    [
        &[HANDSHAKE, 3, 1],
        &sized(&[&[CLIENT_HELLO, 0], &sized(&body)[..]].concat())[..],
    ]
    .concat()
}
