//! What all requests share on their way to sites.

use std::sync::Arc;

use parking_lot::RwLock;

use super::body::read_ahead::Memory;
use super::cursors::Cursors;
use super::good_pages::GoodPages;
use super::observer::Observer;
use super::timeout_warning::TimeoutWarning;
use super::url_waits::UrlWaits;
use crate::footprint::Footprints;
use crate::history::History;
use crate::identity::Signer;
use crate::scheduler::Scheduler;
use crate::upstream::Upstream;
use crate::warc::Archive;
use crate::wishes::Wishes;

pub struct Fetcher {
    pub scheduler: Arc<Scheduler>,
    pub upstream: Upstream,
    pub archive: Option<Arc<Archive>>,
    pub history: History,
    pub observer: Arc<Observer>,
    pub wishes: Wishes,
    pub footprints: Arc<Footprints>,
    pub signer: RwLock<Option<Arc<Signer>>>,
    pub(super) cursors: Cursors,
    pub(super) good_pages: GoodPages,
    pub(super) memory: Memory,
    pub(super) timeout_warning: TimeoutWarning,
    pub(super) url_waits: UrlWaits,
}

impl Fetcher {
    pub fn new(scheduler: Arc<Scheduler>, upstream: Upstream, archive: Option<Archive>) -> Self {
        Self {
            scheduler,
            upstream,
            archive: archive.map(Arc::new),
            history: History::default(),
            observer: Arc::default(),
            wishes: Wishes::default(),
            footprints: Arc::default(),
            signer: RwLock::default(),
            cursors: Cursors::default(),
            good_pages: GoodPages::default(),
            memory: Memory::default(),
            timeout_warning: TimeoutWarning::default(),
            url_waits: UrlWaits::default(),
        }
    }
}
