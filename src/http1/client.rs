//! One connection to a site or an exit, a request at a time. Whoever awaits the response drives the upload too.

use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::{Method, Response, StatusCode, request::Parts};
use hyper::body::{Frame, SizeHint};

use super::decoder::Decoder;
use super::encoder::Encoder;
use super::input::Input;
use super::{Fault, request, response};
use crate::stream::{Body, Stream};

const MAX_INTERIM_RESPONSES: u32 = 1000;

pub struct Client {
    input: Input,
    upload: Encoder,
    download: Decoder,
    method: Method,
    interim_responses: u32,
    keeps_alive: bool,
    has_failed_to_write: bool,
}

impl Client {
    pub fn new(stream: Stream) -> Self {
        Self {
            input: Input::new(stream),
            upload: Encoder::default(),
            download: Decoder::Done,
            method: Method::GET,
            interim_responses: 0,
            keeps_alive: true,
            has_failed_to_write: false,
        }
    }

    /// Whether the last exchange ended cleanly.
    pub fn is_reusable(&self) -> bool {
        let is_over = self.download == Decoder::Done && self.upload.is_done() && self.input.buffer.is_empty();
        is_over && self.keeps_alive && !self.has_failed_to_write
    }

    /// Between requests, a peer that has closed or spoken can be asked nothing more.
    pub fn is_quiet(&mut self) -> bool {
        self.keeps_alive &= self.input.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending();
        self.keeps_alive
    }

    /// Nothing is written before `poll_head`.
    pub fn start(&mut self, head: &Parts, body: Body) {
        self.upload = Encoder::new(body, |out, length| Some(request::write(out, head, length)));
        (self.method, self.interim_responses, self.keeps_alive) = (head.method.clone(), 0, false);
    }

    /// Interim responses are passed over.
    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<()>, Fault>> {
        self.upload(cx)?;
        loop {
            let parse = |buffer: &mut Bytes| response::parse(buffer, &self.method);
            let head = ready!(self.input.poll_head(cx, response::MAX_HEAD_BYTES, parse))?;
            if !head.parts.status.is_informational() || head.parts.status == StatusCode::SWITCHING_PROTOCOLS {
                (self.download, self.keeps_alive) = (head.framing.into(), head.keeps_alive);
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
        std::future::poll_fn(|cx| self.poll_head(cx)).await
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        self.upload(cx)?;
        self.download.poll_frame(cx, &mut self.input)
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
            // A site may refuse an upload, and close without reading it. Its answer is still there to be read.
            Poll::Ready(Err(Fault::Io(_))) => (self.upload, self.has_failed_to_write) = (Encoder::default(), true),
            Poll::Ready(Err(fault)) => {
                self.has_failed_to_write = true;
                return Err(fault);
            }
            Poll::Ready(Ok(())) | Poll::Pending => {}
        }
        Ok(())
    }
}
