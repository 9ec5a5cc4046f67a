//! Web Bot Auth (RFC 9421): signs requests, and the directory that publishes the key.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use indexmap::IndexMap;
use web_bot_auth::ImplementationError;
use web_bot_auth::components::{
    CoveredComponent, DerivedComponent, HTTPField, HTTPFieldParameters, HTTPFieldParametersSet,
};
use web_bot_auth::keyring::{Algorithm, Thumbprintable};
use web_bot_auth::message_signatures::{GenerateSignature, MessageSigner, UnsignedMessage};

use super::key::read_key;
use crate::net::origin::Origin;
use crate::settings::{AgentForm, IdentitySettings, SettingsError};

const SIGNATURE: HeaderName = HeaderName::from_static("signature");
const SIGNATURE_INPUT: HeaderName = HeaderName::from_static("signature-input");
const SIGNATURE_AGENT: HeaderName = HeaderName::from_static("signature-agent");
const CONTENT_DIGEST: HeaderName = HeaderName::from_static("content-digest");
const PRICE_OFFERS: [&str; 2] = ["crawler-exact-price", "crawler-max-price"];
const LABEL: &str = "sig1";
/// Whoever sees a signature can replay it to that site for this long.
const LIFETIME: Duration = Duration::from_secs(60);

pub struct Signer {
    key: Ed25519KeyPair,
    pub key_id: String,
    directory: String,
    agent_form: AgentForm,
}

impl Signer {
    pub fn load(settings: &IdentitySettings) -> Result<Self, SettingsError> {
        let key = read_key(&settings.key_file.path)
            .map_err(|problem| settings.key_file.spot.error(problem))?;
        let key_id = Thumbprintable::OKP {
            crv: "Ed25519".into(),
            x: public_half(&key),
        }
        .b64_thumbprint();
        Ok(Self {
            key,
            key_id,
            directory: settings.directory.clone(),
            agent_form: settings.agent_form,
        })
    }

    /// A client's own signature is left alone. Ours would make a client's offer of a price binding.
    pub fn may_sign(headers: &HeaderMap) -> bool {
        ![SIGNATURE, SIGNATURE_INPUT, SIGNATURE_AGENT]
            .iter()
            .any(|name| headers.contains_key(name))
            && !PRICE_OFFERS.iter().any(|&name| headers.contains_key(name))
    }

    /// Replaces the signature of an earlier attempt. The path is not covered, because CDNs rewrite
    /// it.
    pub fn sign_request(&self, origin: &Origin, headers: &mut HeaderMap) {
        // A client may name another host than the one that it connects to.
        let named = headers
            .get(header::HOST)
            .and_then(|host| Origin::parse(origin.scheme, host.to_str().ok()?).ok());
        let authority = named.as_ref().unwrap_or(origin).host_field();
        let quoted = format!("\"{}\"", self.directory);
        let (agent, parameters) = match self.agent_form {
            AgentForm::String => (quoted.clone(), Vec::new()),
            AgentForm::Dictionary => (
                format!("{LABEL}={quoted}"),
                vec![HTTPFieldParameters::Key(LABEL.into())],
            ),
        };
        set(headers, SIGNATURE_AGENT, agent);
        let covered = [
            (covered_authority(false), authority),
            (covered_field(&SIGNATURE_AGENT, parameters), quoted),
        ];
        self.sign(
            Message {
                covered: covered.into(),
                headers,
            },
            "web-bot-auth",
            LIFETIME,
        );
    }

    /// The JWK Set to publish.
    pub fn directory(&self) -> String {
        let key = serde_json::json!({"kty": "OKP", "crv": "Ed25519", "x": public_half(&self.key), "kid": self.key_id});
        format!("{}\n", serde_json::json!({"keys": [key]}))
    }

    /// The fields to serve it with. The draft wants its digest signed too, and Cloudflare does not
    /// ask for that.
    pub fn directory_headers(&self, lifetime: Duration) -> HeaderMap {
        let mut headers = HeaderMap::new();
        set(
            &mut headers,
            header::CONTENT_TYPE,
            "application/http-message-signatures-directory+json".into(),
        );
        let mut covered = IndexMap::from([(
            covered_authority(true),
            self.directory.replace("https://", ""),
        )]);
        if self.agent_form == AgentForm::Dictionary {
            let value = format!(
                "sha-256=:{}:",
                BASE64_STANDARD.encode(digest(&SHA256, self.directory().as_bytes()))
            );
            covered.insert(covered_field(&CONTENT_DIGEST, Vec::new()), value.clone());
            set(&mut headers, CONTENT_DIGEST, value);
        }
        self.sign(
            Message {
                covered,
                headers: &mut headers,
            },
            "http-message-signatures-directory",
            lifetime,
        );
        headers
    }

    fn sign(&self, mut message: Message<'_>, tag: &str, lifetime: Duration) {
        let nonce = BASE64_STANDARD.encode(rand::random::<[u8; 64]>());
        let signer = MessageSigner {
            keyid: self.key_id.clone(),
            nonce,
            tag: tag.into(),
        };
        if let Err(error) = signer.generate_signature_headers_content(
            &mut message,
            lifetime,
            Algorithm::Ed25519,
            self,
        ) {
            tracing::warn!("a request could not be signed: {error:?}");
        }
    }
}

impl GenerateSignature for Signer {
    fn generate_signature(
        &self,
        _: Algorithm,
        base: &[u8],
    ) -> Result<Vec<u8>, ImplementationError> {
        Ok(self.key.sign(base).as_ref().to_vec())
    }
}

struct Message<'a> {
    covered: IndexMap<CoveredComponent, String>,
    headers: &'a mut HeaderMap,
}

impl UnsignedMessage for Message<'_> {
    fn fetch_components_to_cover(&self) -> IndexMap<CoveredComponent, String> {
        self.covered.clone()
    }

    fn register_header_contents(&mut self, input: String, signature: String) {
        set(self.headers, SIGNATURE_INPUT, format!("{LABEL}={input}"));
        set(self.headers, SIGNATURE, format!("{LABEL}={signature}"));
    }
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: String) {
    headers.extend(HeaderValue::try_from(value).map(|value| (Some(name), value)));
}

fn covered_authority(is_of_request: bool) -> CoveredComponent {
    CoveredComponent::Derived(DerivedComponent::Authority { req: is_of_request })
}

fn covered_field(name: &HeaderName, parameters: Vec<HTTPFieldParameters>) -> CoveredComponent {
    CoveredComponent::HTTP(HTTPField {
        name: name.to_string(),
        parameters: HTTPFieldParametersSet(parameters),
    })
}

fn public_half(key: &Ed25519KeyPair) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(key.public_key())
}
