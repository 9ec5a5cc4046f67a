//! One of a scraper's workers, and what `fetch` does for it less the sockets: every decision is the
//! scheduler's.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use http::uri::PathAndQuery;
use http::{HeaderMap, Uri};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::world::{Page, World};
use crate::net::credential::Credential;
use crate::net::origin::{Origin, Scheme};
use crate::politeness::{Asked, AttemptTarget, LaneId, Outcome, RobotsRole, Setback, Then, Tries};
use crate::scheduler::{AcquireOptions, Asker, Scheduler, TimeLimit, duration};

const MAX_ATTEMPTS: u32 = 6;

/// Fetches `url` with each number in turn in place of `#`, as fast as pages come.
pub struct Worker {
    pub world: Rc<RefCell<World>>,
    pub scheduler: Arc<Scheduler>,
    pub began: Instant,
    pub url: String,
    pub scraper: usize,
    pub instance: usize,
}

impl Worker {
    pub async fn run(self) {
        let (host, path) = self.url.split_at(self.url.find('/').unwrap());
        let origin_of =
            |number: &str| Origin::parse(Scheme::Http, &host.replace('#', number)).unwrap();
        let only_origin = (!host.contains('#')).then(|| origin_of(""));
        loop {
            let Some((number, rest)) = self.world.borrow_mut().next_page() else {
                return;
            };
            if rest > 0.0 {
                sleep(duration(rest)).await;
            }
            let text = number.to_string();
            let is_dear = self.world.borrow_mut().is_next_page_dear();
            let path = if is_dear { "/blame/#" } else { path };
            let page = Page {
                number,
                origin: only_origin.clone().unwrap_or_else(|| origin_of(&text)),
                path: path.replace('#', &text).parse().unwrap(),
                scraper: self.scraper,
                instance: self.instance,
            };
            if self.world.borrow_mut().needs_robots_txt(&page.origin) {
                let robots_txt = Page {
                    path: PathAndQuery::from_static("/robots.txt"),
                    ..page.clone()
                };
                self.fetch(&robots_txt, RobotsRole::Robots, None).await;
            }
            let role = self.world.borrow().limits.role;
            if !self.fetch_in_time(&page, role).await {
                self.world.borrow_mut().give_up(&page);
            }
        }
    }

    async fn fetch_in_time(&self, page: &Page, role: RobotsRole) -> bool {
        let asker = Asker {
            scraper: page.scraper as u64,
            began: Instant::now(),
        };
        let fetching = self.fetch(page, role, Some(asker));
        let Some(seconds) = self.world.borrow().timeout else {
            return fetching.await;
        };
        let outcome = timeout(duration(seconds), fetching).await;
        if outcome.is_err() {
            let scrapers = self.scheduler.scrapers();
            scrapers.note_hang_up(asker, asker.began.elapsed());
        }
        outcome.unwrap_or(false)
    }

    async fn fetch(&self, page: &Page, role: RobotsRole, asker: Option<Asker>) -> bool {
        let specs = self
            .world
            .borrow()
            .budgets(&page.origin, page.path.as_str());
        let credential = Credential::of_request(&Uri::from(page.path.clone()), &HeaderMap::new());
        let asked = Asked {
            path: Some(page.path.clone()),
            credential,
        };
        let host = self
            .scheduler
            .host(&page.origin.host, &specs, asked)
            .unwrap();
        let max_wait = duration(self.world.borrow().max_wait.min(1e7));
        let options = AcquireOptions {
            position: self.scheduler.next_position(0, 0),
            role,
            max_queue: u32::MAX,
            deadline: Instant::now() + max_wait,
            time_limit: TimeLimit::new(max_wait, asker),
            fail_fast: false,
            recorder: None,
        };
        let mut tries = Tries {
            attempts: 0,
            max_attempts: MAX_ATTEMPTS,
            is_polite: true,
            may_resend: true,
            time_left: 0.0,
            refused_for: 0.0,
            host_has_answered: true,
        };
        let mut is_locked_out = false;
        loop {
            let mut permit = match host.budgets.acquire(&options).await {
                Ok(permit) => permit,
                Err(refusal) => {
                    sleep(refusal.retry_after.unwrap()).await;
                    return false;
                }
            };
            let good_page = self.world.borrow().good_page.clone();
            let check = good_page.filter(|_| permit.is_check());
            let waiting = page;
            let page = check.as_ref().unwrap_or(page);
            let target = AttemptTarget {
                url: page.number,
                has_body: false,
                is_retry: tries.attempts > 0 && check.is_none(),
            };
            permit.describe(target, Some(([192, 0, 2, 1], 80).into()));
            if !permit.wait_to_write().await {
                continue;
            }
            let allowed_rate = host.budget().read(|host, _| host.allowed(&LaneId::Main).0);
            let now = self.began.elapsed().as_secs_f64();
            let (reply, back_at) = self.world.borrow_mut().visit(page, allowed_rate, now);
            sleep_until(self.began + duration(back_at)).await;
            let outcome = Outcome::Response(reply.signal.clone());
            permit.report(&outcome, &reply.scope);
            if check.is_some() {
                if is_locked_out && !host.budget().was_throttled_after_all(waiting.number) {
                    return false;
                }
                continue;
            }
            if outcome.is_served() {
                let mut world = self.world.borrow_mut();
                world.good_page.get_or_insert_with(|| page.clone());
            }
            tries.attempts += 1;
            tries.time_left = (options.deadline - Instant::now()).as_secs_f64();
            let then = permit.next(Setback::Response(&reply.signal), &tries).then;
            drop(permit);
            is_locked_out = matches!(then, Then::AskAgain(_));
            match then {
                Then::Deliver | Then::GiveUp => return outcome.is_served(),
                Then::Retry(0.0, _) => {}
                Then::Retry(seconds, _) => sleep(duration(seconds)).await,
                Then::AskAgain(seconds) => {
                    sleep(duration(seconds)).await;
                    if !host.budget().was_throttled_after_all(page.number) {
                        return false;
                    }
                }
            }
        }
    }
}
