//! Cache keys. They are keyed hashes, so that no credential is stored and a client cannot craft a
//! collision. They are part of the disk's format, so they hash plain bytes and not what `Hash`
//! makes of a type.

use std::hash::Hasher;

use http::{HeaderMap, HeaderName, Method};
use siphasher::sip128::{Hasher128, SipHasher24};

use super::directives;
use super::roles::Role;
use crate::fetch::RequestContext;
use crate::net::origin::Origin;
use crate::tls::OwnCertificate;
use crate::util::secret::HashSecret;

pub type CacheKey = u128;

/// The identity under which robots.txt is kept, for every client.
pub const ROBOTS_IDENTITY: CacheKey = 0;

#[derive(Clone, Copy, Default)]
pub struct Keys {
    pub url: CacheKey,
    /// Stands for all the URLs that one user's session may span.
    pub site: CacheKey,
    /// Identifies the client as the site could.
    pub identity: CacheKey,
    /// Encrypts a head on disk. It is never stored, so it takes the same request to read the
    /// cookies there.
    pub seal: CacheKey,
    /// Stands for the headers that say what kind of page is wanted, such as `Accept-Language` and
    /// `User-Agent`.
    pub preferences: CacheKey,
    pub referer: CacheKey,
    secret: [u8; 16],
}

/// Hashes a write's method, URL and body, however the body is cut into pieces.
pub struct WriteHasher(KeyHasher);

impl WriteHasher {
    pub fn new(keys: &Keys, method: &Method) -> Self {
        Self(KeyHasher::new(&keys.url.to_le_bytes()).with(method.as_str()))
    }

    pub fn add(&mut self, piece: &[u8]) {
        self.0.0.write(piece);
    }

    pub fn finish(&self) -> CacheKey {
        self.0.finish("write")
    }
}

#[derive(Clone, Copy)]
struct KeyHasher(SipHasher24);

impl KeyHasher {
    fn new(secret: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(secret))
    }

    fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        self.0.write(&(part.as_ref().len() as u64).to_le_bytes());
        self.0.write(part.as_ref());
        self
    }

    fn with_all(self, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        parts
            .into_iter()
            .fold(self, |hasher, part| hasher.with("+").with(part))
            .with("end")
    }

    fn with_field(self, headers: &HeaderMap, name: &HeaderName) -> Self {
        if !name.as_str().starts_with("accept") {
            return self.with_all(headers.get_all(name));
        }
        // In these lists, spaces and letter case mean nothing.
        let items = directives::items(headers, name);
        self.with([u8::from(headers.contains_key(name))])
            .with_all(items.iter().map(|item| item.replace([' ', '\t'], "")))
    }

    /// With the fields of `headers` that have this role, in whatever order they came.
    fn with_role(mut self, role: Role, headers: &HeaderMap, ignored: &[HeaderName]) -> Self {
        for name in role.names_in(headers, ignored) {
            self = self.with(name).with_field(headers, name);
        }
        self
    }

    fn finish(self, purpose: &str) -> CacheKey {
        self.with(purpose).0.finish128().as_u128()
    }
}

impl Keys {
    pub fn of_request(
        secret: HashSecret,
        context: &RequestContext,
        url: &str,
        headers: &HeaderMap,
    ) -> Self {
        let ignored = &context.policy.cache_ignore_headers;
        let tls = context.policy.tls();
        let hasher = KeyHasher::new(secret.as_bytes());
        // Each other user has pages of their own, so that they can neither read nor plant the
        // owner's.
        let user = match context.client.user {
            Some(user) => hasher.with("user").with(user.to_le_bytes()),
            None => hasher,
        };
        let mut credentials = Vec::new();
        for name in Role::Identity.names_in(headers, ignored) {
            for value in headers.get_all(name) {
                credentials.extend([name.as_ref(), value.as_bytes()]);
            }
        }
        // Who may have a certificate must not get the page that a site gives to those without one.
        // A browser shows its answer only at a site that asks, so its pages there are set apart
        // instead. No file has either name.
        let own_certificate: Option<&[u8]> = match context.own_certificate {
            OwnCertificate::Presented => Some(b""),
            OwnCertificate::Declined => Some(b"/"),
            OwnCertificate::Absent | OwnCertificate::NotAsked => None,
        };
        let caller = user
            .with_all(credentials)
            // A page that was stored while its cookie was ignored must not pass for one that had
            // none.
            .with_all(ignored)
            .with_all(context.server_name.as_ref().map(|name| name.as_str()))
            .with([u8::from(tls.accepts_any)])
            .with_all(
                tls.client
                    .as_ref()
                    .map(|files| files.cert.as_os_str().as_encoded_bytes())
                    .or(own_certificate),
            )
            .with_all(context.pool.as_ref().map(|pool| &pool.name))
            .with_all(context.session.as_deref());
        Self {
            url: url_key(secret.as_bytes(), url),
            site: user.with(site(&context.origin)).finish("site"),
            identity: caller.finish("identity"),
            seal: caller.with(url).finish("seal"),
            preferences: hasher
                .with_role(Role::Preference, headers, ignored)
                .finish("preferences"),
            referer: hasher
                .with_role(Role::Referer, headers, ignored)
                .finish("referer"),
            secret: *secret.as_bytes(),
        }
    }

    pub fn of_robots_txt(secret: HashSecret, context: &RequestContext) -> Self {
        let site = KeyHasher::new(secret.as_bytes())
            .with(context.origin.url("/"))
            .with_all(context.server_name.as_ref().map(|name| name.as_str()))
            .with([u8::from(context.policy.verify)]);
        Self {
            url: site.finish("robots"),
            identity: ROBOTS_IDENTITY,
            seal: site.finish("seal"),
            ..Self::default()
        }
    }

    /// The key of another URL.
    pub fn of_url(&self, url: &str) -> CacheKey {
        url_key(&self.secret, url)
    }

    pub fn variant(&self, headers: &HeaderMap, varies_by: &[HeaderName]) -> CacheKey {
        let mut hasher = KeyHasher::new(&self.seal.to_le_bytes());
        for name in varies_by {
            hasher = hasher.with_field(headers, name);
        }
        hasher.finish("variant")
    }

    /// Stands for the URL, and all the headers that can change the answer.
    pub fn request(&self) -> CacheKey {
        chain(chain(self.seal, self.preferences), self.referer)
    }
}

/// A key for `first` and then `second`.
pub fn chain(first: CacheKey, second: CacheKey) -> CacheKey {
    within(first, "chain", &second.to_le_bytes())
}

/// A key for `part`, which is another in each scope.
pub fn within(scope: CacheKey, purpose: &str, part: &[u8]) -> CacheKey {
    KeyHasher::new(&scope.to_le_bytes())
        .with(part)
        .finish(purpose)
}

fn url_key(secret: &[u8; 16], url: &str) -> CacheKey {
    KeyHasher::new(secret).with(url).finish("url")
}

/// A session can span a domain, as when `api.example.com` takes the writes for `www.example.com`.
fn site(origin: &Origin) -> String {
    match psl::domain_str(origin.host.as_str()) {
        Some(domain) if origin.host.ip().is_none() => domain.into(),
        _ => origin.url(""),
    }
}
