//! Decides when a held request is sent `100 Continue`, which restarts its client's read timeout.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Version, header, request};
use memchr::memmem;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

use super::headers;
use crate::fetch::HoldTime;
use crate::net::http1::Library;
use crate::settings::KeepWaiting;

/// The products in `User-Agent` that name a library, for a head that does not show one.
const PRODUCTS: [(&str, Library); 5] = [
    ("python-httpx/", Library::HttpxOrAiohttp),
    ("aiohttp/", Library::HttpxOrAiohttp),
    ("python-requests/", Library::Python),
    ("python-urllib3/", Library::Python),
    ("Python-urllib/", Library::Python),
];
const GAP: Duration = Duration::from_secs(1);
/// Python's http.client gives up at the hundredth, and one may have gone to `Expect`.
const MAX_SENT: u32 = 98;
/// After this many, the rest are spread over the time that the request may still be held, but for
/// the last few.
const SENT_EVERY_GAP: u32 = 15;
const KEPT_BACK: u32 = 3;
/// A request that went to its site this soon after the client last heard from us has lost next to
/// no time.
const NO_HOLD: Duration = Duration::from_millis(200);

/// The interim responses of one request. There are none unless [`Self::start`] allows them.
#[derive(Default)]
pub struct Interims(OnceLock<Box<Mutex<Schedule>>>);

struct Schedule {
    hold: Arc<HoldTime>,
    deadline: Instant,
    timer: Pin<Box<Sleep>>,
    last_heard: Instant,
    /// How many count against `MAX_SENT`.
    sent: u32,
    is_limited: bool,
}

impl Interims {
    /// `connected_by` is the library of the CONNECT around the request. `deadline` is when it can be
    /// held no longer. Returns where its attempts are to be noted.
    pub fn start(
        &self,
        mode: KeepWaiting,
        head: &request::Parts,
        connected_by: Option<Library>,
        deadline: Instant,
    ) -> Option<Arc<HoldTime>> {
        let library = library(head, connected_by);
        let is_wanted = match mode {
            KeepWaiting::Auto => library != Library::Other,
            KeepWaiting::Always => true,
            KeepWaiting::Never => false,
        };
        if !is_wanted
            || head.version == Version::HTTP_10
            || headers::asks_for_websocket(&head.headers)
        {
            return None;
        }
        let hold = Arc::<HoldTime>::default();
        let now = Instant::now();
        let timer = Box::pin(sleep_until(now + GAP));
        _ = self.0.set(Box::new(Mutex::new(Schedule {
            hold: hold.clone(),
            deadline,
            timer,
            last_heard: now,
            sent: 0,
            is_limited: library != Library::HttpxOrAiohttp,
        })));
        Some(hold)
    }

    /// Ready each time that one is to be sent.
    pub fn poll_due(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.0
            .get()
            .map_or(Poll::Pending, |schedule| schedule.lock().poll_due(cx))
    }
}

