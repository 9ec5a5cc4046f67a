//! Asking an HTTP exit for a tunnel.

use std::io;

use crate::net::http1::Http1Client;
use crate::net::origin::Origin;
use crate::net::stream::Stream;
use http::{HeaderValue, Method, Request, Response, header};

pub enum ConnectReply {
    Open(Stream),
    Refused(Response<()>),
}

pub async fn open(
    exit: Stream,
    target: &Origin,
    authorization: Option<HeaderValue>,
) -> io::Result<ConnectReply> {
    let authority = target.authority();
    let mut request = Request::builder()
        .method(Method::CONNECT)
        .uri(&authority)
        .header(header::HOST, &authority);
    if let Some(value) = authorization {
        request = request.header(header::PROXY_AUTHORIZATION, value);
    }
    let (head, ()) = request.body(()).map_err(io::Error::other)?.into_parts();
    let mut client = Http1Client::new(exit);
    let response = client.ask(&head).await.map_err(io::Error::other)?;
    let is_open = response.status().is_success();
    Ok(if is_open {
        ConnectReply::Open(client.into_stream())
    } else {
        ConnectReply::Refused(response)
    })
}
