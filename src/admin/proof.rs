//! How a command and another user's daemon show each other that they know one secret, without
//! sending it.
//!
//! The command goes first, so that the daemon gives its visitors nothing to test guesses against.
//! Whoever holds the port does get that, so the secret must be too long to guess. Both proofs name
//! the address, so that they cannot be passed on from another port.

use std::net::SocketAddr;

use aws_lc_rs::hmac;
use data_encoding::HEXLOWER;
use subtle::ConstantTimeEq;

use crate::settings::{Access, Secret};

pub struct Challenge {
    nonce: String,
    address: SocketAddr,
}

#[derive(Clone, Copy)]
enum Prover {
    Command,
    Daemon,
}

impl Challenge {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            nonce: HEXLOWER.encode(&rand::random::<[u8; 16]>()),
            address,
        }
    }

    /// The path that a command asks for.
    pub fn question(&self, secret: &Secret) -> String {
        format!(
            "/api/proof?{}.{}",
            self.nonce,
            self.proof(Prover::Command, secret)
        )
    }

    pub fn is_answered(&self, secret: &Secret, answer: &[u8]) -> bool {
        self.is_met(Prover::Daemon, secret, answer)
    }

    fn proof(&self, prover: Prover, secret: &Secret) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
        let ip = self.address.ip().to_canonical();
        let message = format!(
            "{} {ip} {} {}",
            prover as u8,
            self.address.port(),
            self.nonce
        );
        HEXLOWER.encode(hmac::sign(&key, message.as_bytes()).as_ref())
    }

    fn is_met(&self, prover: Prover, secret: &Secret, proof: &[u8]) -> bool {
        self.proof(prover, secret).as_bytes().ct_eq(proof).into()
    }
}

/// The daemon's proof, if the question was made with its admin token or with a user's password.
pub fn answer(access: &Access, address: SocketAddr, query: Option<&str>) -> Option<String> {
    let (nonce, proof) = query?.split_once('.')?;
    let challenge = Challenge {
        nonce: nonce.into(),
        address,
    };
    let mut secrets = access.admin_token.iter().chain(access.users.values());
    let secret =
        secrets.find(|secret| challenge.is_met(Prover::Command, secret, proof.as_bytes()))?;
    Some(challenge.proof(Prover::Daemon, secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_daemon_with_the_secret_and_the_address_can_answer() {
        let secret = Secret::new("token");
        let address = ([127, 0, 0, 1], 4291).into();
        let challenge = Challenge::new(address);
        let question = challenge.question(&secret);
        let answer_of = |token: &str, address| {
            let access = Access {
                admin_token: Some(Secret::new(token)),
                ..Access::default()
            };
            answer(&access, address, question.split('?').nth(1))
        };
        assert!(challenge.is_answered(&secret, answer_of("token", address).unwrap().as_bytes()));
        assert_eq!(answer_of("other", address), None);
        assert_eq!(answer_of("token", ([127, 0, 0, 1], 4292).into()), None);
        let echo = question.rsplit('.').next().unwrap();
        assert!(!challenge.is_answered(&secret, echo.as_bytes()));
    }
}