impl Schedule {
    fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.sent < MAX_SENT {
            ready!(self.timer.as_mut().poll(cx));
            let now = Instant::now();
            // One follows the end of a hold, so that the site gets all of the client's timeout, and
            // no more.
            let was_held = self
                .hold
                .ended_at()
                .is_none_or(|ended| ended > self.last_heard + NO_HOLD);
            let left = (MAX_SENT - self.sent).saturating_sub(KEPT_BACK).max(1);
            let gap = if self.sent < SENT_EVERY_GAP {
                GAP
            } else {
                GAP.max((self.deadline - now) / left)
            };
            self.timer.as_mut().reset(now + gap);
            if was_held {
                self.sent += u32::from(self.is_limited);
                self.last_heard = now;
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}

/// Python's libraries read past all that we send. Any sign of another client outweighs theirs.
fn library(head: &request::Parts, connected_by: Option<Library>) -> Library {
    let written_by = head.extensions.get().copied();
    // Behind another proxy, the head is not from the program that reads our answer.
    if head.headers.contains_key(header::VIA) || connected_by == Some(Library::Other) {
        return Library::Other;
    }
    let named = || {
        let agent = head.headers.get(header::USER_AGENT)?.as_bytes();
        let is_named = |product: &str| memmem::find(agent, product.as_bytes()).is_some();
        let (_, library) = PRODUCTS.iter().find(|(product, _)| is_named(product))?;
        Some(*library)
    };
    let shown = match written_by {
        Some(Library::Other) => None,
        _ => named().or(written_by),
    };
    connected_by.or(shown).unwrap_or(Library::Other)
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use http::Request;
    use tokio::time::timeout;

    use super::*;

    fn head(agent: &str, version: Version) -> request::Parts {
        Request::builder()
            .version(version)
            .header(header::USER_AGENT, agent)
            .body(())
            .unwrap()
            .into_parts()
            .0
    }

    /// The seconds after `began` at which they are due, within the next `seconds`.
    async fn due(interims: &Interims, began: Instant, seconds: f64) -> Vec<f64> {
        let mut times = Vec::new();
        let noting = async {
            loop {
                poll_fn(|cx| interims.poll_due(cx)).await;
                times.push(began.elapsed().as_secs_f64());
            }
        };
        _ = timeout(Duration::from_secs_f64(seconds), noting).await;
        times
    }

    #[tokio::test(start_paused = true)]
    async fn only_known_clients_get_them_unasked_and_none_on_http_1_0() {
        use KeepWaiting::{Always, Auto, Never};
        for (mode, agent, version, is_started) in [
            (Auto, "python-httpx/0.29.0", Version::HTTP_11, true),
            (
                Auto,
                "TideBot/1.0 python-requests/2.34",
                Version::HTTP_2,
                true,
            ),
            (Auto, "node", Version::HTTP_11, false),
            (Auto, "Mozilla/5.0", Version::HTTP_11, false),
            (Always, "Mozilla/5.0", Version::HTTP_11, true),
            (Always, "python-httpx/0.29.0", Version::HTTP_10, false),
            (Never, "python-httpx/0.29.0", Version::HTTP_11, false),
        ] {
            let hold = Interims::default().start(mode, &head(agent, version), None, Instant::now());
            assert_eq!(hold.is_some(), is_started, "{mode:?} {agent} {version:?}");
        }
    }

    #[test]
    fn how_a_client_writes_outweighs_what_it_calls_itself() {
        use Library::{HttpxOrAiohttp, Other, Python};
        for (agent, written_by, connected_by, expected) in [
            ("bot", Some(Python), None, Python),
            ("bot", None, Some(HttpxOrAiohttp), HttpxOrAiohttp),
            ("python-httpx/0.29", Some(Python), None, HttpxOrAiohttp),
            ("python-requests/2.34", Some(Other), None, Other),
            ("python-requests/2.34", Some(Python), Some(Other), Other),
        ] {
            let mut head = head(agent, Version::HTTP_11);
            written_by.map(|library| head.extensions.insert(library));
            assert_eq!(library(&head, connected_by), expected, "{agent}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn they_last_for_the_whole_hold_and_stay_under_pythons_limit() {
        for (max_wait, longest_gap) in [(60, 1.01), (150, 1.8), (900, 11.5)] {
            let interims = Interims::default();
            let began = Instant::now();
            interims.start(
                KeepWaiting::Always,
                &head("", Version::HTTP_11),
                None,
                began + Duration::from_secs(max_wait),
            );
            let times = due(&interims, began, 2000.0).await;
            assert!(
                times.len() == 98 && times[0] < 1.01 && times[97] > max_wait as f64,
                "{times:?}"
            );
            assert!(
                times.windows(2).all(|pair| pair[1] - pair[0] < longest_gap),
                "{times:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn httpx_hears_every_second_however_long_the_hold() {
        let interims = Interims::default();
        let began = Instant::now();
        interims.start(
            KeepWaiting::Auto,
            &head("python-httpx/0.29", Version::HTTP_11),
            None,
            began + 900 * GAP,
        );
        assert_eq!(due(&interims, began, 600.5).await.len(), 600);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_site_is_not_covered_for() {
        for (held_for, expected) in [(0.1, 0), (0.5, 1), (2.5, 3)] {
            let interims = Interims::default();
            let began = Instant::now();
            let hold = interims
                .start(
                    KeepWaiting::Always,
                    &head("", Version::HTTP_11),
                    None,
                    began,
                )
                .unwrap();
            let while_held = due(&interims, began, held_for).await.len();
            let _at_site = hold.suspend();
            assert_eq!(
                while_held + due(&interims, began, 30.0).await.len(),
                expected,
                "{held_for}"
            );
        }
    }
}
