//! Runs the system's resolver, which blocks and cannot be cancelled, on threads of its own. On the
//! runtime's blocking pool, lookups that hang would hold up the admin port and the saving of state.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread;

use tokio::sync::Semaphore;

use crate::net::origin::Host;
use crate::util::single_flight::{Joined, SingleFlight};

/// Further lookups wait for one of these to end.
const MAX_THREADS: usize = 1024;
const STACK_BYTES: usize = 512 << 10;

type Answer = Result<Vec<IpAddr>, Arc<io::Error>>;

#[derive(smart_default::SmartDefault)]
pub struct Resolver {
    running: SingleFlight<Host, Option<Answer>>,
    #[default(Arc::new(Semaphore::new(MAX_THREADS)))]
    threads: Arc<Semaphore>,
    #[default(ask_system)]
    ask: fn(&Host) -> io::Result<Vec<IpAddr>>,
}

impl Resolver {
    /// A lookup outlives a caller that gives up, and the next caller for that name joins it.
    pub async fn look_up(&self, host: &Host) -> Answer {
        loop {
            let mut answer = match self.running.join(host.clone(), None) {
                Joined::Wait(answer) => answer,
                Joined::Run(running) => {
                    let answer = running.subscribe();
                    let ask = self.ask;
                    let thread = self.threads.clone().acquire_owned().await;
                    thread::Builder::new()
                        .name("lookup".into())
                        .stack_size(STACK_BYTES)
                        .spawn(move || {
                            let answer = ask(&running.key).map_err(Arc::new);
                            running.finish(Some(answer));
                            drop(thread);
                        })?;
                    answer
                }
            };
            // There is no answer if the first caller left before it had a thread.
            if let Some(answer) = answer
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|answer| answer.clone())
            {
                return answer;
            }
        }
    }
}

fn ask_system(host: &Host) -> io::Result<Vec<IpAddr>> {
    Ok((host.as_str(), 0)
        .to_socket_addrs()?
        .map(|address| address.ip())
        .collect())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use parking_lot::RwLock;

    use super::*;

    #[tokio::test]
    #[allow(clippy::await_holding_lock)]
    async fn callers_that_leave_share_one_hung_lookup_and_other_names_are_answered() {
        static HANG: RwLock<()> = RwLock::new(());
        let ask = |host: &Host| {
            drop(host.is_within("hung.test").then(|| HANG.read()));
            Ok(vec![[192, 0, 2, 1].into()])
        };
        let resolver = Resolver {
            ask,
            ..Resolver::default()
        };
        let hung = Host::parse("hung.test").unwrap();
        let hanging = HANG.write();
        for _ in 0..50 {
            assert!(resolver.look_up(&hung).now_or_never().is_none());
        }
        assert_eq!(resolver.threads.available_permits(), MAX_THREADS - 1);
        assert!(
            resolver
                .look_up(&Host::parse("other.test").unwrap())
                .await
                .is_ok()
        );
        drop(hanging);
        assert!(resolver.look_up(&hung).await.is_ok());
    }
}
