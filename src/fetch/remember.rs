//! What a response shows of its URL, for later requests: a page that a check can ask for, or a
//! cursor.

use http::{Method, Response, StatusCode, request};

use super::Fetcher;
use super::attempt_loop::AttemptLoop;
use super::body::download::is_endless;
use super::body::upload::Upload;
use super::cursors::Seems;
use super::request::HttpFetch;
use crate::net::stream::Body;
use crate::politeness::Class;

impl HttpFetch<'_> {
    /// `whole` is the response's body, if all of that is here.
    pub(super) fn remember(&self, response: &Response<Body>, class: Class, whole: Option<&[u8]>) {
        let AttemptLoop {
            fetcher, context, ..
        } = self.attempts;
        let Some(url) = self.page.filter(|_| self.attempts.tries.is_polite) else {
            return;
        };
        if class != Class::Page {
            fetcher.good_pages.forget(context, url);
            let is_refusal = matches!(class, Class::Throttle | Class::Denial | Class::Block);
            if let Some(exit) = self.attempts.failover.exit_id().filter(|_| is_refusal) {
                fetcher.good_pages.note_refused_exit(context, exit);
            }
            return;
        }
        if self.head.method != Method::GET || response.status() != StatusCode::OK {
            return;
        }
        let headers = response.headers();
        let quotas = &context.host.budgets.quotas;
        let seems = fetcher.cursors.note(url, &self.head.uri, headers, whole);
        if seems == Seems::Cursor {
            fetcher.good_pages.note_cursor(context, url);
        } else if matches!(self.upload, Upload::Empty)
            && !self.attempts.stats.is_landing
            && !is_endless(headers)
            && quotas.iter().all(|quota| quota.spec.paths.is_none())
        {
            fetcher
                .good_pages
                .offer(context, url, self.head, response, seems);
        }
    }
}

pub fn may_be_a_cursor(fetcher: &Fetcher, page: Option<u64>, head: &request::Parts) -> bool {
    page.is_some_and(|url| fetcher.cursors.may_be_one(url, &head.uri))
}
