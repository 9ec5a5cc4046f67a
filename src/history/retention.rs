//! Keeps the newest traces of one kind, and a few older ones of each host, so that a busy host
//! hides no quiet one.

use std::collections::VecDeque;
use std::sync::Arc;

use lru::LruCache;

use super::Trace;
use crate::net::origin::Host;

const NEWEST_BYTES: usize = 1 << 20;
const OLDER_BYTES: usize = 512 << 10;
const OLDER_OF_ONE_HOST: usize = 16;

struct Kept {
    trace: Arc<Trace>,
    /// What it was counted for.
    bytes: usize,
}

#[derive(smart_default::SmartDefault)]
pub struct Retention {
    newest: VecDeque<Kept>,
    newest_bytes: usize,
    #[default(LruCache::unbounded_with_hasher(Default::default()))]
    older: LruCache<Host, VecDeque<Kept>, foldhash::fast::RandomState>,
    older_bytes: usize,
    /// The number of the latest change among the traces that have been dropped.
    pub dropped_up_to: u64,
}

impl Retention {
    pub fn push(&mut self, trace: Arc<Trace>, bytes: usize) {
        let bytes = bytes + size_of::<Trace>() + trace.target.bytes();
        self.newest.push_back(Kept { trace, bytes });
        self.newest_bytes += bytes;
        while self.newest_bytes > NEWEST_BYTES
            && let Some(oldest) = self.newest.pop_front()
        {
            self.newest_bytes -= oldest.bytes;
            self.keep_for_its_host(oldest);
        }
    }

    fn keep_for_its_host(&mut self, kept: Kept) {
        self.older_bytes += kept.bytes;
        let own = self
            .older
            .get_or_insert_mut_ref(&kept.trace.target.origin.host, VecDeque::new);
        let surplus = if own.len() >= OLDER_OF_ONE_HOST {
            own.pop_front()
        } else {
            None
        };
        own.push_back(kept);
        if let Some(kept) = surplus {
            self.discard(kept);
        }
        while self.older_bytes > OLDER_BYTES
            && let Some((_, all)) = self.older.pop_lru()
        {
            for kept in all {
                self.discard(kept);
            }
        }
    }

    fn discard(&mut self, Kept { trace, bytes }: Kept) {
        self.older_bytes -= bytes;
        self.dropped_up_to = self.dropped_up_to.max(trace.steps().change);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Trace>> {
        self.newest
            .iter()
            .chain(self.older.iter().flat_map(|(_, all)| all))
            .map(|kept| &kept.trace)
    }
}
