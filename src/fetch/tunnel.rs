//! Opens a tunnel to a site. That takes a permit as a request does, but what passes through it cannot be seen.

use super::attempt_loop::AttemptLoop;
use crate::error::Failure;
use crate::net::stream::Stream;
use crate::scheduler::HostEvent;

pub async fn open(attempts: &mut AttemptLoop<'_>) -> Result<Stream, Failure> {
    let (upstream, context) = (&attempts.fetcher.upstream, attempts.context);
    loop {
        let mut permit = attempts.acquire().await?;
        match upstream.tunnel(&mut attempts.failover, context.policy.connect_timeout).await {
            Ok(stream) => {
                if attempts.may_send(&mut permit).await? {
                    attempts.count_attempt();
                    context.host.stats.count_attempt(HostEvent::TunnelOpened, false);
                    permit.report_tunnel();
                    return Ok(stream);
                }
            }
            Err(error) => {
                let decision = attempts.dial_failed(&error, permit);
                if !attempts.wait_to_retry(decision).await? {
                    return Err(error.failure);
                }
            }
        }
    }
}
