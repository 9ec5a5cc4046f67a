//! A response as the archive holds it: as it came, but for its secrets.

use std::io::{self, Read};

use http::{HeaderMap, HeaderName, Method, Version, header, response};

use crate::net::http1::{self, RawHead};
use crate::net::{content_encoding, redact};
use crate::util::spool::Spool;

/// The answer to a login is no longer than this, encoded or not.
const MAX_LOGIN_ANSWER_BYTES: usize = 64 << 10;

pub struct ReceivedResponse {
    /// The head as it came, or for HTTP/2 as HTTP/1.1 would have it.
    lines: Vec<u8>,
    headers: HeaderMap,
    pub is_http2: bool,
}

impl ReceivedResponse {
    pub fn new(head: &response::Parts) -> Self {
        let mut lines = Vec::new();
        if let Some(RawHead(raw)) = head.extensions.get() {
            lines.extend_from_slice(raw);
        } else {
            // For HEAD, no field is added to frame the body.
            http1::response::write(&mut lines, head, &Method::HEAD, Version::HTTP_11, None);
            lines.extend(b"\r\n");
        }
        Self {
            lines,
            headers: head.headers.clone(),
            is_http2: head.version == Version::HTTP_2,
        }
    }

    /// What to record in place of `body`, if that hands out a credential. It is no longer
    /// compressed. Blocks.
    pub fn masked_body(&self, body: &Spool, follows_a_login: bool) -> io::Result<Option<Vec<u8>>> {
        if !follows_a_login || body.len() > MAX_LOGIN_ANSWER_BYTES as u64 {
            return Ok(None);
        }
        let mut sent = Vec::new();
        body.reader()?.read_to_end(&mut sent)?;
        // One byte more shows whether there are too many, which a body that broke off could not
        // otherwise.
        let decoded = content_encoding::decode(&self.headers, &sent, MAX_LOGIN_ANSWER_BYTES + 1);
        let Some((text, _)) = decoded.filter(|(text, _)| text.len() <= MAX_LOGIN_ANSWER_BYTES)
        else {
            return Ok(None);
        };
        // PHP calls JSON HTML, unless it is told otherwise.
        let is_json = text.trim_ascii_start().starts_with(b"{");
        let is_a_page =
            self.says(header::CONTENT_TYPE, "html") || self.says(header::CONTENT_TYPE, "script");
        Ok(if is_a_page && !is_json {
            None
        } else {
            redact::body(&text)
        })
    }

    /// The fields that no longer describe the recorded body are renamed. A body is recorded without
    /// its chunks, because readers disagree on whether they count in its digest.
    pub fn head(&self, has_masked_body: bool) -> Vec<u8> {
        let outdated: &[&str] = if has_masked_body {
            &["transfer-encoding", "content-length", "content-encoding"]
        } else if self.headers.contains_key(header::TRANSFER_ENCODING) {
            &["transfer-encoding", "content-length"]
        } else {
            &[]
        };
        self.lines
            .split_inclusive(|&byte| byte == b'\n')
            .flat_map(|line| recorded_line(line, outdated))
            .collect()
    }

    fn says(&self, name: HeaderName, word: &str) -> bool {
        let mut values = self.headers.get_all(name).iter();
        values.any(|value| {
            String::from_utf8_lossy(value.as_bytes())
                .to_ascii_lowercase()
                .contains(word)
        })
    }
}

fn recorded_line(line: &[u8], outdated: &[&str]) -> Vec<u8> {
    let Some(colon) = memchr::memchr(b':', line).filter(|_| !line.starts_with(b"HTTP/")) else {
        return line.into();
    };
    let name = String::from_utf8_lossy(&line[..colon]);
    if outdated
        .iter()
        .any(|outdated| name.eq_ignore_ascii_case(outdated))
    {
        return [b"X-Crawler-", line].concat();
    }
    match redact::field(&name, line[colon + 1..].trim_ascii()) {
        Some(masked) => format!("{name}: {masked}\r\n").into(),
        None => line.into(),
    }
}
