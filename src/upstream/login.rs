//! NTLM and Negotiate log in a connection, and not a request. Such a connection must serve only the
//! client that logged in.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, header};
use parking_lot::Mutex;

use super::connection::IdleConnections;
use crate::net::http1::items;
use crate::net::origin::Origin;

const SCHEMES: [&str; 3] = ["NTLM", "Negotiate", "Kerberos"];
/// Beyond this many sites, one client connection's oldest login is closed.
const MAX_LOGINS: usize = 8;

/// One client connection's way to one site. Its connections close when it is dropped.
pub struct Login {
    pub(super) connections: Arc<IdleConnections>,
    /// The exit that they go through.
    pub(super) exit: Mutex<Option<u64>>,
}

/// The logins of one client connection, oldest first.
#[derive(Default)]
pub struct Logins(Mutex<Vec<(Origin, Arc<Login>)>>);

impl Logins {
    /// The login that a request begins, or follows: once logged in, a client sends no credentials.
    pub fn for_request(&self, origin: &Origin, headers: &HeaderMap) -> Option<Arc<Login>> {
        let mut logins = self.0.lock();
        if let Some((_, login)) = logins.iter().find(|(site, _)| site == origin) {
            return Some(login.clone());
        }
        names_a_scheme(headers, header::AUTHORIZATION).then(|| {
            if logins.len() >= MAX_LOGINS {
                logins.remove(0);
            }
            let login = Arc::new(Login {
                connections: Arc::new(IdleConnections::private()),
                exit: Mutex::default(),
            });
            logins.push((origin.clone(), login.clone()));
            login
        })
    }
}

/// Whether a response offers such a login.
pub fn offers_login(headers: &HeaderMap) -> bool {
    names_a_scheme(headers, header::WWW_AUTHENTICATE)
}

fn names_a_scheme(headers: &HeaderMap, field: HeaderName) -> bool {
    let items = headers
        .get_all(field)
        .into_iter()
        .flat_map(|value| items(value.as_bytes()));
    let mut schemes = items.filter_map(|item| item.split(u8::is_ascii_whitespace).next());
    schemes.any(|scheme| {
        SCHEMES
            .iter()
            .any(|known| scheme.eq_ignore_ascii_case(known.as_bytes()))
    })
}
