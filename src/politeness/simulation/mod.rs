//! Runs the gate against simulated sites, from a seed, in virtual time.

mod crawl;
mod fleet;
mod limiters;
mod population;
mod score;
mod site;

mod fleet_scenarios;
mod invariants;
mod report;
mod scenarios;
