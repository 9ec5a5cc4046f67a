//! What must hold of each parser, whatever its input. Each `check` panics if it does not, and is
//! fed both by the seeded tests here and by the fuzzers in `fuzz/`.

pub mod certificate;
pub mod exit_list;
pub mod exit_reply;
pub mod head;
mod message;
pub mod page;
pub mod record;
pub mod request;
pub mod response;
pub mod robots;
pub mod settings;
pub mod signal;
pub mod target;
pub mod values;

#[cfg(test)]
mod tests;
