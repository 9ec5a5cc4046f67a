//! `demo --site`: a small site on loopback for the manual's examples, with the troubles of a real
//! one.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use http::{Response, StatusCode, Uri, header, response};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::Instant;

use crate::cli::output::tell;
use crate::net::stream::{self, Body, BoxError};

/// Requests a second, and the most in a burst.
const RATE: f64 = 3.0;
const BURST: f64 = 3.0;
const BOOKS: u32 = 30;
const BOOKS_PER_PAGE: u32 = 3;
/// The API grants this many requests in each window of so many seconds.
const QUOTA: u64 = 4;
const QUOTA_SECONDS: u64 = 4;
/// `/flaky` fails for this many seconds after it is first asked for.
const FLAKY_SECONDS: u64 = 40;

struct PracticeSite {
    began: Instant,
    /// What is used of the burst, and when that was.
    used: (f64, Instant),
    /// The quota's window, and the requests in it.
    window: (u64, u64),
    flaky_since: Option<Instant>,
}

pub async fn serve(port: u16) -> Result<(), BoxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|error| {
        format!("cannot listen on port {port}: {error}; name another after --site")
    })?;
    tell(format!(
        "a practice site is at http://{}/; it allows {RATE} requests a second; Ctrl-C stops",
        listener.local_addr()?
    ));
    let now = Instant::now();
    let site = Arc::new(Mutex::new(PracticeSite {
        began: now,
        used: (0.0, now),
        window: (0, 0),
        flaky_since: None,
    }));
    loop {
        let stream = crate::proxy::listener::accept(&listener).await.0;
        let site = site.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(site.lock().answer(request.uri())))
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl PracticeSite {
    fn answer(&mut self, uri: &Uri) -> Response<Body> {
        let book = uri
            .path()
            .strip_prefix("/books/")
            .and_then(|number| number.parse::<u32>().ok());
        match uri.path() {
            "/robots.txt" => reply(
                head(StatusCode::OK),
                "text/plain",
                "User-agent: *\nDisallow: /private\n".into(),
            ),
            "/api/books" => self.answer_api(uri.query().unwrap_or_default()),
            _ if !self.admit() => html(
                head(StatusCode::TOO_MANY_REQUESTS).header(header::RETRY_AFTER, 1),
                "Slow down",
                "",
            ),
            "/" => {
                let links = (1..=BOOKS)
                    .map(|number| format!("<a href=\"/books/{number}\">Book {number}</a>\n"));
                html(head(StatusCode::OK), "Books", &links.collect::<String>())
            }
            "/flaky"
                if self
                    .flaky_since
                    .get_or_insert_with(Instant::now)
                    .elapsed()
                    .as_secs()
                    < FLAKY_SECONDS =>
            {
                html(
                    head(StatusCode::INTERNAL_SERVER_ERROR),
                    "Try again later",
                    "",
                )
            }
            "/flaky" | "/private" => html(head(StatusCode::OK), "A page", ""),
            _ => match book.filter(|number| (1..=BOOKS).contains(number)) {
                Some(number) => html(head(StatusCode::OK), &format!("Book {number}"), ""),
                None => html(head(StatusCode::NOT_FOUND), "No such page", ""),
            },
        }
    }

    fn admit(&mut self) -> bool {
        let used = (self.used.0 - self.used.1.elapsed().as_secs_f64() * RATE).max(0.0);
        let has_room = used + 1.0 <= BURST;
        self.used = (used + f64::from(has_room), Instant::now());
        has_room
    }

    fn answer_api(&mut self, query: &str) -> Response<Body> {
        let seconds = self.began.elapsed().as_secs();
        let number = seconds / QUOTA_SECONDS;
        self.window = (
            number,
            if self.window.0 == number {
                self.window.1 + 1
            } else {
                1
            },
        );
        let is_served = self.window.1 <= QUOTA;
        let head = head(if is_served {
            StatusCode::OK
        } else {
            StatusCode::TOO_MANY_REQUESTS
        })
        .header("x-ratelimit-limit", QUOTA)
        .header("x-ratelimit-remaining", QUOTA.saturating_sub(self.window.1))
        .header("x-ratelimit-reset", QUOTA_SECONDS - seconds % QUOTA_SECONDS);
        let page = query
            .split('&')
            .find_map(|pair| pair.strip_prefix("page=")?.parse::<u16>().ok())
            .unwrap_or(1)
            .max(1);
        let last = u32::from(page) * BOOKS_PER_PAGE;
        let titles: Vec<_> = (last + 1 - BOOKS_PER_PAGE..=last.min(BOOKS))
            .map(|number| format!("Book {number}"))
            .collect();
        let body = match is_served {
            true => {
                serde_json::json!({"books": titles, "next_page": (last < BOOKS).then(|| page + 1)})
            }
            false => serde_json::json!({"error": "rate limit exceeded"}),
        };
        reply(head, "application/json", body.to_string())
    }
}

fn head(status: StatusCode) -> response::Builder {
    Response::builder().status(status)
}

fn html(head: response::Builder, title: &str, rest: &str) -> Response<Body> {
    reply(
        head,
        "text/html",
        format!("<!doctype html>\n<h1>{title}</h1>\n{rest}"),
    )
}

fn reply(head: response::Builder, content_type: &str, body: String) -> Response<Body> {
    head.header(header::CONTENT_TYPE, content_type)
        .body(stream::full(body))
        .expect("every field is our own")
}
