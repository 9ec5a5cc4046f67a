//! Finds a request's destination, whichever form the client used, and puts the request in the form
//! that sites expect.

use http::uri::PathAndQuery;
use http::{HeaderValue, Uri, Version, header, request};

use super::headers;
use crate::error::{Failure, Reason};
use crate::net::origin::{Origin, Scheme, TargetError};

/// The host and port of a CONNECT. Its scheme is not known until the client speaks.
pub fn connect_target(uri: &Uri) -> Result<Origin, Failure> {
    let authority = uri.authority().filter(|_| uri.scheme().is_none());
    let authority =
        authority.ok_or_else(|| bad("CONNECT needs a host and port, such as example.com:443."))?;
    Origin::parse(Scheme::Https, authority.as_str()).map_err(bad_url)
}

/// Leaves `head` with an origin-form URI and one `Host`. Inside a tunnel, the tunnel's target is
/// the destination.
pub fn destination(head: &mut request::Parts, tunnel: Option<&Origin>) -> Result<Origin, Failure> {
    if head.headers.get_all(header::HOST).iter().nth(1).is_some() {
        return Err(bad("The request has two Host fields; send one."));
    }
    let named = head.uri.scheme_str().zip(head.uri.authority());
    let origin = match (tunnel, named) {
        (Some(origin), _) => origin.clone(),
        (None, Some((scheme, authority))) => Scheme::parse(&scheme.to_ascii_lowercase())
            .and_then(|scheme| Origin::parse(scheme, authority.as_str()))
            .map_err(bad_url)?,
        (None, None) => {
            return Err(bad(
                "This is a proxy, not a site; point HTTP_PROXY and HTTPS_PROXY at it, and ask for a full URL.",
            ));
        }
    };
    if head.version == Version::HTTP_11 && !head.headers.contains_key(header::HOST) {
        return Err(bad(
            "The request has no Host field, which HTTP/1.1 requires; send one.",
        ));
    }
    let given = head
        .headers
        .get(header::HOST)
        .and_then(|value| value.to_str().ok());
    let replacement = match (named, given) {
        // RFC 9112: the URL outranks `Host`. Where they agree, the client's spelling stays.
        (Some((_, named)), Some(given))
            if tunnel.is_none() && given == named.as_str() && !given.contains('@') =>
        {
            None
        }
        (Some(_), Some(given)) if Origin::parse(origin.scheme, given).as_ref() == Ok(&origin) => {
            None
        }
        (Some((_, authority)), _) => authority.as_str().rsplit('@').next().map(str::to_owned),
        (None, Some(_)) => None,
        (None, None) => Some(origin.authority()),
    };
    if let Some(host) = replacement {
        headers::set_host(
            &mut head.headers,
            HeaderValue::try_from(host).map_err(|_| bad_url(TargetError::Host))?,
        );
    }
    let path = head
        .uri
        .path_and_query()
        .ok_or_else(|| bad("The request's URL needs a path, such as /."))?;
    head.uri = if path.as_str().starts_with('?') {
        PathAndQuery::try_from(format!("/{}", path.as_str()))
            .map_err(|_| bad("The request's URL is too long; shorten it."))?
            .into()
    } else if path.as_str() == "/" {
        // An empty path reads as "/" too, but would be written as nothing.
        Uri::default()
    } else {
        path.clone().into()
    };
    Ok(origin)
}

fn bad_url(error: TargetError) -> Failure {
    bad(&format!("The request's URL is not valid: {error}."))
}

fn bad(message: &str) -> Failure {
    Failure::new(Reason::BadRequest, message)
}
