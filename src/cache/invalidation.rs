//! Invalidation by an unsafe method (RFC 9111, section 4.4).

use http::{Response, header};
use tokio::task::JoinHandle;
use url::{Position, Url};

use super::keys;
use super::stores::Store;
use crate::net::origin::Origin;
use crate::state::secret::HashSecret;

/// Invalidates on drop too, because a request may change a page even if its client leaves.
pub struct Invalidation<'a> {
    pub store: Store,
    pub secret: HashSecret,
    pub origin: &'a Origin,
    /// The first is the request's own path.
    pub paths: Vec<String>,
}

impl Invalidation<'_> {
    pub fn answered<B>(&mut self, response: &Response<B>) {
        if response.status().as_u16() >= 400 {
            return self.paths.clear();
        }
        let Ok(base) = Url::parse(&self.origin.url(&self.paths[0])) else { return };
        let named = [header::LOCATION, header::CONTENT_LOCATION]
            .into_iter()
            .filter_map(|name| base.join(response.headers().get(name)?.to_str().ok()?).ok());
        self.paths.extend(
            named
                .filter(|url| url.origin() == base.origin())
                .map(|url| url[Position::BeforePath..Position::AfterQuery].into()),
        );
    }

    /// Waits for the disk, so that the client's next request does not find the old page.
    pub async fn finish(mut self) {
        if let Some(removing) = self.begin() {
            _ = removing.await;
        }
    }

    fn begin(&mut self) -> Option<JoinHandle<()>> {
        if !self.paths.is_empty() {
            self.store.memory.lock().invalidate(keys::url(self.secret, &self.origin.url("")));
        }
        let urls: Vec<_> = self.paths.drain(..).map(|path| keys::url(self.secret, &self.origin.url(&path))).collect();
        urls.iter().for_each(|&url| self.store.memory.lock().invalidate(url));
        let (disk, runtime) = self.store.disk.take().zip(tokio::runtime::Handle::try_current().ok())?;
        (!urls.is_empty()).then(|| runtime.spawn(async move { disk.invalidate(urls).await }))
    }
}

impl Drop for Invalidation<'_> {
    fn drop(&mut self) {
        self.begin();
    }
}
