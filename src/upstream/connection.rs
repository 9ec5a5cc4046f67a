//! Connections to sites and exits, and the store of idle HTTP/1 ones.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::pool::ExitSlot;
use super::route::MAX_IDLE_TIME;
use super::{Route, StreamSlot};
use crate::net::http1::Http1Client;
use crate::net::stream::Deadline;

/// The most idle connections, and the most routes, that are kept.
const MAX_IDLE: usize = 2048;

/// An upload that has been answered with a success gets this long to end.
const LATE_UPLOAD_TIME: Duration = Duration::from_secs(600);

pub enum Sender {
    Http1(Box<Http1Client>),
    Http2(Arc<StreamSlot>),
}

pub struct Connection {
    pub sender: Sender,
    pub timer: Deadline,
    pub route: Route,
    /// The address at the other end, unless that is an exit's.
    pub site_ip: Option<IpAddr>,
    pub is_reused: bool,
    pub(super) exit_slot: Option<ExitSlot>,
    home: Arc<IdleConnections>,
    generation: u64,
}

impl Connection {
    /// Offers the connection for reuse. Dropping it closes it instead, unless it is shared.
    pub fn put_back(self) {
        let Sender::Http1(mut client) = self.sender else {
            return;
        };
        if client.owes_upload() {
            let exit_slot = self.exit_slot;
            tokio::spawn(async move {
                (
                    timeout(LATE_UPLOAD_TIME, client.finish_upload()).await,
                    exit_slot,
                )
            });
            return;
        }
        let idle = &mut *self.home.0.lock();
        let may_be_reused = self.route.may_be_reused() || idle.is_private && !self.route.is_raw;
        if idle.generation == self.generation && client.is_reusable() && may_be_reused {
            idle.put(
                self.route,
                IdleConnection {
                    client,
                    timer: self.timer,
                    site_ip: self.site_ip,
                    since: Instant::now(),
                },
            );
        }
    }

    pub fn is_open(&mut self) -> bool {
        if let Sender::Http1(client) = &mut self.sender {
            client.is_quiet()
        } else {
            true
        }
    }

    /// Stops new requests from sharing a connection that may be dead. False if another request has
    /// done so already.
    pub fn retire(&self) -> bool {
        if let Sender::Http2(slot) = &self.sender {
            slot.retire()
        } else {
            true
        }
    }
}

pub struct IdleConnections(Mutex<Idle>);

struct Idle {
    /// Oldest first.
    by_route: LruCache<Route, VecDeque<IdleConnection>, RandomState>,
    count: usize,
    generation: u64,
    /// Whether they are one login's, which needs them even where the pool would not reuse any.
    is_private: bool,
}

struct IdleConnection {
    client: Box<Http1Client>,
    timer: Deadline,
    site_ip: Option<IpAddr>,
    since: Instant,
}

impl Default for IdleConnections {
    fn default() -> Self {
        Self(Mutex::new(Idle {
            by_route: LruCache::unbounded_with_hasher(RandomState::default()),
            count: 0,
            generation: 0,
            is_private: false,
        }))
    }
}

impl IdleConnections {
    pub fn private() -> Self {
        let idle = Self::default();
        idle.0.lock().is_private = true;
        idle
    }

    pub fn adopt(
        self: &Arc<Self>,
        sender: Sender,
        route: Route,
        site_ip: Option<IpAddr>,
    ) -> Connection {
        let timer = Deadline::default();
        let generation = self.0.lock().generation;
        Connection {
            sender,
            timer,
            route,
            site_ip,
            is_reused: false,
            exit_slot: None,
            home: self.clone(),
            generation,
        }
    }

    /// The most recently used live connection that has been idle for less than `max_idle`.
    pub fn take(self: &Arc<Self>, route: &Route, max_idle: Duration) -> Option<Connection> {
        loop {
            let (
                IdleConnection {
                    mut client,
                    timer,
                    site_ip,
                    ..
                },
                generation,
            ) = self.0.lock().pop(route, max_idle)?;
            if client.is_quiet() {
                let sender = Sender::Http1(client);
                let route = route.clone();
                let home = self.clone();
                return Some(Connection {
                    sender,
                    timer,
                    route,
                    site_ip,
                    is_reused: true,
                    exit_slot: None,
                    home,
                    generation,
                });
            }
        }
    }

    /// Closes the idle connections. Those that are in use now will not be reused either.
    pub fn clear(&self) {
        let idle = &mut *self.0.lock();
        idle.by_route.clear();
        idle.count = 0;
        idle.generation += 1;
    }

    /// Nothing watches an idle connection, so this is also what notices that a site has closed one.
    pub fn sweep(&self) {
        let idle = &mut *self.0.lock();
        for (_, resting) in &mut idle.by_route {
            resting.retain_mut(|one| one.since.elapsed() < MAX_IDLE_TIME && one.client.is_quiet());
        }
        idle.count = idle.by_route.iter().map(|(_, resting)| resting.len()).sum();
    }
}

impl Idle {
    fn pop(&mut self, route: &Route, max_idle: Duration) -> Option<(IdleConnection, u64)> {
        let resting = self.by_route.get_mut(route)?;
        let is_fresh = max_idle == Duration::MAX || resting.back()?.since.elapsed() < max_idle;
        // If all are too old for this request, they still serve others. Only the oldest makes way
        // for the new one.
        let taken = if is_fresh {
            resting.pop_back()
        } else {
            resting.pop_front()
        }?;
        self.count -= 1;
        is_fresh.then_some((taken, self.generation))
    }

    fn put(&mut self, route: Route, resting: IdleConnection) {
        self.by_route
            .get_or_insert_mut(route, VecDeque::new)
            .push_back(resting);
        self.count += 1;
        while self.count.max(self.by_route.len()) > MAX_IDLE
            && let Some((_, stalest)) = self.by_route.iter_mut().next_back()
        {
            match stalest.pop_front() {
                Some(_) => self.count -= 1,
                None => _ = self.by_route.pop_lru(),
            }
        }
    }
}
