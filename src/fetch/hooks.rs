//! What is done around an attempt and has no say in its outcome: the contact, signing, the archive
//! and observing.

use std::sync::{Arc, Weak};

use http::{Response, request};

use super::observer::ObservedRequest;
use super::{Fetcher, RequestContext};
use crate::identity::{Signer, add_contact};
use crate::net::origin::Origin;
use crate::net::stream::Body;
use crate::settings::Mode;
use crate::signal::Signal;
use crate::upstream::{Connection, Sender};
use crate::warc::{Archive, SentRequest};

/// The hooks that apply to one request.
pub struct Hooks<'a> {
    origin: &'a Origin,
    contact: Option<&'a str>,
    signer: Option<Arc<Signer>>,
    archive: Option<&'a Arc<Archive>>,
    observed: Option<Arc<ObservedRequest>>,
}

/// What is left to do when the site has answered. It borrows nothing, because an attempt can
/// outlive its request.
pub struct AfterResponse {
    recording: Option<(Arc<Archive>, SentRequest)>,
    /// Weak, because findings are about what a client was given.
    observed: Option<Weak<ObservedRequest>>,
}

impl<'a> Hooks<'a> {
    /// `page` is a hash of the URL, or `None` for the proxy's own request for robots.txt.
    pub fn choose(
        fetcher: &'a Fetcher,
        context: &'a RequestContext,
        head: &request::Parts,
        page: Option<u64>,
    ) -> Self {
        let policy = &context.policy;
        let signer = fetcher.signer.read().clone();
        let is_observed = matches!(policy.mode(), Mode::Observe { .. });
        Self {
            origin: &context.origin,
            contact: (!policy.contact.is_empty()).then_some(&policy.contact),
            signer: signer.filter(|_| policy.sign && Signer::may_sign(&head.headers)),
            archive: fetcher.archive.as_ref().filter(|_| !policy.is_left_alone),
            observed: is_observed
                .then(|| Arc::new(ObservedRequest::new(&fetcher.observer, context, head, page))),
        }
    }

    /// Runs before each attempt, so each hook must bear being repeated on one `head`. `body` is
    /// `None` if it is streamed.
    pub fn before_send(
        &self,
        head: &mut request::Parts,
        body: Option<&[u8]>,
        connection: &mut Connection,
    ) -> Option<Box<AfterResponse>> {
        // Here, so that the proxy's own requests have the contact, and the cache's keys do not.
        if let Some(contact) = self.contact {
            add_contact(contact, &mut head.headers);
        }
        if let Some(signer) = &self.signer {
            signer.sign_request(self.origin, &mut head.headers);
        }
        if let Some(observed) = &self.observed {
            observed.note_send();
        }
        // Last, so that the archive has the request as it is sent.
        let recording = self.archive.map(|archive| {
            if let Sender::Http1(client) = &mut connection.sender {
                client.keeps_raw_heads = true;
            }
            (
                archive.clone(),
                SentRequest::new(self.origin, connection.site_ip, head, body),
            )
        });
        let observed = self.observed.as_ref().map(Arc::downgrade);
        if recording.is_none() && observed.is_none() {
            return None;
        }
        Some(Box::new(AfterResponse {
            recording,
            observed,
        }))
    }
}

impl AfterResponse {
    /// It may wait for the disk.
    pub async fn run(self: Box<Self>, response: Response<Body>, signal: &Signal) -> Response<Body> {
        if let Some(observed) = self.observed.as_ref().and_then(Weak::upgrade) {
            observed.note_response(response.status(), signal);
        }
        match self.recording {
            Some((archive, sent)) => archive.record(sent, response).await,
            None => response,
        }
    }
}
