//! Adds the user's contact to a request.

use http::{HeaderMap, HeaderValue, header};
use memchr::memmem;

use crate::settings::is_email;

/// A contact is a comment, which must follow a product. This is the product of a request that names
/// none.
pub const OWN_AGENT: &str = concat!("politeproxy/", env!("CARGO_PKG_VERSION"));

pub fn add_contact(contact: &str, headers: &mut HeaderMap) {
    let agent = headers
        .get(header::USER_AGENT)
        .map(HeaderValue::as_bytes)
        .filter(|agent| !agent.is_empty());
    let agent = agent.unwrap_or(OWN_AGENT.as_bytes());
    if memmem::find(agent, contact.as_bytes()).is_none() && !has_signed_its_agent(headers) {
        let comment = format!(
            " ({}{contact})",
            if is_email(contact) { "mailto:" } else { "+" }
        );
        let value = HeaderValue::from_bytes(&[agent, comment.as_bytes()].concat());
        headers.extend(value.map(|value| (Some(header::USER_AGENT), value)));
    }
    if is_email(contact) && !headers.contains_key(header::FROM) {
        headers.extend(HeaderValue::from_str(contact).map(|value| (header::FROM, value)));
    }
}

/// RFC 9421, its drafts and AWS all list the signed fields by name.
fn has_signed_its_agent(headers: &HeaderMap) -> bool {
    let mut values = ["signature-input", "signature", "authorization"]
        .into_iter()
        .flat_map(|name| headers.get_all(name));
    values.any(|value| memmem::find(value.as_bytes(), b"user-agent").is_some())
}
