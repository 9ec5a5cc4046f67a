//! Asking an HTTP exit for a tunnel. hyper-util's connector hides the status and headers of a refusal.

use std::io;

use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;

use super::connection::handshake;
use crate::stream::Stream;
use crate::target::Origin;

pub enum Reply {
    Open(Stream),
    Refused(Response<()>),
}

pub async fn open(exit: Stream, target: &Origin, authorization: Option<HeaderValue>) -> io::Result<Reply> {
    let authority = target.authority();
    let mut request = Request::builder().method(Method::CONNECT).uri(&authority).header(header::HOST, &authority);
    if let Some(value) = authorization {
        request = request.header(header::PROXY_AUTHORIZATION, value);
    }
    let request = request.body(Empty::<bytes::Bytes>::new()).map_err(io::Error::other)?;
    let mut sender = handshake(exit).await.map_err(io::Error::other)?;
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    if !response.status().is_success() {
        return Ok(Reply::Refused(response.map(drop)));
    }
    Ok(Reply::Open(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?))))
}
