//! The input is a URL's authority.

use http::uri::Authority;
use url::Url;

use crate::net::origin::{Host, Origin, Scheme};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let parse = |text: &str| Origin::parse(Scheme::Https, text);
    assert_eq!(
        parse(&text.to_ascii_uppercase()),
        parse(text),
        "in upper case"
    );
    assert_eq!(
        parse(&format!("user:p@ss@{text}")),
        parse(text),
        "after user information"
    );
    let Ok(origin) = parse(text) else { return };

    assert_ne!(origin.port, 0);
    assert_eq!(
        Host::parse(origin.host.as_str()).as_ref(),
        Ok(&origin.host),
        "the normal form must be stable"
    );
    for written in [origin.authority(), origin.host_field()] {
        assert_eq!(
            parse(&written).as_ref(),
            Ok(&origin),
            "written as {written}"
        );
        assert!(
            written.parse::<Authority>().is_ok(),
            "{written} cannot be sent"
        );
    }
    // An exit reads the URL for itself, and must find the host that was judged here.
    let url = Url::parse(&origin.to_string()).expect("an origin is a URL");
    assert_eq!(Origin::of_url(&url), Ok(origin));
}
