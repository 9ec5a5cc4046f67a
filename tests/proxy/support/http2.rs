//! HTTP/2 clients and scripted sites. They run on the test's runtime, which must have a thread of
//! its own.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response, request};
use rustls::ServerConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Daemon, PATIENCE, SiteCa, page, wire};

pub type Reply = SendResponse<Bytes>;

pub struct Http2Client {
    sender: SendRequest<Bytes>,
    site: SocketAddr,
    pub connection: JoinHandle<Result<(), h2::Error>>,
}

impl Http2Client {
    /// `None` if the daemon does not choose HTTP/2.
    pub async fn connect(daemon: &Daemon, site: SocketAddr) -> Option<Self> {
        let mut stream = BufStream::new(TcpStream::connect(daemon.listen).await.unwrap());
        stream
            .write_all(format!("CONNECT {site} HTTP/1.1\r\n\r\n").as_bytes())
            .await
            .unwrap();
        stream.flush().await.unwrap();
        skip_head(&mut stream).await;
        let connector = TlsConnector::from(wire::trusting(&daemon.ca_pem()));
        let tls = connector
            .with_alpn(both_protocols())
            .connect(site.ip().into(), stream.into_inner())
            .await
            .unwrap();
        tls.get_ref()
            .1
            .alpn_protocol()
            .filter(|protocol| protocol == b"h2")?;
        let handshake = h2::client::Builder::new()
            .initial_connection_window_size(1 << 24)
            .handshake(tls);
        let (sender, connection) = handshake.await.unwrap();
        Some(Self {
            sender,
            site,
            connection: tokio::spawn(connection),
        })
    }

    pub fn request(&self, method: &str, path: &str) -> request::Builder {
        Request::builder()
            .method(method)
            .uri(format!("https://{}{path}", self.site))
    }

    pub fn begin(
        &self,
        request: request::Builder,
        has_body: bool,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        self.sender
            .clone()
            .send_request(request.body(()).unwrap(), !has_body)
            .unwrap()
    }

    pub fn get(&self, path: &str) -> ResponseFuture {
        self.begin(self.request("GET", path), false).0
    }
}

pub async fn whole(response: ResponseFuture) -> Result<Response<Vec<u8>>, h2::Error> {
    let (head, body) = timeout(PATIENCE, response).await.unwrap()?.into_parts();
    Ok(Response::from_parts(head, read(body).await?))
}

pub async fn read(mut body: RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut bytes = Vec::new();
    while let Some(data) = timeout(PATIENCE, body.data()).await.unwrap().transpose()? {
        _ = body.flow_control().release_capacity(data.len());
        bytes.extend(data);
    }
    Ok(bytes)
}

pub fn answer(reply: &mut Reply, body: impl Into<Bytes>) {
    _ = reply
        .send_response(Response::new(()), false)
        .and_then(|mut stream| stream.send_data(body.into(), true));
}

/// To a client that will not speak HTTP/2, it answers `http/1.1`.
pub struct Http2Site {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    connections: AtomicUsize,
    seen: Mutex<Vec<Request<Vec<u8>>>>,
    unanswered: Mutex<Vec<Reply>>,
}

#[derive(Clone, Copy, Default)]
pub struct Quirks {
    pub max_streams: Option<u32>,
    /// The first connection meets its first request with a GOAWAY that has this last id, and
    /// closes.
    pub goes_away_after: Option<u8>,
}

impl Http2Site {
    /// `script` is given how many requests came before. A stream that it does not end stays open.
    pub async fn start(
        ca: &SiteCa,
        quirks: Quirks,
        script: fn(usize, &Request<Vec<u8>>, &mut Reply),
    ) -> Self {
        let mut config = ServerConfig::clone(&ca.certify("127.0.0.1").unwrap());
        config.alpn_protocols = both_protocols();
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
        };
        let state = site.state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let is_first = state.connections.fetch_add(1, SeqCst) == 0;
                let handshake = acceptor.accept(stream);
                let state = state.clone();
                tokio::spawn(async move {
                    let tls = handshake.await.unwrap();
                    match quirks.goes_away_after.filter(|_| is_first) {
                        _ if tls.get_ref().1.alpn_protocol() != Some(b"h2") => {
                            serve_http1(BufStream::new(tls)).await
                        }
                        Some(last_id) => go_away(tls, last_id).await,
                        None => serve(tls, quirks, state, script).await,
                    }
                });
            }
        });
        site
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.address)
    }

    pub fn seen(&self) -> Vec<Request<Vec<u8>>> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    pub fn answer_the_rest(&self) {
        for mut reply in self.state.unanswered.lock().unwrap().drain(..) {
            answer(&mut reply, "ok");
        }
    }
}

trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

async fn serve(
    stream: impl Io,
    quirks: Quirks,
    state: Arc<State>,
    script: fn(usize, &Request<Vec<u8>>, &mut Reply),
) {
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(quirks.max_streams.unwrap_or(100))
        .handshake(stream);
    let Ok(mut connection) = handshake.await else {
        return;
    };
    while let Some(Ok((request, mut reply))) = connection.accept().await {
        let (head, body) = request.into_parts();
        let state = state.clone();
        tokio::spawn(async move {
            let Ok(body) = read(body).await else { return };
            let request = Request::from_parts(head, body);
            let mut seen = state.seen.lock().unwrap();
            script(seen.len(), &request, &mut reply);
            state.unanswered.lock().unwrap().push(reply);
            seen.push(request);
        });
    }
}

async fn serve_http1(mut stream: BufStream<impl Io>) {
    while skip_head(&mut stream).await {
        _ = stream.write_all(page("", "http/1.1").as_bytes()).await;
        _ = stream.flush().await;
    }
}

/// By hand, since h2 chooses the last id itself.
async fn go_away(mut stream: impl Io, last_id: u8) {
    const HEADERS: u8 = 1;
    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    let mut preface = [0; 24];
    let mut frame = [0; 9];
    stream.read_exact(&mut preface).await.unwrap();
    while frame[3] != HEADERS {
        stream.read_exact(&mut frame).await.unwrap();
        stream
            .read_exact(&mut vec![
                0;
                u16::from_be_bytes([frame[1], frame[2]]).into()
            ])
            .await
            .unwrap();
    }
    let go_away = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_id, 0, 0, 0, 0];
    stream
        .write_all(&[&EMPTY_SETTINGS[..], &go_away].concat())
        .await
        .unwrap();
    stream.shutdown().await.unwrap();
    // Closing on unread bytes would reset the socket, and might lose the GOAWAY.
    _ = stream.read_to_end(&mut Vec::new()).await;
}

async fn skip_head(stream: &mut BufStream<impl Io>) -> bool {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await.unwrap_or(0) == 0 {
            return false;
        }
    }
    true
}

fn both_protocols() -> Vec<Vec<u8>> {
    vec![b"h2".into(), b"http/1.1".into()]
}
