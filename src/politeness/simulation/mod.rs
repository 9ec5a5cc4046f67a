//! Runs the gate against simulated sites, from a seed, in virtual time.

mod crawl;
mod limiters;
mod population;
mod score;
mod site;

mod invariants;
mod report;
mod scenarios;
