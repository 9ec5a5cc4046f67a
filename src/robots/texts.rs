//! Keeps many small texts in little memory. One robots.txt is too short to compress well, but they
//! are much alike, so they are compressed together, a block at a time. Those of 100,000 hosts would
//! take 40 MiB as they are.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use parking_lot::Mutex;

/// A block is compressed once it has this many bytes. Reading a text decompresses its block up to
/// it.
const BLOCK_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct TextStore {
    open: Mutex<Option<Arc<Block>>>,
    bytes: Arc<AtomicUsize>,
}

/// Its block is freed when the last text in it is dropped.
pub struct StoredText {
    block: Arc<Block>,
    range: Range<u32>,
}

struct Block {
    contents: Mutex<Contents>,
    store_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    is_compressed: bool,
}

impl TextStore {
    pub fn put(&self, text: &[u8]) -> StoredText {
        let open = &mut *self.open.lock();
        let new = || {
            Arc::new(Block {
                contents: Mutex::default(),
                store_bytes: self.bytes.clone(),
            })
        };
        let block = open.get_or_insert_with(new).clone();
        let mut contents = block.contents.lock();
        let start = contents.bytes.len();
        contents.bytes.extend_from_slice(text);
        let range = start as u32..contents.bytes.len() as u32;
        if contents.bytes.len() >= BLOCK_BYTES {
            let mut bytes = Vec::new();
            let mut encoder = DeflateEncoder::new(&contents.bytes[..], Compression::new(3));
            encoder
                .read_to_end(&mut bytes)
                .expect("it is all in memory");
            // A copy, because an allocator may keep the room of a list that shrinks.
            *contents = Contents {
                bytes: bytes.as_slice().into(),
                is_compressed: true,
            };
            *open = None;
        }
        self.bytes.fetch_add(contents.bytes.len(), Relaxed);
        self.bytes.fetch_sub(start, Relaxed);
        drop(contents);
        StoredText { block, range }
    }

    /// The memory that all blocks hold.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }
}

impl StoredText {
    pub fn read(&self) -> Vec<u8> {
        let contents = self.block.contents.lock();
        let start = self.range.start as usize;
        let end = self.range.end as usize;
        if !contents.is_compressed {
            return contents.bytes[start..end].into();
        }
        let mut bytes = vec![0; end];
        DeflateDecoder::new(&contents.bytes[..])
            .read_exact(&mut bytes)
            .expect("this process compressed it");
        bytes.split_off(start)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.store_bytes
            .fetch_sub(self.contents.get_mut().bytes.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_come_back_whole_take_less_room_and_give_it_back() {
        let store = TextStore::default();
        let text = |n: usize| {
            format!("User-agent: *\nDisallow: /{n}\n")
                .repeat(n % 9)
                .into_bytes()
        };
        let stored: Vec<_> = (0..2000).map(|n| store.put(&text(n))).collect();
        assert!(
            stored
                .iter()
                .enumerate()
                .all(|(n, one)| one.read() == text(n))
        );
        assert!(store.bytes() < (0..2000).map(|n| text(n).len()).sum::<usize>() / 4);
        drop((stored, store.open.lock().take()));
        assert_eq!(store.bytes(), 0);
    }
}
