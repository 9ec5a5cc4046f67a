//! Parses `Cache-Control` and other header fields that hold lists.

use http::{HeaderMap, HeaderName, header};

/// RFC 9111 caps a number of seconds here.
const MOST_SECONDS: u64 = 1 << 31;

#[derive(Default)]
pub struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub only_if_cached: bool,
    pub max_age: Option<u64>,
    pub s_maxage: Option<u64>,
    pub max_stale: Option<u64>,
    pub min_fresh: Option<u64>,
    pub stale_if_error: Option<u64>,
    pub stale_while_revalidate: Option<u64>,
}

impl Directives {
    /// If a directive is repeated, the lower value counts. A value that is not a number counts as
    /// zero. A directive that names fields applies to the whole response.
    pub fn read(headers: &HeaderMap) -> Self {
        let mut all = Self::default();
        let field = if headers.contains_key(header::CACHE_CONTROL) {
            header::CACHE_CONTROL
        } else {
            header::PRAGMA
        };
        for item in items(headers, &field) {
            let (name, value) = item
                .split_once('=')
                .map_or((item.as_str(), None), |(name, value)| {
                    (name.trim_end(), Some(value))
                });
            let number = value
                .and_then(|value| seconds(value.trim().trim_matches('"')))
                .unwrap_or(0);
            let lowest = |known: Option<u64>| Some(known.map_or(number, |known| known.min(number)));
            match name {
                "no-cache" => all.no_cache = true,
                _ if field == header::PRAGMA => {}
                "no-store" => all.no_store = true,
                "private" => all.private = true,
                "public" => all.public = true,
                "must-revalidate" | "proxy-revalidate" => all.must_revalidate = true,
                "only-if-cached" => all.only_if_cached = true,
                "max-age" => all.max_age = lowest(all.max_age),
                "s-maxage" => all.s_maxage = lowest(all.s_maxage),
                "max-stale" => all.max_stale = Some(value.map_or(MOST_SECONDS, |_| number)),
                "min-fresh" => all.min_fresh = Some(number),
                "stale-if-error" => all.stale_if_error = lowest(all.stale_if_error),
                "stale-while-revalidate" => {
                    all.stale_while_revalidate = lowest(all.stale_while_revalidate)
                }
                _ => {}
            }
        }
        all
    }

    /// Whether a response is expressly for shared caches.
    pub fn is_for_all(&self) -> bool {
        self.public || self.s_maxage.is_some()
    }
}

pub fn seconds(text: &str) -> Option<u64> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(MOST_SECONDS).min(MOST_SECONDS))
}

/// The items of a list, in lower case. A comma within quotes does not end an item.
pub fn items(headers: &HeaderMap, name: &HeaderName) -> Vec<String> {
    let mut items = Vec::new();
    for line in headers.get_all(name) {
        let mut is_quoted = false;
        let ends_item = |&byte: &u8| {
            is_quoted ^= byte == b'"';
            byte == b',' && !is_quoted
        };
        let found = line
            .as_bytes()
            .split(ends_item)
            .map(<[u8]>::trim_ascii)
            .filter(|item| !item.is_empty());
        items.extend(found.map(|item| String::from_utf8_lossy(item).to_ascii_lowercase()));
    }
    items
}
