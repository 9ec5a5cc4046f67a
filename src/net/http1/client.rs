//! One connection to a site or an exit, a request at a time. Whoever awaits the response drives the
//! upload too.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Method, Response, StatusCode, request::Parts};
use hyper::body::{Frame, SizeHint};
use tokio::task::unconstrained;

use super::decoder::Decoder;
use super::encoder::Encoder;
use super::input::Input;
use super::{Fault, request, response};
use crate::net::stream::{Body, Stream};

const MAX_INTERIM_RESPONSES: u32 = 1000;

pub struct Http1Client {
    input: Input,
    upload: Encoder,
    download: Decoder,
    method: Method,
    interim_responses: u32,
    keeps_alive: bool,
    is_accepted: bool,
    pub keeps_raw_heads: bool,
    /// Why the upload stopped short.
    write_error: Option<ErrorKind>,
}

impl Http1Client {
    pub fn new(stream: Stream) -> Self {
        Self {
            input: Input::lenient(stream),
            upload: Encoder::default(),
            download: Decoder::Done,
            method: Method::GET,
            interim_responses: 0,
            keeps_alive: true,
            is_accepted: false,
            keeps_raw_heads: false,
            write_error: None,
        }
    }

    /// Whether the last exchange ended cleanly.
    pub fn is_reusable(&self) -> bool {
        let is_over =
            self.download == Decoder::Done && self.upload.is_done() && self.input.buffer.is_empty();
        is_over && self.keeps_alive && !self.input.was_sloppy && self.write_error.is_none()
    }

    /// False if the peer has closed or sent anything between requests, which makes the connection
    /// unusable.
    pub fn is_quiet(&mut self) -> bool {
        // Once a task has spent its cooperative budget, tokio would report every socket as not
        // ready.
        self.keeps_alive &= unconstrained(poll_fn(|cx| self.input.poll_fill(cx)))
            .now_or_never()
            .is_none();
        self.keeps_alive
    }

    /// Nothing is written before `poll_head`.
    pub fn start(&mut self, head: &Parts, body: Body) {
        self.upload = Encoder::new(body, |out, length| Some(request::write(out, head, length)));
        self.method = head.method.clone();
        self.interim_responses = 0;
        self.keeps_alive = false;
        self.is_accepted = false;
    }

    /// Interim responses are passed over, and never reach the client: after one 102, Python's
    /// requests returns each page's body for the next URL.
    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<()>, Fault>> {
        self.upload(cx)?;
        loop {
            let parse = |buffer: &mut Bytes| response::parse(buffer, &self.method);
            let mut head = ready!(self.input.poll_head(cx, response::MAX_HEAD_BYTES, parse))?;
            if !head.parts.status.is_informational()
                || head.parts.status == StatusCode::SWITCHING_PROTOCOLS
            {
                self.download = head.framing.into();
                self.keeps_alive = head.keeps_alive;
                self.is_accepted = head.parts.status.is_success();
                if self.keeps_raw_heads {
                    head.parts.extensions.insert(head.raw);
                }
                return Poll::Ready(Ok(Response::from_parts(head.parts, ())));
            }
            self.interim_responses += 1;
            if self.interim_responses > MAX_INTERIM_RESPONSES {
                return Poll::Ready(Err(Fault::Invalid("its interim responses do not end")));
            }
        }
    }

    pub async fn ask(&mut self, head: &Parts) -> Result<Response<()>, Fault> {
        self.start(head, Body::default());
        poll_fn(|cx| self.poll_head(cx)).await
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        self.upload(cx)?;
        // A failed write has consumed the reset, so the next read would wrongly see a clean end.
        let hides_reset = self.download == Decoder::UntilClose
            && self.write_error == Some(ErrorKind::ConnectionReset);
        self.download
            .poll_frame(cx, &mut self.input)
            .map(|frame| frame.or(hides_reset.then_some(Err(Fault::Closed))))
    }

    /// Whether the site has answered with a success before the upload has ended.
    pub fn owes_upload(&self) -> bool {
        self.is_accepted && !self.upload.is_done()
    }

    pub async fn finish_upload(&mut self) {
        _ = poll_fn(|cx| self.upload.poll_send(cx, &mut self.input.stream)).await;
    }

    /// The whole body, if it came with the head, as a small one does.
    pub fn take_whole(&mut self) -> Option<Bytes> {
        (self.download == Decoder::Length(self.input.buffer.len() as u64)).then(|| {
            self.download = Decoder::Done;
            std::mem::take(&mut self.input.buffer)
        })
    }

    pub fn size_hint(&self) -> SizeHint {
        self.download.size_hint()
    }

    /// After a tunnel has opened, or the protocol has changed.
    pub fn into_stream(self) -> Stream {
        self.input.into_stream()
    }

    fn upload(&mut self, cx: &mut Context<'_>) -> Result<(), Fault> {
        if self.upload.is_done() {
            return Ok(());
        }
        match self.upload.poll_send(cx, &mut self.input.stream) {
            // A site may refuse an upload, and close without reading it. Its answer is still there
            // to be read.
            Poll::Ready(Err(Fault::Io(error))) => {
                self.upload = Encoder::default();
                self.write_error = Some(error.kind());
            }
            Poll::Ready(Err(fault)) => {
                self.write_error = Some(ErrorKind::Other);
                return Err(fault);
            }
            Poll::Ready(Ok(())) | Poll::Pending => {}
        }
        Ok(())
    }
}
