//! All that is stored of a page but its body. It is encrypted, which hides its cookies and shows
//! any damage.

use std::time::Duration;

use aws_lc_rs::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use crate::cache::arrival::Arrival;
use crate::cache::body::StoredBody;
use crate::cache::entry::{CacheEntry, Terms};
use crate::cache::keys::{CacheKey, Keys};
use crate::cache::redirects::Lead;
use crate::cache::request::{CacheRequest, Occasion, since_1970};

/// Written by postcard, which goes by the order of fields. A change here, or to `Terms`, needs a
/// new format. An [`Occasion`] follows it, except in the pages of the first release, which also
/// ignores one.
#[derive(Serialize, Deserialize)]
struct Record<'a> {
    checksum: Checksum,
    since_1970: Duration,
    terms: Terms,
    #[serde(borrow)]
    varies_by: Vec<&'a str>,
    status: u16,
    fields: Vec<(&'a str, &'a [u8])>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Checksum {
    pub length: u64,
    crc: u32,
}

impl Checksum {
    pub fn add(&mut self, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.crc = hasher.finalize();
    }

    pub fn of(mut source: impl std::io::Read) -> std::io::Result<Self> {
        let mut checksum = Self::default();
        let mut buffer = vec![0; 64 << 10];
        loop {
            match source.read(&mut buffer)? {
                0 => return Ok(checksum),
                count => checksum.add(&buffer[..count]),
            }
        }
    }
}

pub fn seal(entry: &CacheEntry, checksum: Checksum, keys: &Keys) -> Vec<u8> {
    let record = Record {
        checksum,
        since_1970: since_1970().saturating_sub(entry.received.elapsed()),
        terms: entry.terms,
        varies_by: entry.varies_by.iter().map(HeaderName::as_str).collect(),
        status: entry.head.status.as_u16(),
        fields: entry
            .head
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
            .collect(),
    };
    let mut sealed = postcard::to_stdvec(&(record, entry.occasion)).expect("every length is known");
    let nonce: [u8; NONCE_LEN] = rand::random();
    let sealing = cipher(keys.seal).seal_in_place_append_tag(
        Nonce::assume_unique_for_key(nonce),
        Aad::empty(),
        &mut sealed,
    );
    sealing.expect("it is far below the cipher's limit");
    [&nonce[..], &sealed].concat()
}

/// The entry has no body yet. `None` if it is damaged.
pub fn open(mut sealed: Vec<u8>, asked: &CacheRequest) -> Option<(CacheEntry, Checksum)> {
    let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
    let plain = cipher(asked.keys.seal)
        .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest)
        .ok()?;
    let (record, rest) = postcard::take_from_bytes(plain).ok()?;
    let Record {
        checksum,
        since_1970: received,
        terms,
        varies_by,
        status,
        fields,
    } = record;
    let occasion = if rest.is_empty() {
        Occasion::default()
    } else {
        postcard::from_bytes(rest).ok()?
    };
    let (mut head, ()) = Response::new(()).into_parts();
    head.status = StatusCode::from_u16(status).ok()?;
    head.headers.try_reserve(fields.len() + 8).ok()?;
    for (name, value) in fields {
        head.headers.append(
            name.parse::<HeaderName>().ok()?,
            HeaderValue::from_bytes(value).ok()?,
        );
    }

    let entry = CacheEntry {
        identity: asked.keys.identity,
        varies_by: varies_by
            .iter()
            .map(|name| name.parse().ok())
            .collect::<Option<_>>()?,
        lead: Lead::of(&head, asked),
        head,
        body: StoredBody::Memory(Default::default()),
        received: Arrival::ago(since_1970().saturating_sub(received)),
        terms,
        occasion,
        row: None,
    };
    Some((entry, checksum))
}

fn cipher(key: CacheKey) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_128_GCM, &key.to_le_bytes()).expect("it has 128 bits"))
}
