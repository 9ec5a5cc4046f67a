//! An exit, and the count of what passes through it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::settings::ExitAddress;
use crate::util::hash::hash;

const PLACEHOLDER: &str = "{session}";
/// Apify's limit.
const MAX_SESSION_LEN: usize = 50;

pub struct Exit {
    pub id: u64,
    pub address: ExitAddress,
    /// Its address without credentials, and a number where exits differ in those alone.
    pub label: String,
    pub traffic: Traffic,
    /// The pool's totals outlive its exits.
    pub pool_traffic: Arc<Traffic>,
}

#[derive(Default)]
pub struct Traffic {
    pub requests: AtomicU64,
    pub errors: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
}

pub fn carries_sessions(address: &ExitAddress) -> bool {
    let pair = address.credentials.as_ref();
    pair.is_some_and(|pair| {
        [&pair.user, &pair.password]
            .iter()
            .any(|half| half.expose().contains(PLACEHOLDER))
    })
}

impl Exit {
    pub fn count(&self, counter: fn(&Traffic) -> &AtomicU64, amount: usize) {
        counter(&self.traffic).fetch_add(amount as u64, Relaxed);
        counter(&self.pool_traffic).fetch_add(amount as u64, Relaxed);
    }

    pub fn carries_sessions(&self) -> bool {
        carries_sessions(&self.address)
    }

    /// The user name and password, for `session`.
    pub fn credentials(&self, session: &str) -> Option<[String; 2]> {
        let pair = self.address.credentials.as_ref()?;
        Some([&pair.user, &pair.password].map(|half| with_session(half.expose(), session)))
    }
}

/// A name that a provider may refuse is sent as its hash. Apify allows no hyphen, and others begin
/// an option with one.
fn with_session(template: &str, session: &str) -> String {
    let Some((before, after)) = template.split_once(PLACEHOLDER) else {
        return template.into();
    };
    let is_allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '~');
    // The provider counts what the template puts around the name too.
    let around = before.chars().rev().take_while(is_allowed).count()
        + after.chars().take_while(is_allowed).count();
    let hashed = format!("{:016x}", hash(session));
    let fits = around + session.len() <= MAX_SESSION_LEN || session.len() <= hashed.len();
    template.replace(
        PLACEHOLDER,
        if fits && session.chars().all(|c| is_allowed(&c)) {
            session
        } else {
            &hashed
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_name_reaches_the_provider_in_a_form_that_apify_allows() {
        let sent = |session: &str| with_session("session-{session},country-US", session);
        assert_eq!(sent("job_1.a"), "session-job_1.a,country-US");
        assert_eq!(sent("session-1"), "session-d9fafbab422a4bbb,country-US");
        assert_ne!(sent("a-b"), sent("a_b"));
        let longest = "a".repeat(50);
        assert!(sent(&longest).contains(&longest));
        assert_ne!(sent(&format!("{longest}1")), sent(&format!("{longest}2")));
        assert_eq!(sent(&format!("{longest}1")).len(), sent("a-b").len());
        assert!(!with_session("session-job_{session}", &longest).contains(&longest));
    }
}
