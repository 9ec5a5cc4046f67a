//! Rewrites a sloppy response head that has only one meaning, so that the strict parser can read
//! it.

use percent_encoding::percent_encode_byte;

/// Chromium looks this far for the start of a status line, which passes over a byte order mark.
const MAX_LEADING_BYTES: usize = 4;
const VERSION: &[u8] = b"HTTP/";

/// Whether `start` could be the beginning of a head that [`head`] reads.
pub fn may_begin(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    start.len() < MAX_LEADING_BYTES + VERSION.len() || after_version_name(start).is_some()
}

/// The length of the head at the start of `bytes`, if all of it is there.
pub fn length(bytes: &[u8]) -> Option<usize> {
    let mut end = bytes.len() - bytes.trim_ascii_start().len();
    bytes[end..]
        .split_inclusive(|&byte| byte == b'\n')
        .find_map(|line| {
            end += line.len();
            matches!(line, b"\n" | b"\r\n").then_some(end)
        })
}

/// `None` if it has no status line. A line that is no field is left out, and every field is kept.
pub fn head(sloppy: &[u8]) -> Option<Vec<u8>> {
    let mut lines = sloppy.trim_ascii().split(|&byte| byte == b'\n');
    let mut tidy = status_line(lines.next()?)?;
    let mut is_in_field = false;
    for line in lines {
        if is_in_field && line.starts_with(b" ") | line.starts_with(b"\t") {
            tidy.push(b' ');
            push_value(&mut tidy, line);
            continue;
        }
        let field = memchr::memchr(b':', line)
            .map(|colon| (line[..colon].trim_ascii(), &line[colon + 1..]));
        let field = field.filter(|(name, _)| http::HeaderName::from_bytes(name).is_ok());
        is_in_field = field.is_some();
        if let Some((name, value)) = field {
            tidy.extend([b"\r\n", name, b": "].concat());
            push_value(&mut tidy, value);
        }
    }
    tidy.extend(b"\r\n\r\n");
    Some(tidy)
}

fn after_version_name(line: &[u8]) -> Option<&[u8]> {
    let start = line
        .windows(VERSION.len())
        .take(MAX_LEADING_BYTES + 1)
        .position(|word| word.eq_ignore_ascii_case(VERSION))?;
    Some(&line[start + VERSION.len()..])
}

fn status_line(line: &[u8]) -> Option<Vec<u8>> {
    let rest = after_version_name(line)?;
    let (version, rest) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
    let rest = rest.trim_ascii();
    let (code, reason) =
        rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if code.len() != 3 {
        return None;
    }
    let mut tidy = [
        if version <= &b"1.0"[..] {
            b"HTTP/1.0 "
        } else {
            b"HTTP/1.1 "
        },
        code,
        b" ",
    ]
    .concat();
    push_value(&mut tidy, reason);
    Some(tidy)
}

/// RFC 9110 has CR and NUL replaced by a space. Other control bytes are written as a URL or a
/// cookie would have them.
fn push_value(out: &mut Vec<u8>, value: &[u8]) {
    for &byte in value.trim_ascii() {
        match byte {
            b'\r' | 0 => out.push(b' '),
            _ if byte.is_ascii_control() && byte != b'\t' => {
                out.extend(percent_encode_byte(byte).bytes())
            }
            _ => out.push(byte),
        }
    }
}
