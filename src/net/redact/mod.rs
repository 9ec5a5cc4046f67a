//! Masks the secrets in whatever is written down or shown: URLs, header fields and the answers to
//! logins. Every output goes through here, so a URL reads the same in the archive, the log, the API
//! and the cache.

mod body;
mod field;
mod mask;
mod names;
mod pieces;
mod url;
mod values;

pub use body::body;
pub use field::field;
pub use mask::{could_begin_with, mask, use_key};
pub use names::names_a_secret;
pub use pieces::words;
pub use url::url;
pub use values::looks_secret;

#[cfg(test)]
mod tests;
