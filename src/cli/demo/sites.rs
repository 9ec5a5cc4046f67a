//! Small sites on loopback, each with a limiter of a common kind, or with none.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::net::stream::Body;

pub const PAGE_TIME: Duration = Duration::from_millis(200);
const REFUSAL_TIME: Duration = Duration::from_millis(20);
const WINDOW_SECONDS: f64 = 5.0;

#[derive(Clone, Copy)]
pub enum DemoLimiter {
    /// Refuses with 429 and Retry-After.
    Bucket,
    /// A fixed window that publishes what is left.
    Quota,
    /// So many at once, and a bare 503 for the rest.
    Slots,
    /// No limiter: requests wait for a worker.
    Queue,
}

pub struct DemoSite {
    pub name: &'static str,
    pub description: &'static str,
    /// Pages a second.
    pub limit: f64,
    pub address: SocketAddr,
    pub has_visitor: bool,
    state: Arc<Mutex<State>>,
}

struct State {
    limiter: DemoLimiter,
    limit: f64,
    since: Instant,
    used: f64,
    workers: Arc<Semaphore>,
    requests: u64,
    refusals: u64,
}

impl DemoSite {
    pub async fn start_all() -> std::io::Result<Vec<Self>> {
        let mut sites = Vec::new();
        for (name, description, limiter, limit) in [
            (
                "bucket.localhost",
                "10 a second, then 429",
                DemoLimiter::Bucket,
                10.0,
            ),
            (
                "quota.localhost",
                "75 in 5 s, published",
                DemoLimiter::Quota,
                15.0,
            ),
            (
                "slots.localhost",
                "4 at once, then 503",
                DemoLimiter::Slots,
                20.0,
            ),
            (
                "small.localhost",
                "none, and 2 workers",
                DemoLimiter::Queue,
                10.0,
            ),
        ] {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let has_queue = matches!(limiter, DemoLimiter::Queue);
            let workers = if has_queue {
                at_once(limit) as usize
            } else {
                Semaphore::MAX_PERMITS
            };
            let state = State {
                workers: Arc::new(Semaphore::new(workers)),
                limiter,
                limit,
                since: Instant::now(),
                used: 0.0,
                requests: 0,
                refusals: 0,
            };
            let state = Arc::new(Mutex::new(state));
            sites.push(Self {
                name,
                description,
                limit,
                address: listener.local_addr()?,
                has_visitor: has_queue,
                state: state.clone(),
            });
            tokio::spawn(serve(listener, state));
        }
        Ok(sites)
    }

    /// Requests that it has had, and those of them that it refused.
    pub fn counts(&self) -> (u64, u64) {
        let state = self.state.lock();
        (state.requests, state.refusals)
    }
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    while let Ok((stream, _)) = listener.accept().await {
        let state = state.clone();
        let service = service_fn(move |request| answer(request, state.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer<B>(
    request: Request<B>,
    state: Arc<Mutex<State>>,
) -> Result<Response<Body>, Infallible> {
    let mut response = Response::new(Body::default());
    if request.uri().path() == "/robots.txt" {
        return Ok(response);
    }
    let is_served = state.lock().admit(&mut response);
    let workers = state.lock().workers.clone();
    let _worker = workers.acquire().await;
    sleep(if is_served { PAGE_TIME } else { REFUSAL_TIME }).await;
    let mut state = state.lock();
    if is_served && let DemoLimiter::Slots = state.limiter {
        state.used -= 1.0;
    }
    Ok(response)
}

fn at_once(limit: f64) -> f64 {
    (limit * PAGE_TIME.as_secs_f64()).round()
}

impl State {
    fn admit(&mut self, response: &mut Response<Body>) -> bool {
        let Self { limiter, limit, .. } = *self;
        let elapsed = self.since.elapsed().as_secs_f64();
        let room = match limiter {
            DemoLimiter::Bucket => {
                self.used = (self.used - elapsed * limit).max(0.0);
                self.since = Instant::now();
                limit
            }
            DemoLimiter::Quota if elapsed >= WINDOW_SECONDS => {
                self.used = 0.0;
                self.since += Duration::from_secs_f64(elapsed - elapsed % WINDOW_SECONDS);
                limit * WINDOW_SECONDS
            }
            DemoLimiter::Quota => limit * WINDOW_SECONDS,
            DemoLimiter::Slots => at_once(limit),
            DemoLimiter::Queue => f64::INFINITY,
        };
        let is_served = self.used + 1.0 <= room;
        self.used += f64::from(is_served);
        self.requests += 1;
        self.refusals += u64::from(!is_served);
        let headers = response.headers_mut();
        match limiter {
            DemoLimiter::Bucket => {
                headers.extend((!is_served).then(|| (header::RETRY_AFTER, 1.into())))
            }
            DemoLimiter::Quota => {
                headers.insert("ratelimit-remaining", ((room - self.used) as u64).into());
                headers.insert(
                    "ratelimit-reset",
                    ((WINDOW_SECONDS - elapsed % WINDOW_SECONDS).ceil() as u64).into(),
                );
            }
            DemoLimiter::Slots | DemoLimiter::Queue => {}
        }
        *response.status_mut() = match limiter {
            _ if is_served => StatusCode::OK,
            DemoLimiter::Slots => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::TOO_MANY_REQUESTS,
        };
        is_served
    }
}
