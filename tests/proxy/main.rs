//! The built binary, between raw clients and scripted sites on loopback. Times are checked from
//! below, or with wide margins, so that a busy machine changes no result.

#![allow(clippy::unwrap_used)]

mod access;
mod bandwidth;
mod blocks;
mod budgets;
mod cache;
mod checks;
mod client_certificates;
mod come_back;
mod commands;
mod deny;
mod disguised_limits;
mod disk_cache;
mod flags;
mod footprint;
mod forwarding;
mod history;
mod http2;
mod https;
mod identity;
mod inherited;
mod keep_waiting;
mod known_services;
mod logins;
mod memory;
mod nightly;
mod observe;
mod one_after_another;
mod one_state_directory;
mod operation;
mod other_protocol;
mod other_rules;
mod own_services;
mod politeness;
mod pools;
mod quota;
mod released_cache;
mod released_state;
mod resending;
mod right_pages;
mod robots;
mod runs;
mod secrets;
mod share;
mod signals;
mod site_tls;
mod stalls;
mod streaming;
mod summary;
mod support;
mod trust;
mod users_files;
mod walls;
mod wishes;
