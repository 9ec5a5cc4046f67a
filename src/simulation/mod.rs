//! The one simulator. Workers crawl modelled sites through the scheduler that ships, with its
//! judge, its retries and every learner, alone or as a fleet. Time is virtual, and a seed decides
//! all that happens. Only the sockets are left out, and a fleet runs over a model of Redis.
//!
//! To score a change, run `benches/controller FIRST_SEED COUNT` before and after it with the same
//! seeds, and judge it on seeds that you did not tune on. The first run compiles for some minutes.
//! The fastest band of rates takes most of the time, and is the noisiest: a few sites can move its
//! mean by half a point.

mod budget_report;
mod crawl;
mod lab;
mod report;
mod score;
mod visitors;
mod worker;
mod world;

mod sites {
    pub mod limiters;
    pub mod population;
    pub mod scripted;
    pub mod server;
    pub mod site;
    pub mod wild;
}

mod scenarios {
    mod blame;
    mod budgets;
    mod fleet;
    pub mod limits;
    mod share;
    mod wild;
}
