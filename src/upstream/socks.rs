//! Asking a SOCKS5 exit for a tunnel (RFC 1928 and 1929). The tokio-socks crate refuses an empty
//! password, and panics if a server asks for a password that it was not offered.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::origin::Host;
use crate::net::stream::Stream;

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub struct SocksError {
    pub cause: &'static str,
    /// Whether the exit says that it tried, and the site was not there.
    pub blames_site: bool,
}

/// Negotiates authentication. False if the exit rejects our methods or credentials.
pub async fn greet(stream: &mut Stream, credentials: Option<[String; 2]>) -> io::Result<bool> {
    let methods: &[u8] = if credentials.is_some() {
        &[NO_AUTHENTICATION, PASSWORD]
    } else {
        &[NO_AUTHENTICATION]
    };
    stream
        .write_all(&[&[VERSION, methods.len() as u8], methods].concat())
        .await?;
    match (read(stream).await?, credentials) {
        ([VERSION, NO_AUTHENTICATION], _) => Ok(true),
        ([VERSION, PASSWORD], Some([user, password])) => {
            stream
                .write_all(
                    &[
                        vec![PASSWORD_VERSION],
                        with_length(&user)?,
                        with_length(&password)?,
                    ]
                    .concat(),
                )
                .await?;
            Ok(matches!(read(stream).await?, [_, 0]))
        }
        ([VERSION, _], _) => Ok(false),
        _ => Err(not_socks()),
    }
}

pub async fn open(
    stream: &mut Stream,
    host: &Host,
    port: u16,
) -> io::Result<Result<(), SocksError>> {
    let (kind, address) = match host.ip() {
        Some(IpAddr::V4(ip)) => (IPV4, ip.octets().into()),
        Some(IpAddr::V6(ip)) => (IPV6, ip.octets().into()),
        None => (NAME, with_length(host.as_str())?),
    };
    stream
        .write_all(
            &[
                &[VERSION, CONNECT, 0, kind],
                &address[..],
                &port.to_be_bytes(),
            ]
            .concat(),
        )
        .await?;
    let (cause, blames_site) = match read(stream).await? {
        [VERSION, 0] => return skip_bound_address(stream).await.map(Ok),
        [VERSION, 2] => ("its rules forbid that", false),
        [VERSION, 3] => ("the network is unreachable", true),
        [VERSION, 4] => ("the host is unreachable", true),
        [VERSION, 5] => ("the connection was refused", true),
        [VERSION, 6] => ("the connection timed out", true),
        [VERSION, 8] => ("it does not support that type of address", false),
        [VERSION, _] => ("a general failure", false),
        _ => return Err(not_socks()),
    };
    Ok(Err(SocksError { cause, blames_site }))
}

async fn skip_bound_address(stream: &mut Stream) -> io::Result<()> {
    let length = match read(stream).await? {
        [_, IPV4] => 4,
        [_, IPV6] => 16,
        [_, NAME] => stream.read_u8().await?.into(),
        _ => return Err(not_socks()),
    };
    stream
        .read_exact(&mut vec![0; length + size_of::<u16>()])
        .await
        .map(drop)
}

async fn read(stream: &mut Stream) -> io::Result<[u8; 2]> {
    Ok(stream.read_u16().await?.to_be_bytes())
}

fn with_length(text: &str) -> io::Result<Vec<u8>> {
    let length = u8::try_from(text.len())
        .map_err(|_| io::Error::other("a credential is over 255 bytes long"))?;
    Ok([&[length], text.as_bytes()].concat())
}

fn not_socks() -> io::Error {
    io::Error::other("it does not speak SOCKS5")
}
