//! Undoes a body's `Content-Encoding`, for the few bodies that the proxy reads itself.

use std::io::Read;

use brotli_decompressor::BrotliDecoderParameter;
use http::{HeaderMap, header};

/// A decoder fills its window before it gives a byte. RFC 9659 allows this much in HTTP.
const MAX_ZSTD_WINDOW: u64 = 8 << 20;

/// Up to `limit` decoded bytes of `body`, and whether that is all of it. `None` for an unknown
/// coding, unless it left text.
pub fn decode(headers: &HeaderMap, body: &[u8], limit: usize) -> Option<(Vec<u8>, bool)> {
    let coding = headers
        .get(header::CONTENT_ENCODING)
        .map(|value| value.as_bytes().trim_ascii().to_ascii_lowercase());
    let reader: Box<dyn Read + '_> = match coding.as_deref().unwrap_or_default() {
        // Sites omit `Content-Encoding` or set it wrongly, so gzip is recognised by its first
        // bytes.
        _ if body.starts_with(&[0x1f, 0x8b]) => Box::new(flate2::read::MultiGzDecoder::new(body)),
        b"" | b"identity" | b"none" | b"utf-8" | b"gzip" | b"x-gzip" => Box::new(body),
        b"deflate" if body.first().is_some_and(|byte| byte & 0x0f == 8) => {
            Box::new(flate2::read::ZlibDecoder::new(body))
        }
        b"deflate" => Box::new(flate2::read::DeflateDecoder::new(body)),
        b"br" => {
            let mut decoder = brotli_decompressor::Decompressor::new(body, 4096);
            // The standard's windows end at 16 MiB, and this extension's at 1 GiB.
            decoder.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
            Box::new(decoder)
        }
        b"zstd" => Box::new(
            ruzstd::decoding::StreamingDecoder::new_with_max_window_size(body, MAX_ZSTD_WINDOW)
                .ok()?,
        ),
        // Clients pass over a coding that they do not know, and sites put charsets and media types
        // there.
        _ if !body
            .iter()
            .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) =>
        {
            Box::new(body)
        }
        _ => return None,
    };
    let mut text = Vec::new();
    let is_whole =
        reader.take(limit as u64 + 1).read_to_end(&mut text).is_ok() && text.len() <= limit;
    text.truncate(limit);
    Some((text, is_whole))
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    fn labelled(coding: &str) -> HeaderMap {
        HeaderMap::from_iter([(header::CONTENT_ENCODING, coding.parse().unwrap())])
    }

    fn bytes(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn every_coding_is_undone() {
        let text = &b"hello"[..];
        let level = Compression::fast();
        for (coding, body) in [
            ("GZIP", bytes(GzEncoder::new(text, level))),
            ("deflate", bytes(ZlibEncoder::new(text, level))),
            ("deflate", bytes(DeflateEncoder::new(text, level))),
            ("br", b"\x0b\x02\x80hello\x03".into()),
            ("zstd", b"\x28\xb5\x2f\xfd\x20\x05\x29\x00\x00hello".into()),
        ] {
            assert_eq!(
                decode(&labelled(coding), &body, 5),
                Some((text.into(), true)),
                "{coding}"
            );
        }
    }

    #[test]
    fn an_unknown_coding_is_passed_over_only_if_the_body_is_text() {
        assert_eq!(
            decode(&labelled("ISO-8859-1"), b"caf\xe9\r\n", 9),
            Some((b"caf\xe9\r\n".into(), true))
        );
        assert_eq!(decode(&labelled("compress"), b"\x1f\x9d\x90a", 9), None);
    }

    #[test]
    fn a_window_larger_than_http_allows_is_not_decoded() {
        let hello_within = |exponent: u8| {
            [
                b"\x28\xb5\x2f\xfd\x00",
                &[exponent << 3][..],
                b"\x29\x00\x00hello",
            ]
            .concat()
        };
        assert_eq!(
            decode(&labelled("zstd"), &hello_within(13), 5),
            Some((b"hello".into(), true))
        );
        assert_eq!(decode(&labelled("zstd"), &hello_within(14), 5), None);
    }

    #[test]
    fn a_bomb_is_cut_at_the_limit() {
        let bomb = bytes(GzEncoder::new(
            std::io::repeat(0).take(1 << 20),
            Compression::fast(),
        ));
        assert_eq!(
            decode(&labelled("gzip"), &bomb, 10),
            Some((vec![0; 10], false))
        );
    }
}
