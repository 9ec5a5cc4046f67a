//! The admin port: metrics, health, the API, the status page and the CA certificate.

mod api;
mod budgets;
mod disclosure;
mod fleet;
mod guard;
mod hold_cause;
mod hosts;
mod lost;
mod metrics;
mod observed;
mod pools;
mod proof;
mod requests;
mod responses;
mod runs;
mod service;
mod wait;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

pub use api::DaemonInfo;
pub use budgets::BudgetReport;
use disclosure::Disclosure;
pub use fleet::FleetReport;
use guard::AdminGuard;
pub use hold_cause::HoldCause;
pub use hosts::{HostReport, HostTotals};
pub use lost::{FailedUrls, LostCount, LostList};
pub use proof::Challenge;
pub use requests::{AttemptReport, RequestReport, TailReport, WaitReport};
use responses::{denied, not_found, page, reply, text, wrong_method};
pub use runs::RunReport;
pub use service::ServiceReport;

use crate::net::peer::{Peer, User};
use crate::net::stream::Body;
use crate::proxy::{Proxy, listener};

const MAX_CONNECTIONS: usize = 128;
/// A connection carries one request, and has this long for it.
const CONNECTION_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Visitor {
    user: User,
    /// The address at which it found this port.
    dialled: SocketAddr,
}

pub async fn serve(proxy: Arc<Proxy>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let (stream, peer) = listener::accept(&listener).await;
        let Ok(dialled) = stream.local_addr() else {
            continue;
        };
        let visitor = Visitor {
            user: Peer::of_client(&stream, peer).user,
            dialled,
        };
        let proxy = proxy.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| answer(proxy.clone(), visitor, request));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            _ = timeout(CONNECTION_TIME, connection).await;
            drop(slot);
        });
    }
}

async fn answer(
    proxy: Arc<Proxy>,
    visitor: Visitor,
    request: Request<Incoming>,
) -> Result<Response<Body>, JoinError> {
    match request.uri().path() {
        "/healthz" | "/readyz" => Ok(route(&proxy, visitor, &request)),
        // A walk of a large host table must not hold up requests.
        _ => spawn_blocking(move || route(&proxy, visitor, &request)).await,
    }
}

fn route(proxy: &Proxy, visitor: Visitor, request: &Request<Incoming>) -> Response<Body> {
    if request.uri().authority().is_some() {
        return text(
            StatusCode::BAD_REQUEST,
            "This is the admin port; point the scraper at the `listen` port.\n",
        );
    }
    let settings = proxy.settings();
    let guard = AdminGuard {
        address: settings.admin,
        token: settings.access.admin_token.as_ref(),
        user: visitor.user,
    };
    match request.uri().path() {
        "/api/proof" => {
            match proof::answer(&settings.access, visitor.dialled, request.uri().query()) {
                Some(proof) => text(StatusCode::OK, proof),
                None => text(
                    StatusCode::FORBIDDEN,
                    "That is no secret of this daemon's; check `access.admin_token`.\n",
                ),
            }
        }
        path if path.starts_with("/api/") => {
            api::route(proxy, &guard, request, &path["/api/".len()..]).unwrap_or_else(denied)
        }
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => wrong_method("GET, HEAD"),
        "/" => page("text/html; charset=utf-8", include_str!("page/index.html")),
        "/status.js" => page(
            "text/javascript; charset=utf-8",
            include_str!("page/status.js"),
        ),
        "/common.js" => page(
            "text/javascript; charset=utf-8",
            include_str!("page/common.js"),
        ),
        "/footprint.js" => page(
            "text/javascript; charset=utf-8",
            include_str!("page/footprint.js"),
        ),
        "/requests.js" => page(
            "text/javascript; charset=utf-8",
            include_str!("page/requests.js"),
        ),
        "/status.css" => page("text/css; charset=utf-8", include_str!("page/status.css")),
        "/metrics" => reply(
            StatusCode::OK,
            prometheus::TEXT_FORMAT,
            metrics::render(proxy, Disclosure::to(proxy, &guard, request.headers())),
        ),
        "/readyz" if proxy.is_draining() => {
            text(StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
        }
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
        "/ca.pem" => reply(
            StatusCode::OK,
            "application/x-pem-file",
            proxy.leaves.ca_pem(),
        ),
        _ => not_found(),
    }
}
