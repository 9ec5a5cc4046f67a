//! Records each request that a site answers, and its response, in a WARC 1.1 file.

mod file;
mod record;
mod request;
mod response;

use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::Response;
use hyper::body::Body as _;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use file::WarcFile;
use record::{Exchange, Truncated};
pub use request::SentRequest;
use response::ReceivedResponse;

use crate::net::stream::Body;
use crate::net::tee::tee;
use crate::util::spool::{Spool, SpoolError, SpoolSpace};
use crate::util::{disk_io, disk_space};

/// A longer body is recorded as truncated. So is one that finds no room among those that are still
/// arriving.
const MAX_BODY_BYTES: u64 = 4 << 30;
const MAX_ARRIVING_BYTES: u64 = 16 << 30;
/// A record waits this long for earlier ones to be written, and is then left out.
const TURN_TIME: Duration = Duration::from_secs(60);
/// A client waits this long for its response to be written, unless so many are behind already. A
/// large one counts once for each so many bytes.
const CLIENT_TIME: Duration = Duration::from_millis(500);
const MAX_BEHIND: usize = 256;
const BYTES_PER_PLACE: u64 = 4 << 20;
/// In bytes a second. Compressing waits for a busy processor as well as for the disk.
const SLOWEST_ENCODING: u64 = 256 << 10;
/// The records of a longer body are made in a temporary file.
const MAX_SMALL_BYTES: u64 = 1 << 20;

pub struct Archive {
    pub path: PathBuf,
    /// `None` once it is closed.
    file: Arc<Mutex<Option<WarcFile>>>,
    folder: PathBuf,
    space: SpoolSpace,
    writes: TaskTracker,
    behind: Arc<Semaphore>,
    /// Large bodies are compressed one at a time, so that they leave threads for other pages.
    large_turn: Mutex<()>,
    is_failing: AtomicBool,
    has_warned: AtomicBool,
}

impl Archive {
    /// If `wanted` holds anything already, the archive gets the next free name.
    pub fn create(wanted: &Path) -> io::Result<Self> {
        let (file, path) = WarcFile::create(wanted)?;
        let space = SpoolSpace::new(&file.folder, MAX_BODY_BYTES, MAX_ARRIVING_BYTES);
        Ok(Self {
            path,
            folder: file.folder.clone(),
            file: Arc::new(Mutex::new(Some(file))),
            space,
            writes: TaskTracker::new(),
            behind: Arc::new(Semaphore::new(MAX_BEHIND)),
            large_turn: Mutex::default(),
            is_failing: false.into(),
            has_warned: false.into(),
        })
    }

    /// The response's body ends only once it has been written, unless that takes long.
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
            self.hand_over(exchange, spool, true).await;
            return Response::from_parts(head, body);
        }
        Response::from_parts(
            head,
            tee(body, spool, |spool, is_whole| {
                self.hand_over(exchange, spool, is_whole)
            }),
        )
    }

    async fn hand_over(self: Arc<Self>, exchange: Exchange, body: Spool, is_whole: bool) {
        let places = 1 + (body.len() / BYTES_PER_PLACE) as u32;
        let place = self.behind.clone().try_acquire_many_owned(places).ok();
        let patience = place.as_ref().map_or(Duration::MAX, |_| CLIENT_TIME);
        let writing = self.clone().write(exchange, body, is_whole);
        let written = self.writes.spawn(async move {
            writing.await;
            drop(place);
        });
        _ = timeout(patience, written).await;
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
        let outcome = async {
            let is_large = body.len() > MAX_SMALL_BYTES;
            let _turn = match is_large {
                true => Some(self.large_turn.lock().await),
                false => None,
            };
            let folder = self.folder.clone();
            let bytes = body.len();
            let limit = TURN_TIME + Duration::from_secs(bytes / SLOWEST_ENCODING);
            let encoding = disk_io::run_within(limit, move || {
                disk_space::check(&folder, bytes)?;
                encode(is_large.then_some(&*folder), |out| {
                    exchange.write(out, &body, truncated)
                })
            });
            self.append(encoding.await?, bytes).await
        };
        let outcome = outcome.await;
        self.is_failing.store(outcome.is_err(), Relaxed);
        outcome.unwrap_or_else(|error| self.warn(&error));
    }

    async fn append(&self, mut records: Box<dyn Read + Send>, bytes: u64) -> io::Result<()> {
        // While the disk is failing, no record waits in line for it.
        let patience = match self.is_failing.load(Relaxed) {
            true => Duration::ZERO,
            false => TURN_TIME,
        };
        let mut file = timeout(patience, self.file.clone().lock_owned()).await?;
        let appending = move || match file.as_mut() {
            Some(file) => file.append(|out| io::copy(&mut records, out).map(drop)),
            None => Ok(()),
        };
        disk_io::run(bytes, appending).await
    }

    fn warn(&self, error: &io::Error) {
        if !self.has_warned.swap(true, Relaxed) {
            let path = self.path.display();
            tracing::warn!(
                "cannot write to {path} ({error}), so it will lack some responses; check its disk and free space"
            );
        }
    }

    /// Writes the responses that clients have had already, and starts no other.
    pub async fn close(&self) {
        self.writes.close();
        if timeout(CLIENT_TIME, self.writes.wait()).await.is_err() {
            let path = self.path.display();
            tracing::warn!("still writing {path}; Ctrl-C ends it without its last responses");
            tokio::select! {
                () = self.writes.wait() => {}
                Ok(()) = tokio::signal::ctrl_c() => {}
            }
        }
        if let Ok(mut file) = timeout(disk_io::PATIENCE, self.file.lock()).await
            && let Some(file) = file.take()
        {
            disk_io::run(0, move || file.sync())
                .await
                .unwrap_or_else(|error| self.warn(&error));
        }
    }
}

/// Makes records apart from the archive's file, which is then held only while they are copied. They
/// go to memory, or to a temporary file in `folder`. It blocks.
fn encode(
    folder: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Box<dyn Read + Send>> {
    let Some(folder) = folder else {
        let mut records = Vec::new();
        write(&mut records)?;
        return Ok(Box::new(io::Cursor::new(records)));
    };
    let mut out = BufWriter::new(tempfile::tempfile_in(folder)?);
    write(&mut out)?;
    let mut file = out.into_inner()?;
    file.rewind()?;
    Ok(Box::new(file))
}
