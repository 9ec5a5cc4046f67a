//! Invalidation by an unsafe method (RFC 9111, section 4.4).

use http::{Response, header};
use parking_lot::Mutex;
use url::{Position, Url};

use super::keys;
use super::store::CacheStore;
use crate::fetch::RequestContext;

/// Invalidates on drop, because a request may change a page even if it gets no response or its client leaves.
pub struct Invalidation<'a> {
    pub store: &'a Mutex<CacheStore>,
    pub context: &'a RequestContext,
    /// The first is the request's own path.
    pub paths: Vec<String>,
}

impl Invalidation<'_> {
    pub fn answered<B>(&mut self, response: &Response<B>) {
        if response.status().as_u16() >= 400 {
            return self.paths.clear();
        }
        let Ok(base) = Url::parse(&format!("{}{}", self.context.origin, self.paths[0])) else { return };
        let named = [header::LOCATION, header::CONTENT_LOCATION]
            .into_iter()
            .filter_map(|name| base.join(response.headers().get(name)?.to_str().ok()?).ok());
        self.paths.extend(
            named
                .filter(|url| url.origin() == base.origin())
                .map(|url| url[Position::BeforePath..Position::AfterQuery].into()),
        );
    }
}

impl Drop for Invalidation<'_> {
    fn drop(&mut self) {
        self.paths.iter().for_each(|path| self.store.lock().invalidate(keys::url(self.context, path)));
    }
}
