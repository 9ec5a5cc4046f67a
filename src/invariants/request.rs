//! The input is a path and fields, which go to all that reads a client's request.

use http::Uri;
use http::uri::PathAndQuery;

use super::message;
use crate::cache::parsers::{Directives, wanted_range};
use crate::identity::add_contact;
use crate::net::api_call::has_api_credential;
use crate::net::credential::Credential;
use crate::net::redact;
use crate::net::url_path::{UrlPath, printable};
use crate::politeness::routes::Section;

const PASSWORD: &str = "hunter2hunter2hunter2";
const LENGTH: u64 = 1000;

pub fn check(input: &[u8]) {
    let (path, mut headers, _) = message::split(input);
    let Ok(target) = PathAndQuery::try_from([b"/", path].concat()) else {
        return;
    };
    let path = target.as_str();
    Credential::of_request(&Uri::from(target.clone()), &headers);
    has_api_credential("api.a.test", path, &headers);
    Section::of(path);
    UrlPath::new(path).resolved();
    assert!(!printable(path).contains(char::is_control));

    let url = redact::url(&format!("https://me:{PASSWORD}@a.test{path}"));
    assert!(path.contains(PASSWORD) || !url.contains(PASSWORD), "{url}");
    for (name, value) in &headers {
        redact::field(name.as_str(), value.as_bytes());
    }

    Directives::read(&headers);
    let range = wanted_range(&headers, LENGTH);
    assert!(range.is_none_or(|range| range.is_empty() || range.end <= LENGTH));
    add_contact("me@a.test", &mut headers);
}
