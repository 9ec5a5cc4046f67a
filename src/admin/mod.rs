//! The admin port: metrics, health, the API and the CA certificate.

mod hosts;
mod metrics;
mod pools;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use hosts::HostReport;
use pools::PoolReport;

use crate::proxy::{self, Proxy};
use crate::stream::{self, Body};
use crate::target::{Origin, Scheme};

const MAX_CONNECTIONS: usize = 128;
/// A connection carries one request, and has this long for it.
const CONNECTION_TIME: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";
const ROUTES: &str = "/metrics, /healthz, /readyz, /ca.pem, /api/hosts, /api/hosts/HOST, /api/pools";

pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (stream, _) = proxy::accept(&listener).await;
        let proxy = proxy.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(route(&proxy, &request))));
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            _ = timeout(CONNECTION_TIME, connection).await;
            drop(slot);
        });
    }
}

fn route(proxy: &Proxy, request: &Request<Incoming>) -> Response<Body> {
    if request.uri().authority().is_some() {
        return reply(
            StatusCode::BAD_REQUEST,
            TEXT,
            "This is the admin port; point the scraper at the `listen` port.\n",
        );
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, "Use GET.\n");
        response.headers_mut().insert(header::ALLOW, header::HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match request.uri().path() {
        "/" => reply(StatusCode::OK, TEXT, format!("politeproxy {}: {ROUTES}\n", env!("CARGO_PKG_VERSION"))),
        "/metrics" => reply(StatusCode::OK, prometheus::TEXT_FORMAT, metrics::render(&proxy.fetcher)),
        "/readyz" if proxy.is_draining() => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "shutting down\n"),
        "/healthz" | "/readyz" => reply(StatusCode::OK, TEXT, "ok\n"),
        "/ca.pem" => reply(StatusCode::OK, "application/x-pem-file", proxy.leaves.ca_pem()),
        "/api/pools" => json(
            &proxy.fetcher.upstream.pools().iter().map(|pool| PoolReport::of(pool, usize::MAX)).collect::<Vec<_>>(),
        ),
        "/api/hosts" | "/api/hosts/" => {
            let (mut rows, _) = proxy.fetcher.scheduler.rows();
            rows.sort_by(|a, b| a.host.cmp(&b.host));
            json(&rows.iter().map(HostReport::of).collect::<Vec<_>>())
        }
        path => match path.strip_prefix("/api/hosts/") {
            Some(name) => one_host(proxy, name),
            None => reply(StatusCode::NOT_FOUND, TEXT, format!("No such route; try {ROUTES}.\n")),
        },
    }
}

fn one_host(proxy: &Proxy, name: &str) -> Response<Body> {
    let origin = Origin::parse(Scheme::Https, &percent_encoding::percent_decode_str(name).decode_utf8_lossy());
    match origin.ok().and_then(|origin| proxy.fetcher.scheduler.row(&origin.host)) {
        Some(row) => json(&HostReport::of(&row)),
        None => reply(StatusCode::NOT_FOUND, TEXT, "No such host is known; /api/hosts lists those that are.\n"),
    }
}

fn json(value: &impl serde::Serialize) -> Response<Body> {
    reply(StatusCode::OK, "application/json", serde_json::to_string(value).expect("every key is text") + "\n")
}

fn reply(status: StatusCode, content_type: &'static str, body: impl Into<String>) -> Response<Body> {
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(stream::full(body.into()))
        .expect("every field is a constant")
}
