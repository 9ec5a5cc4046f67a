//! A forward HTTP proxy that paces any scraper to what each site is willing to serve.
//!
//! The product is the `politeproxy` command. `docs/architecture.md` maps the modules; each group
//! below imports only from the groups above it.

mod system;

mod util;

mod error;
mod net;

mod signal;
mod wishes;

mod politeness;

mod footprint;
mod history;

mod settings;
mod state;

mod tls;
mod warc;

mod fleet;
mod identity;
mod upstream;

mod scheduler;

mod fetch;

mod cache;

mod robots;

mod proxy;

mod admin;

mod cli;
mod daemon;

#[cfg(test)]
mod simulation;

#[cfg(fuzzing)]
pub mod invariants;
#[cfg(all(test, not(fuzzing)))]
mod invariants;

pub use cli::main;
