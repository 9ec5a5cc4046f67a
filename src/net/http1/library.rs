//! Tells Python's HTTP libraries from others by how they write a head, which a script's own
//! `User-Agent` does not change.

use httparse::Header;

/// What a head shows of the library that wrote it. It is kept in the request's extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// One of Python's, which may be http.client.
    Python,
    HttpxOrAiohttp,
    /// None of Python's, whatever its `User-Agent` says.
    Other,
}

/// A field that a script sets keeps its place in this.
const ORDER_OF_REQUESTS: [&str; 5] = [
    "Host",
    "User-Agent",
    "Accept-Encoding",
    "Accept",
    "Connection",
];
/// Go and Java write these apart from the fields that they sort.
const WRITTEN_APART: [&str; 6] = [
    "User-Agent",
    "Connection",
    "Content-Length",
    "Transfer-Encoding",
    "Trailer",
    "Proxy-Authorization",
];

impl Library {
    pub(super) fn of(fields: &[Header<'_>], is_connect: bool) -> Option<Self> {
        // Python's hooks say so, in a head that only the proxy reads.
        match value_of(fields, "Politeproxy-Library") {
            b"http.client" => Some(Self::Python),
            b"httpx" => Some(Self::HttpxOrAiohttp),
            _ if is_connect => Self::of_connect(fields),
            _ => Self::of_request(fields),
        }
    }

    /// A script sets none of these fields. http.client sends none, or `Host`, but so do PHP and Java.
    fn of_connect(fields: &[Header<'_>]) -> Option<Self> {
        let mut names = fields
            .iter()
            .map(|field| field.name)
            .filter(|name| !name.eq_ignore_ascii_case("proxy-authorization"));
        match (names.next(), names.next()) {
            (None | Some("Host"), None) => None,
            (Some("Host"), Some("Accept")) => Some(Self::HttpxOrAiohttp),
            _ if value_of(fields, "User-Agent").starts_with(b"Python/") => {
                Some(Self::HttpxOrAiohttp)
            }
            _ if names_an_option(fields) => None,
            _ => Some(Self::Other),
        }
    }

    fn of_request(fields: &[Header<'_>]) -> Option<Self> {
        let (first, rest) = fields.split_first()?;
        let names = fields.iter().map(|field| field.name);
        if names.take(ORDER_OF_REQUESTS.len()).eq(ORDER_OF_REQUESTS) {
            return Some(Self::Python);
        }
        let encodings = value_of(fields, "Accept-Encoding");
        let is_node = first.name == "host";
        let is_go_or_okhttp =
            encodings == b"gzip" || value_of(fields, "User-Agent").starts_with(b"Go-");
        let is_php = value_of(&rest[..rest.len().min(1)], "Connection") == b"close";
        if is_node || is_go_or_okhttp || is_php {
            return Some(Self::Other);
        }
        // http.client adds this before any of a script's fields, unless it is one of them.
        if value_of(&fields[..fields.len().min(2)], "Accept-Encoding") == b"identity" {
            return Some(Self::Python);
        }
        let is_candidate = first.name == "Host"
            && !encodings.is_empty()
            && value_of(fields, "Proxy-Connection").is_empty();
        let is_pythons = match value_of(fields, "Connection") {
            // PHP always sends that field.
            b"" => {
                is_usual(fields, "Accept") && is_usual(fields, "Accept-Encoding")
                    || !is_sorted(rest)
            }
            b"keep-alive" => starts_as_httpx(rest),
            _ => false,
        };
        (is_candidate && is_pythons).then_some(Self::Python)
    }
}

/// Whether this field has the value that httpx and aiohttp give it.
fn is_usual(fields: &[Header<'_>], name: &str) -> bool {
    let value = value_of(fields, name);
    match name {
        "Accept" => value == b"*/*",
        "Accept-Encoding" => value.starts_with(b"gzip, deflate"),
        _ => false,
    }
}

/// Its own fields come first, and end with `Connection`. One that a script sets moves behind them.
fn starts_as_httpx(fields: &[Header<'_>]) -> bool {
    let is_own = |field: &&Header<'_>| is_usual(fields, field.name);
    let own = fields.iter().take_while(is_own).count();
    own > 0
        && fields
            .get(own)
            .is_some_and(|next| next.name == "Connection")
}

fn value_of<'a>(fields: &[Header<'a>], name: &str) -> &'a [u8] {
    let found = fields.iter().find(|field| field.name == name);
    found.map_or(&[], |field| field.value)
}

/// A script that gives the proxy options has added to the CONNECT itself.
fn names_an_option(fields: &[Header<'_>]) -> bool {
    let is_option = |field: &Header<'_>| {
        let start = field.name.split('-').next().unwrap_or_default();
        start.eq_ignore_ascii_case("politeproxy")
    };
    fields.iter().any(is_option)
}

/// Go sorts names by their bytes, and Java without regard to case. Python's libraries never sort.
fn is_sorted(fields: &[Header<'_>]) -> bool {
    let names = || {
        let all = fields.iter().map(|field| field.name);
        all.filter(|name| !WRITTEN_APART.contains(name))
    };
    names().is_sorted() || names().is_sorted_by_key(str::to_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    use super::Library::{self, *};
    use crate::net::http1::request;

    fn library(line: &str, fields: &str) -> Option<Library> {
        let fields: String = fields
            .split_terminator('|')
            .flat_map(|field| [field, "\r\n"])
            .collect();
        let head = request::parse(&mut format!("{line}\r\n{fields}\r\n").into());
        head.unwrap().unwrap().parts.extensions.get().copied()
    }

    #[test]
    fn pythons_requests_are_known_under_any_user_agent() {
        for fields in [
            // requests, urllib, urllib3, httpx and aiohttp
            "Host: a|User-Agent: bot|Accept-Encoding: gzip|Accept: */*|Connection: close",
            "Accept-Encoding: identity|Host: a|User-Agent: bot|Connection: close",
            "Host: a|Accept-Encoding: identity|User-Agent: bot",
            "Host: a|Accept: */*|Accept-Encoding: gzip, deflate|Connection: keep-alive|User-Agent: bot",
            "Host: a|User-Agent: bot|Accept: */*|Accept-Encoding: gzip, deflate, br",
            "Host: a|Accept-Encoding: gzip, deflate|Connection: keep-alive|User-Agent: bot|Accept: a/b",
            "Host: a|Politeproxy-Library: http.client|Connection: close",
            // Fields that were copied from a browser, as cloudscraper sends
            "Host: a|User-Agent: bot|Accept: text/html|Accept-Language: en|Accept-Encoding: br",
        ] {
            assert_eq!(library("GET / HTTP/1.1", fields), Some(Python), "{fields}");
        }
    }

    #[test]
    fn no_other_clients_request_is_taken_for_pythons() {
        for fields in [
            // Node's fetch
            "host: a|connection: keep-alive|User-Agent: bot|accept: */*|accept-encoding: identity",
            // Go
            "Host: a|User-Agent: bot|Accept-Language: en|Accept-Encoding: gzip",
            "Host: a|User-Agent: bot|Content-Length: 1|Accept: a/b|Accept-Encoding: br|Zone: 1|dnt: 1",
            "Host: a|User-Agent: bot|Accept-Encoding: br|Connection: keep-alive|X: 1|Proxy-Authorization: b",
            // Java's two clients, and OkHttp
            "Host: a|User-Agent: Java-http-client/21|accept: */*|Cookie: c",
            "User-Agent: bot|Host: a|Accept: text/html|Connection: keep-alive",
            "Host: a|Connection: Keep-Alive|Accept-Encoding: gzip|User-Agent: okhttp",
            // PHP
            "Host: a|Connection: close|User-Agent: bot|Referer: b|Accept-Encoding: br",
            "Host: a|User-Agent: bot|Referer: b|Accept-Encoding: br|Connection: close",
            "Host: a|User-Agent: bot|Referer: b|Accept: */*|Connection: keep-alive",
            "Host: a|User-Agent: bot|Referer: b|Accept-Encoding: gzip, deflate|Connection: keep-alive",
            "Host: a|Accept: text/html|Accept-Encoding: gzip, deflate|Connection: keep-alive",
            // A browser
            "Host: a|Proxy-Connection: keep-alive|User-Agent: Mozilla/5.0|Referer: b|Accept: */*",
            "",
        ] {
            let found = library("GET / HTTP/1.1", fields);
            assert!(matches!(found, None | Some(Other)), "{fields}");
        }
    }

    #[test]
    fn a_connect_shows_its_library_unless_it_is_bare() {
        for (version, fields, expected) in [
            ("1.0", "Proxy-Authorization: b", None),
            ("1.1", "Host: a", None),
            ("1.1", "Host: a|Politeproxy-Priority: 1", None),
            ("1.1", "Host: a|Accept: */*", Some(HttpxOrAiohttp)),
            ("1.1", "Host: a|User-Agent: Go-http-client/1.1", Some(Other)),
            ("1.1", "host: a|connection: close", Some(Other)),
        ] {
            let line = format!("CONNECT a:443 HTTP/{version}");
            assert_eq!(library(&line, fields), expected, "{fields}");
        }
    }
}
