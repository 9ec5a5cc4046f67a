//! Keeps other sites' web pages, other users and other machines from controlling the admin port.

use std::net::SocketAddr;

use http::{HeaderMap, StatusCode, header};

use crate::net::origin::{Origin, Scheme};
use crate::net::peer::User;
use crate::settings::Secret;

pub type Denial = (StatusCode, &'static str);

pub struct AdminGuard<'a> {
    pub address: SocketAddr,
    pub token: Option<&'a Secret>,
    pub user: User,
}

impl AdminGuard<'_> {
    /// A page that points its own name at this machine (DNS rebinding) still sends that name as
    /// `Host`.
    pub fn check_reading(&self, headers: &HeaderMap) -> Result<(), Denial> {
        let host = text(headers, header::HOST.as_str())
            .map(|host| Origin::parse(Scheme::Http, host).map(|origin| origin.host));
        let is_private_name = |name: &str| {
            !name.contains('.')
                || [".localhost", ".internal", ".svc", ".cluster.local"]
                    .iter()
                    .any(|end| name.ends_with(end))
        };
        match host {
            None => Ok(()),
            Some(Ok(host)) if host.ip().is_some() || is_private_name(host.as_str()) => Ok(()),
            _ if self.has_token(headers) => Ok(()),
            _ => Err((
                StatusCode::FORBIDDEN,
                "Under a public name this route needs `access.admin_token`; send it as a Bearer token, or use the IP address.\n",
            )),
        }
    }

    pub fn check_changing(&self, headers: &HeaderMap) -> Result<(), Denial> {
        self.check_reading(headers)?;
        let is_own_page = |origin: &str| {
            origin.split_once("://").map(|(_, authority)| authority)
                == text(headers, header::HOST.as_str())
        };
        let is_cross_site = headers
            .get(header::ORIGIN)
            .is_some_and(|origin| !origin.to_str().is_ok_and(is_own_page))
            || text(headers, "sec-fetch-site")
                .is_some_and(|site| !matches!(site, "same-origin" | "none"));
        let is_on_loopback = self.address.ip().to_canonical().is_loopback();
        match self.token {
            _ if is_cross_site => Err((
                StatusCode::FORBIDDEN,
                "Another web page cannot change the proxy or read its URLs; use its own status page, or the command line.\n",
            )),
            Some(_) if self.has_token(headers) => Ok(()),
            Some(_) => Err((
                StatusCode::UNAUTHORIZED,
                "This needs `access.admin_token`; send it as a Bearer token.\n",
            )),
            None if is_on_loopback && self.user == User::Own => Ok(()),
            None if is_on_loopback => Err((
                StatusCode::FORBIDDEN,
                "Only the daemon's own user may change it or read its URLs; for others, set `access.admin_token`, and send it as a Bearer token.\n",
            )),
            None => Err((
                StatusCode::FORBIDDEN,
                "Off loopback, changes and lists of URLs need a token; set `access.admin_token`, and send it as a Bearer token.\n",
            )),
        }
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let given =
            text(headers, header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        self.token
            .zip(given)
            .is_some_and(|(token, (_, given))| token.matches(given.trim().as_bytes()))
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_user_needs_the_token() {
        let token = Secret::new("t");
        let bearer = HeaderMap::from_iter([(header::AUTHORIZATION, "Bearer t".parse().unwrap())]);
        for user in [User::Other(1000), User::Unknown] {
            let guard = AdminGuard {
                address: "127.0.0.1:1".parse().unwrap(),
                token: None,
                user,
            };
            assert!(guard.check_changing(&bearer).is_err());
            assert!(
                AdminGuard {
                    token: Some(&token),
                    ..guard
                }
                .check_changing(&bearer)
                .is_ok()
            );
        }
    }

    #[test]
    fn changes_need_our_own_page_or_no_page_and_off_loopback_a_token() {
        let token = Secret::new("t");
        for (address, token, fields, expected) in [
            ("127.0.0.1:1", None, "host: localhost:1", 200),
            (
                "127.0.0.1:1",
                None,
                "host: [::1]:1|origin: http://[::1]:1|sec-fetch-site: same-origin",
                200,
            ),
            (
                "127.0.0.1:1",
                None,
                "host: localhost:1|origin: http://localhost:2",
                403,
            ),
            ("127.0.0.1:1", None, "host: localhost:1|origin: null", 403),
            (
                "127.0.0.1:1",
                None,
                "host: localhost:1|sec-fetch-site: cross-site",
                403,
            ),
            (
                "127.0.0.1:1",
                None,
                "host: evil.test:1|origin: http://evil.test:1",
                403,
            ),
            ("0.0.0.0:1", None, "host: politeproxy:1", 403),
            (
                "0.0.0.0:1",
                Some(&token),
                "host: politeproxy:1|authorization: Bearer x",
                401,
            ),
            (
                "0.0.0.0:1",
                Some(&token),
                "host: proxy.example.com|authorization: bearer t",
                200,
            ),
        ] {
            let field = |line: &str| {
                line.split_once(": ")
                    .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            };
            let outcome = AdminGuard {
                address: address.parse().unwrap(),
                token,
                user: User::Own,
            }
            .check_changing(&fields.split('|').filter_map(field).collect());
            assert_eq!(
                outcome.map_or_else(|(status, _)| status.as_u16(), |()| 200),
                expected,
                "{fields}"
            );
        }
    }
}
