//! The trace of a request that the proxy makes for itself.

use http::{Response, Uri};

use super::{FetchStats, Fetcher, RequestContext};
use crate::error::Failure;
use crate::history::{Ending, OpenTrace, Target};

impl RequestContext {
    /// For a GET that the proxy makes for itself. Its response can pause the host, so it needs a
    /// trace of its own.
    pub fn begin_own_trace(&mut self, fetcher: &Fetcher, uri: &Uri) -> OpenTrace {
        let target = Target::own(self.origin.clone(), uri);
        let open = fetcher.history.begin(fetcher.history.next_id(), target);
        self.trace = open.trace.clone();
        open
    }

    pub fn finish_own_trace<B>(
        &self,
        fetcher: &Fetcher,
        open: &OpenTrace,
        result: Result<&Response<B>, &Failure>,
        stats: FetchStats,
    ) {
        let ending = match result {
            Ok(response) => Ending::of_response(response.status(), stats.class),
            Err(_) if (self.has_hung_up)() => Ending::GAVE_UP,
            Err(failure) => Ending::of_refusal(failure, None),
        };
        fetcher.history.finish(open, ending);
    }
}
