//! Records each request that a site answers, and its response, in a WARC 1.1 file.

mod file;
mod record;
mod request;
mod response;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Response;
use hyper::body::Body as _;
use tokio::sync::Mutex;
use tokio::time::timeout;

use file::WarcFile;
use record::{Exchange, Truncated};
pub use request::SentRequest;
use response::ReceivedResponse;

use crate::net::stream::Body;
use crate::net::tee::tee;
use crate::util::disk_io;
use crate::util::spool::{Spool, SpoolError, SpoolSpace};

/// A longer body is recorded as truncated. So is one that finds no room among those that are still
/// arriving.
const MAX_BODY_BYTES: u64 = 4 << 30;
const MAX_ARRIVING_BYTES: u64 = 16 << 30;
/// A response waits this long for earlier ones to be written, and is then passed on unrecorded.
const TURN_TIME: std::time::Duration = std::time::Duration::from_secs(60);

pub struct Archive {
    pub path: PathBuf,
    /// `None` once it is closed.
    file: Arc<Mutex<Option<WarcFile>>>,
    space: SpoolSpace,
    is_failing: AtomicBool,
    has_warned: AtomicBool,
}

impl Archive {
    /// If `wanted` holds anything already, the archive gets the next free name.
    pub fn create(wanted: &Path) -> io::Result<Self> {
        let (file, path) = WarcFile::create(wanted)?;
        let space = SpoolSpace::new(&file.folder, MAX_BODY_BYTES, MAX_ARRIVING_BYTES);
        let file = Arc::new(Mutex::new(Some(file)));
        Ok(Self {
            path,
            file,
            space,
            is_failing: false.into(),
            has_warned: false.into(),
        })
    }

    /// The response's body ends only once it has been written, so a page that a client has is in
    /// the archive.
    pub async fn record(
        self: Arc<Self>,
        request: SentRequest,
        response: Response<Body>,
    ) -> Response<Body> {
        let (head, body) = response.into_parts();
        let exchange = Exchange {
            request,
            response: ReceivedResponse::new(&head),
        };
        let spool = self.space.spool(Vec::new());
        if body.is_end_stream() {
            self.write(exchange, spool, true).await;
            return Response::from_parts(head, body);
        }
        Response::from_parts(
            head,
            tee(body, spool, |spool, is_whole| {
                self.write(exchange, spool, is_whole)
            }),
        )
    }

    async fn write(self: Arc<Self>, exchange: Exchange, mut body: Spool, is_whole: bool) {
        let truncated = match body.problem.take() {
            Some(SpoolError::TooLarge) => Some(Truncated::Length),
            Some(SpoolError::Io(error)) => {
                self.warn(&error);
                Some(Truncated::Unspecified)
            }
            None => (!is_whole).then_some(Truncated::Disconnect),
        };
        let writing = async {
            // While the disk is failing, no response waits in line for it.
            let patience = if self.is_failing.load(Relaxed) {
                Default::default()
            } else {
                TURN_TIME
            };
            let mut file = timeout(patience, self.file.clone().lock_owned()).await?;
            disk_io::run(body.len(), move || {
                file.as_mut().map_or(Ok(()), |file| {
                    file.append(|out| exchange.write(out, &body, truncated))
                })
            })
            .await
        };
        let outcome: io::Result<()> = writing.await;
        self.is_failing.store(outcome.is_err(), Relaxed);
        outcome.unwrap_or_else(|error| self.warn(&error));
    }

    fn warn(&self, error: &io::Error) {
        if !self.has_warned.swap(true, Relaxed) {
            let path = self.path.display();
            tracing::warn!(
                "cannot write to {path} ({error}), so it will lack some responses; check its disk and free space"
            );
        }
    }

    /// Lets the record that is being written end, and starts no other.
    pub async fn close(&self) {
        if let Ok(mut file) = timeout(disk_io::PATIENCE, self.file.lock()).await
            && let Some(file) = file.take()
        {
            disk_io::run(0, move || file.sync())
                .await
                .unwrap_or_else(|error| self.warn(&error));
        }
    }
}
