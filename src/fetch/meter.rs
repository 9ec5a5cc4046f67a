//! Counts what one response costs its site, and shows it to the host's survey.

use std::sync::Arc;

use http::{HeaderMap, Method, Response, header};
use tokio::time::Instant;

use crate::footprint::{Content, Footprints, LONGEST_URL, Visit};
use crate::history::{Subject, Trace};
use crate::scheduler::{HostEvent, RequestStats};

/// A long body's bytes show in the totals after each so many.
const UNCOUNTED_BYTES: u64 = 256 << 10;
/// A longer page is not compared with others.
const LONGEST_COMPARED: u64 = 1 << 20;

/// What is known of an attempt before its response.
pub struct Sent {
    /// `None` for a request that is left alone.
    pub footprints: Option<Arc<Footprints>>,
    pub offers_compression: bool,
}

/// It counts when it is dropped, which is at the response's end.
pub struct Meter {
    stats: RequestStats,
    sent_at: Instant,
    bytes: u64,
    counted_bytes: u64,
    examined: Option<Box<Examined>>,
}

struct Examined {
    footprints: Arc<Footprints>,
    trace: Arc<Trace>,
    status: u16,
    content: Content,
    forgoes_compression: bool,
    hasher: Option<crc32fast::Hasher>,
    is_whole: bool,
}

pub fn offers_compression(request: &HeaderMap) -> bool {
    let offer = request.get(header::ACCEPT_ENCODING);
    offer.is_some_and(|offer| !offer.is_empty() && offer != "identity")
}

impl Meter {
    /// Alone, it counts an attempt that got no response.
    pub fn new(stats: &RequestStats, sent_at: Instant) -> Self {
        Self {
            stats: stats.clone(),
            sent_at,
            bytes: 0,
            counted_bytes: 0,
            examined: None,
        }
    }

    pub fn examining<B>(
        mut self,
        sent: &mut Sent,
        trace: &Arc<Trace>,
        response: &Response<B>,
    ) -> Self {
        let is_wanted = |footprints: &Arc<Footprints>| {
            trace.target.subject == Subject::Page && footprints.has_time(self.sent_at)
        };
        self.examined = sent.footprints.take().filter(is_wanted).map(|footprints| {
            let headers = response.headers();
            let content = Content::of(headers);
            Box::new(Examined {
                footprints,
                trace: trace.clone(),
                status: response.status().as_u16(),
                content,
                forgoes_compression: !sent.offers_compression
                    && !headers.contains_key(header::CONTENT_ENCODING),
                hasher: (content == Content::Page).then(crc32fast::Hasher::new),
                is_whole: false,
            })
        });
        self
    }

    pub fn add(&mut self, data: &[u8]) {
        self.bytes += data.len() as u64;
        if let Some(examined) = &mut self.examined {
            examined.hasher.take_if(|_| self.bytes > LONGEST_COMPARED);
            if let Some(hasher) = &mut examined.hasher {
                hasher.update(data);
            }
        }
        let uncounted = self.bytes - self.counted_bytes;
        if uncounted >= UNCOUNTED_BYTES {
            self.stats.absorb(&[(HostEvent::SiteBytes, uncounted)]);
            self.counted_bytes = self.bytes;
        }
    }

    /// For a body that has come whole.
    pub fn finish(mut self) {
        if let Some(examined) = &mut self.examined {
            examined.is_whole = true;
        }
    }

    fn show(&self, examined: Examined, seconds: f64) {
        let target = &examined.trace.target;
        let hasher = examined.hasher.filter(|_| examined.is_whole);
        let end = (LONGEST_URL..target.path.len()).find(|&end| target.path.is_char_boundary(end));
        let visit = Visit {
            path: target.path[..end.unwrap_or(target.path.len())].into(),
            status: examined.status,
            is_get: target.method == Method::GET,
            content: examined.content,
            bytes: self.bytes,
            seconds,
            checksum: hasher.map(crc32fast::Hasher::finalize),
            forgoes_compression: examined.forgoes_compression,
        };
        let footprints = &examined.footprints;
        for share in &self.stats.shares {
            footprints.note(share.survey, visit.clone(), || {
                share.total(HostEvent::SiteRequest)
            });
        }
        for trap in footprints.note(self.stats.survey, visit, || {
            self.stats.total(HostEvent::SiteRequest)
        }) {
            tracing::warn!(
                host = target.origin.host.as_str(),
                deny = ?trap.deny,
                "the crawl seems to be in a trap, which a `deny` rule for these paths would end: {}",
                trap.text
            );
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let took = self.sent_at.elapsed();
        self.stats.absorb(&[
            (HostEvent::SiteRequest, 1),
            (HostEvent::SiteBytes, self.bytes - self.counted_bytes),
            (HostEvent::SiteTime, took.as_micros() as u64),
        ]);
        if let Some(examined) = self.examined.take() {
            self.show(*examined, took.as_secs_f64());
        }
    }
}
