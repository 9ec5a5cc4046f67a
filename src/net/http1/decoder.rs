//! Takes a body out of its framing. A body that is cut short, or badly chunked, ends in an error.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use hyper::body::{Frame, SizeHint};

use super::fields::Fields;
use super::input::Input;
use super::{Fault, Framing};

/// Bounds a chunk's size line, with its extensions, and the trailers.
const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_TRAILERS: usize = 100;
const BADLY_CHUNKED: &str = "its body is badly chunked";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decoder {
    Done,
    Failed,
    /// So many bytes are left of the body, or of a chunk.
    Length(u64),
    Chunk(u64),
    ChunkSize,
    ChunkEnd,
    Trailers,
    UntilClose,
}

impl From<Framing> for Decoder {
    fn from(framing: Framing) -> Self {
        match framing {
            Framing::Length(0) => Self::Done,
            Framing::Length(length) => Self::Length(length),
            Framing::Chunked => Self::ChunkSize,
            Framing::UntilClose => Self::UntilClose,
        }
    }
}

impl Decoder {
    pub fn size_hint(self) -> SizeHint {
        match self {
            Self::Done => SizeHint::with_exact(0),
            Self::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::default(),
        }
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        input: &mut Input,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let frame = ready!(self.poll_next(cx, input));
        Poll::Ready(frame.inspect_err(|_| *self = Self::Failed).transpose())
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        input: &mut Input,
    ) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        loop {
            match *self {
                Self::Done => return Poll::Ready(Ok(None)),
                Self::Failed => return Poll::Ready(Err(Fault::Closed)),
                Self::Trailers => {
                    let trailers = match ready!(input.poll_head(cx, MAX_LINE_BYTES, parse_trailers))
                    {
                        // The last chunk has come, so the body is whole.
                        Err(Fault::Invalid(_) | Fault::Closed) => tolerate(input)
                            .map(|()| HeaderMap::new())
                            .map_err(Fault::Invalid)?,
                        other => other?,
                    };
                    *self = Self::Done;
                    return Poll::Ready(Ok(
                        (!trailers.is_empty()).then(|| Frame::trailers(trailers))
                    ));
                }
                _ => {}
            }
            let before = *self;
            if let Some(data) = self.take(input).map_err(Fault::Invalid)? {
                return Poll::Ready(Ok(Some(Frame::data(data))));
            }
            if *self == before && !ready!(input.poll_fill(cx))? {
                *self = if before == Self::UntilClose {
                    Self::Done
                } else {
                    Self::Failed
                };
            }
        }
    }

    /// One step on the bytes in hand. With no data and no change of state, it needs more.
    fn take(&mut self, input: &mut Input) -> Result<Option<Bytes>, &'static str> {
        let buffer = &mut input.buffer;
        match *self {
            _ if buffer.is_empty() => {}
            Self::UntilClose => return Ok(Some(std::mem::take(buffer))),
            Self::Length(left) | Self::Chunk(left) => {
                let data = buffer.split_to(left.min(buffer.len() as u64) as usize);
                *self = match (*self, left - data.len() as u64) {
                    (Self::Length(_), 0) => Self::Done,
                    (Self::Length(_), left) => Self::Length(left),
                    (_, 0) => Self::ChunkEnd,
                    (_, left) => Self::Chunk(left),
                };
                return Ok(Some(data));
            }
            Self::ChunkEnd if buffer.starts_with(b"\r\n") => {
                buffer.advance(2);
                *self = Self::ChunkSize;
            }
            Self::ChunkEnd if buffer[..] == *b"\r" => {}
            Self::ChunkEnd if buffer.starts_with(b"\n") => {
                buffer.advance(1);
                *self = tolerate(input).map(|()| Self::ChunkSize)?;
            }
            Self::ChunkEnd => return Err(BADLY_CHUNKED),
            Self::ChunkSize => {
                if let Some(size) = parse_chunk_size(input)? {
                    *self = if size == 0 {
                        Self::Trailers
                    } else {
                        Self::Chunk(size)
                    };
                }
            }
            Self::Done | Self::Failed | Self::Trailers => {}
        }
        Ok(None)
    }
}

/// For sloppy chunks that have only one meaning.
fn tolerate(input: &mut Input) -> Result<(), &'static str> {
    input.was_sloppy = true;
    if input.is_lenient {
        Ok(())
    } else {
        Err(BADLY_CHUNKED)
    }
}

fn parse_chunk_size(input: &mut Input) -> Result<Option<u64>, &'static str> {
    let buffer = &mut input.buffer;
    let Some(end) = memchr::memchr(b'\n', &buffer[..buffer.len().min(MAX_LINE_BYTES)]) else {
        return if buffer.len() < MAX_LINE_BYTES {
            Ok(None)
        } else {
            Err(BADLY_CHUNKED)
        };
    };
    let line = buffer.split_to(end + 1);
    match httparse::parse_chunk_size(&line) {
        // httparse would take a line with no digits for the last chunk.
        Ok(httparse::Status::Complete((_, size))) if line[0].is_ascii_hexdigit() => Ok(Some(size)),
        _ => tolerate(input).and_then(|()| sloppy_chunk_size(&line).map(Some).ok_or(BADLY_CHUNKED)),
    }
}

/// As Python reads it: with a bare LF, spaces, `0x`, or any number of leading zeros.
fn sloppy_chunk_size(line: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(line.split(|&byte| byte == b';').next()?.trim_ascii()).ok()?;
    u64::from_str_radix(
        digits
            .strip_prefix("0x")
            .or(digits.strip_prefix("0X"))
            .unwrap_or(digits),
        16,
    )
    .ok()
}

fn parse_trailers(buffer: &mut Bytes) -> Result<Option<HeaderMap>, &'static str> {
    if buffer.starts_with(b"\r\n") {
        buffer.advance(2);
        return Ok(Some(HeaderMap::new()));
    }
    let (length, trailers) =
        match httparse::parse_headers(buffer, &mut vec![httparse::EMPTY_HEADER; MAX_TRAILERS]) {
            Ok(httparse::Status::Complete((length, raw))) if length <= MAX_LINE_BYTES => (
                length,
                Fields::read(raw, buffer).ok_or(BADLY_CHUNKED)?.headers,
            ),
            Ok(httparse::Status::Partial) if buffer.len() <= MAX_LINE_BYTES => return Ok(None),
            _ => return Err(BADLY_CHUNKED),
        };
    buffer.advance(length);
    Ok(Some(trailers))
}
