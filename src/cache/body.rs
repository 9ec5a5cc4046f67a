//! A stored body, and how it is read back.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;

use crate::net::stream::{self, Body, BoxError};
use crate::system::files::read_exact_at;
use crate::util::disk_io;

const READ_BYTES: u64 = 256 << 10;
/// Longer than other work gets, because the response has begun and cannot be fetched instead.
const READ_TIME: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum StoredBody {
    Memory(Bytes),
    /// Open, so that it can be read to its end even if the page is evicted.
    File(Arc<File>, u64),
}

impl StoredBody {
    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(_, length) => *length,
        }
    }

    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Memory(bytes) if is_blank(bytes))
    }

    /// `range` must lie within it.
    pub fn read(&self, range: Range<u64>) -> Body {
        let file = match self {
            Self::Memory(bytes) => {
                return stream::full(bytes.slice(range.start as usize..range.end as usize));
            }
            Self::File(file, _) => file.clone(),
        };
        let next = move |at: u64| {
            let file = file.clone();
            let count = READ_BYTES.min(range.end - at);
            async move {
                if count == 0 {
                    return Ok::<_, BoxError>(None);
                }
                let mut piece = vec![0; count as usize];
                let reading = disk_io::run_within::<_, io::Error>(READ_TIME, move || {
                    read_exact_at(&file, &mut piece, at).map(|()| piece)
                });
                Ok(Some((Frame::data(reading.await?.into()), at + count)))
            }
        };
        StreamBody::new(futures_util::stream::try_unfold(range.start, next)).boxed_unsync()
    }
}

/// Whether a body has nothing but white space, or is the gzip of nothing.
pub fn is_blank(bytes: &[u8]) -> bool {
    // A gzip stream ends with the length of its content.
    let is_empty_gzip = bytes.starts_with(&[0x1f, 0x8b]) && bytes.ends_with(&[0; 4]);
    is_empty_gzip || bytes.trim_ascii().is_empty()
}
