//! Fetches an intermediate that a site left out of its chain. The site chose the address, so the
//! fetch obeys the destination rules, and leaves by the same exit as the request.

use std::future::poll_fn;
use std::time::Duration;

use http::{Request, Response, StatusCode, header};
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::Route;
use super::dial::Dialer;
use crate::error::{Failure, Reason, root_cause};
use crate::net::http1::Http1Client;
use crate::net::origin::{Origin, Scheme};
use crate::tls::Unfetched;
use crate::util::single_flight::Joined;

const FETCH_TIME: Duration = Duration::from_millis(2500);
const MAX_BYTES: usize = 64 << 10;
const MAX_REDIRECTS: usize = 3;

impl Dialer {
    /// The outcome goes to the route's store of issuers, where the next handshake finds it.
    pub(super) async fn fetch_issuer(&self, route: &Route, address: Url, deadline: Instant) {
        let issuers = self.connector(route).issuers();
        let deadline = deadline.min(Instant::now() + FETCH_TIME);
        let pool = route
            .hop
            .as_ref()
            .map(|hop| hop.pool_config.settings.name.clone());
        match self.issuer_fetches.join((address.clone(), pool), ()) {
            Joined::Wait(mut fetch) => {
                _ = timeout_at(Instant::now() + FETCH_TIME, fetch.changed()).await
            }
            Joined::Run(_) if issuers.knows(&address) => {}
            Joined::Run(_running) => {
                let body = timeout_at(deadline, self.download(route, address.clone())).await;
                let body = body.unwrap_or_else(|_| Err(Unfetched::passing("no answer in time")));
                let problem = body.as_ref().err().map(|failure| &failure.cause);
                tracing::debug!(site = %route.origin, %address, problem, "asked for an intermediate");
                issuers.record(address, body);
            }
        }
    }

    async fn download(&self, site: &Route, mut address: Url) -> Result<Vec<u8>, Unfetched> {
        for _ in 0..=MAX_REDIRECTS {
            let (response, mut client) = self.get(site, &address).await?;
            let location = response
                .headers()
                .get(header::LOCATION)
                .and_then(|location| location.to_str().ok());
            match location.and_then(|location| address.join(location).ok()) {
                Some(next) if response.status().is_redirection() => address = next,
                _ if response.status().is_success() => return read_body(&mut client).await,
                _ => return Err(refused(response.status())),
            }
        }
        Err(Unfetched::lasting("too many redirects"))
    }

    async fn get(
        &self,
        site: &Route,
        address: &Url,
    ) -> Result<(Response<()>, Http1Client), Unfetched> {
        let origin = Origin::of_url(address).map_err(Unfetched::lasting)?;
        let route = Route::plain(origin, site.hop.clone());
        if route.hop.is_some() {
            self.check_for_exit(&route.origin).map_err(cause)?;
        }
        let stream = match (route.forwarder(), route.origin.scheme) {
            (Some(hop), _) => self.open_exit(hop, None, FETCH_TIME.into()).await,
            (None, Scheme::Http) => self
                .open_raw(&route, None, FETCH_TIME.into())
                .await
                .map(|dialled| dialled.stream),
            // One handshake, so that a fetch never leads to another.
            (None, Scheme::Https) => match self.handshake(&route, None, FETCH_TIME.into()).await {
                Ok(outcome) => Ok(outcome
                    .map_err(|_| Unfetched::lasting("TLS with that server failed too"))?
                    .0
                    .stream),
                Err(error) => Err(error),
            },
        };
        let mut client = Http1Client::new(stream.map_err(|error| cause(error.failure))?);
        let request = Request::get(&address[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, route.origin.host_field())
            .header(
                header::USER_AGENT,
                concat!("politeproxy/", env!("CARGO_PKG_VERSION")),
            );
        let (head, ()) = request.body(()).map_err(Unfetched::lasting)?.into_parts();
        let response = client
            .ask(&route.address(&head))
            .await
            .map_err(|error| Unfetched::passing(root_cause(&error)))?;
        Ok((response, client))
    }
}

async fn read_body(client: &mut Http1Client) -> Result<Vec<u8>, Unfetched> {
    let mut body = Vec::new();
    while let Some(frame) = poll_fn(|cx| client.poll_frame(cx)).await {
        body.extend(
            frame
                .map_err(|error| Unfetched::passing(root_cause(&error)))?
                .into_data()
                .unwrap_or_default(),
        );
        if body.len() > MAX_BYTES {
            return Err(Unfetched::lasting("it is larger than 64 KiB"));
        }
    }
    Ok(body)
}

fn refused(status: StatusCode) -> Unfetched {
    let is_busy = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    Unfetched {
        cause: format!("it answered {}", status.as_u16()),
        may_pass: is_busy || status.is_server_error(),
    }
}

/// A failure's own advice is for a URL that the client chose, so only its cause is kept.
fn cause(failure: Failure) -> Unfetched {
    match failure.reason {
        Reason::DestinationDenied => Unfetched::lasting(
            "that address is denied, unless it is in `access.allow_destinations`",
        ),
        _ => Unfetched::passing(failure.message.split(';').next().unwrap_or_default()),
    }
}
