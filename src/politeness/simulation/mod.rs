//! Runs the limiter against simulated sites, from a seed, in virtual time.

pub mod crawl;
pub mod limiters;
pub mod population;
pub mod score;
pub mod site;
pub mod wild;

mod blame_scenarios;
mod invariants;
mod report;
mod scenarios;
mod wild_scenarios;
