//! Tells what a browser loads for a page from pages, and from the data that scripts ask for.

use http::{HeaderName, header, request};

const DESTINATIONS: [&str; 10] = [
    "image",
    "script",
    "style",
    "font",
    "audio",
    "video",
    "track",
    "manifest",
    "worker",
    "serviceworker",
];
const ACCEPTED_FIRST: [&str; 2] = ["image/", "text/css"];
/// A browser accepts anything for these, as it does for data.
const EXTENSIONS: [&str; 8] = ["js", "mjs", "woff", "woff2", "ttf", "otf", "mp4", "webm"];

pub fn is_subresource(head: &request::Parts) -> bool {
    if let Some(destination) = head.headers.get("sec-fetch-dest") {
        return DESTINATIONS.iter().any(|known| destination == known);
    }
    // Over plain HTTP a browser does not send that field.
    let starts = |name: HeaderName, start: &str| {
        let value = head.headers.get(name);
        value.is_some_and(|value| value.as_bytes().starts_with(start.as_bytes()))
    };
    let has_extension = || {
        let (_, extension) = head.uri.path().rsplit_once('.').unwrap_or_default();
        starts(header::ACCEPT, "*/*") && EXTENSIONS.contains(&extension)
    };
    let accepts_first = |kind: &&str| starts(header::ACCEPT, kind);
    head.headers.contains_key(header::REFERER)
        && starts(header::USER_AGENT, "Mozilla/")
        && (ACCEPTED_FIRST.iter().any(accepts_first) || has_extension())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_plain_http_they_are_known_by_what_a_browser_asks_for() {
        for (agent, path, accept, expected) in [
            ("Mozilla/5.0", "/photo", "image/avif,*/*", true),
            ("Mozilla/5.0", "/theme", "text/css,*/*;q=0.1", true),
            ("Mozilla/5.0", "/app.js?v=2", "*/*", true),
            ("Mozilla/5.0", "/wiki/Node.js", "text/html,*/*", false),
            ("Mozilla/5.0", "/api/items", "*/*", false),
            ("Wget/1.21", "/app.js", "*/*", false),
        ] {
            let request = http::Request::get(path)
                .header(header::USER_AGENT, agent)
                .header(header::REFERER, "http://a.test/")
                .header(header::ACCEPT, accept);
            let (head, ()) = request.body(()).unwrap().into_parts();
            assert_eq!(is_subresource(&head), expected, "{path}");
        }
    }
}
