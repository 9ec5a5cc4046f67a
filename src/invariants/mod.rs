//! What must hold of each parser, whatever its input. Each `check` panics if it does not, and is
//! fed both by the seeded tests here and by the fuzzers in `fuzz/`.

pub mod certificate;
pub mod exit_list;
pub mod head;
pub mod response;
pub mod robots;
pub mod signal;
pub mod target;
pub mod values;

#[cfg(test)]
mod tests;
