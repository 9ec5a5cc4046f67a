//! Notices a client that does not trust our CA. A run tells its user itself, since it has set the
//! variables that the log would advise.

use std::net::IpAddr;

use parking_lot::Mutex;

use super::{Proxy, Run};
use crate::net::origin::Host;

/// How a client took our certificate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reception {
    Trusted,
    /// It left with no TLS alert. Browsers close spare connections that way too, so this counts only
    /// until a client has trusted us.
    HungUp,
    Rejected,
}

/// What the clients of one run have made of our certificates.
#[derive(Default)]
pub struct Distrust(Mutex<Option<(Reception, Host)>>);

impl Distrust {
    /// A host for which a client would not take our certificate.
    pub fn host(&self) -> Option<Host> {
        let (reception, host) = self.0.lock().clone()?;
        (reception != Reception::Trusted).then_some(host)
    }

    fn note(&self, reception: Reception, host: &Host) {
        let mut known = self.0.lock();
        let is_news = match known.as_ref().map(|(known, _)| known) {
            None | Some(Reception::HungUp) => true,
            Some(Reception::Trusted) => reception == Reception::Rejected,
            Some(Reception::Rejected) => false,
        };
        if is_news {
            *known = Some((reception, host.clone()));
        }
    }
}

pub fn note(proxy: &Proxy, run: Option<&Run>, client: IpAddr, host: &Host, reception: Reception) {
    match (run, reception) {
        (Some(run), _) => run.distrust.note(reception, host),
        (None, Reception::Trusted) => proxy.hints.trusted(client),
        (None, Reception::HungUp) => proxy.hints.maybe_untrusted(client, &proxy.leaves),
        (None, Reception::Rejected) => proxy.hints.untrusted(client, &proxy.leaves),
    }
}
