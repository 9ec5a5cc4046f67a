//! Tells sites who is asking: a contact, and Web Bot Auth signatures.

mod contact;
mod key;
mod signer;

pub use contact::{OWN_AGENT, add_contact};
pub use key::create_key;
pub use signer::Signer;
