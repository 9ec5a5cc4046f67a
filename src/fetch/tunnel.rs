//! Opens a tunnel to a site. That takes a permit as a request does, but what passes through it
//! cannot be seen.

use tokio::time::Instant;
use tokio_util::io::InspectReader;

use super::RequestContext;
use super::attempt_loop::AttemptLoop;
use super::body::shaping::Shaper;
use crate::error::Failure;
use crate::history::LimitHeaders;
use crate::net::stream::Stream;
use crate::politeness::{Outcome, Then};
use crate::scheduler::{AtSite, HostEvent};
use crate::signal::{Kind, Scope};

pub async fn open(attempts: &mut AttemptLoop<'_>) -> Result<Stream, Failure> {
    let upstream = &attempts.fetcher.upstream;
    let context = attempts.context;
    loop {
        let mut permit = attempts.acquire().await?;
        let began = Instant::now();
        let at_site = AtSite::begin(&context.host.stats);
        let suspended = context.hold.as_ref().map(|hold| hold.suspend());
        let opened = upstream
            .tunnel(&mut attempts.failover, context.policy.connect_timeout)
            .await;
        let began = attempts.trace_dials(began, opened.as_ref().err());
        drop(suspended);
        drop(at_site);
        match opened {
            Ok(stream) => {
                let _turn = attempts.turn_to_be_counted().await;
                if attempts.may_send(&mut permit).await? && attempts.take_from_quotas().await {
                    attempts.count_attempt();
                    context.trace.begin_attempt(began, attempts.failover.exit());
                    context.trace.note_response(
                        Instant::now(),
                        200,
                        Kind::Served,
                        LimitHeaders::default(),
                    );
                    context
                        .host
                        .stats
                        .count_attempt(HostEvent::TunnelOpened, false);
                    context.host.stats.count(HostEvent::SiteRequest);
                    permit.report(&Outcome::Tunnel, &Scope::default());
                    return Ok(context.spliced(stream));
                }
            }
            Err(error) => match attempts.dial_failed(&error, permit) {
                Then::Retry(seconds, wait) if attempts.wait_to_retry(seconds, wait).await? => {}
                _ => return Err(error.failure),
            },
        }
    }
}

impl RequestContext {
    /// Counts and slows what a site sends through a tunnel or a WebSocket.
    pub fn spliced(&self, site: Stream) -> Stream {
        let stats = self.host.stats.clone();
        let count = move |read: &[u8]| stats.absorb(&[(HostEvent::SiteBytes, read.len() as u64)]);
        let site = Box::new(InspectReader::new(site, count));
        match Shaper::of(self) {
            Some(shaper) => shaper.stream(site),
            None => site,
        }
    }
}
