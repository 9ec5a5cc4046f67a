//! Finds the credential by which a site may count a request: a key or token, in a header or in the
//! query.

use std::hash::Hash;

use http::{HeaderMap, Uri};
use siphasher::sip128::{Hasher128, SipHasher13};

/// Names end in one of these, once they are in lower case with only their letters.
const ENDINGS: [&str; 9] = [
    "apikey",
    "appkey",
    "accesskey",
    "subscriptionkey",
    "apitoken",
    "accesstoken",
    "authtoken",
    "clientid",
    "authorization",
];
/// Whole names, after any `X-`. Other names with these words, such as `page_token`, are seldom
/// credentials.
const NAMES: [&str; 11] = [
    "key",
    "token",
    "auth",
    "appid",
    "apptoken",
    "authkey",
    "userkey",
    "consumerkey",
    "oauthtoken",
    "privatetoken",
    "wskey",
];

/// Tells credentials apart. It has no secret in it, so it stays in memory, and is hashed again for
/// any name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Credential(u128);

impl Credential {
    pub fn of_request(uri: &Uri, headers: &HeaderMap) -> Option<Self> {
        let fields = headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()));
        let parameters = uri.query().into_iter().flat_map(|query| query.split('&'));
        let parameters = parameters
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name, value.as_bytes()));
        let found = fields
            .chain(parameters)
            .filter(|(name, value)| names_a_credential(name) && !value.is_empty());
        // A sum does not depend on the order in which the client wrote them.
        found
            .map(|(_, value)| fingerprint(value))
            .reduce(u128::wrapping_add)
            .map(Self)
    }

    pub fn is(self, text: &str) -> bool {
        self.0 == fingerprint(text.as_bytes())
    }
}

/// A token is the same one after `Bearer`, after `token` or alone.
fn fingerprint(value: &[u8]) -> u128 {
    let is_scheme = |word: &[u8]| {
        [&b"bearer"[..], b"token"]
            .iter()
            .any(|scheme| word.eq_ignore_ascii_case(scheme))
    };
    let token = match value.iter().position(|&byte| byte == b' ') {
        Some(end) if is_scheme(&value[..end]) => value[end..].trim_ascii(),
        _ => value,
    };
    let mut hasher = SipHasher13::new();
    token.hash(&mut hasher);
    hasher.finish128().as_u128()
}

pub fn names_a_credential(name: &str) -> bool {
    // This spares most fields the work below.
    if !name.ends_with(['y', 'Y', 'n', 'N', 'd', 'D', 'h', 'H']) {
        return false;
    }
    let name = name.strip_prefix("x-").unwrap_or(name);
    let backwards = || {
        name.bytes()
            .rev()
            .filter(u8::is_ascii_alphabetic)
            .map(|byte| byte.to_ascii_lowercase())
    };
    name != "proxy-authorization"
        && (ENDINGS
            .iter()
            .any(|ending| backwards().take(ending.len()).eq(ending.bytes().rev()))
            || NAMES
                .iter()
                .any(|whole| backwards().eq(whole.bytes().rev())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(target: &str, fields: &[(&'static str, &'static str)]) -> Option<Credential> {
        let headers = fields
            .iter()
            .map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        Credential::of_request(&target.parse().unwrap(), &headers)
    }

    #[test]
    fn one_key_is_one_credential_however_it_is_sent() {
        let key = of("/", &[("authorization", "Bearer abc")]);
        assert!(key.is_some() && key != of("/", &[("authorization", "Bearer abd")]));
        for name in [
            "X-API-Key",
            "apikey",
            "Ocp-Apim-Subscription-Key",
            "PRIVATE-TOKEN",
            "X-Shopify-Access-Token",
        ] {
            assert!(of("/", &[(name, "abc")]) == key, "{name}");
        }
        for name in [
            "api_key",
            "apiKey",
            "key",
            "access_token",
            "appid",
            "client_id",
        ] {
            assert!(of(&format!("/a?page=2&{name}=abc"), &[]) == key, "{name}");
        }
        assert!(of("/?key=a&client_id=b", &[]) == of("/?client_id=b&key=a", &[]));
    }

    #[test]
    fn what_changes_from_request_to_request_is_no_credential() {
        for name in [
            "Idempotency-Key",
            "Sec-WebSocket-Key",
            "X-CSRF-Token",
            "X-Request-ID",
            "Proxy-Authorization",
        ] {
            assert!(of("/", &[(name, "abc")]).is_none(), "{name}");
        }
        assert!(
            of(
                "/?pageToken=a&next_token=b&sort_key=c&monkey=d&api_key=",
                &[]
            )
            .is_none()
        );
    }
}
