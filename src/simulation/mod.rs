//! The one simulator. Workers crawl modelled sites through the scheduler that ships, with its
//! judge, its retries and every learner, alone or as a fleet. Time is virtual, and a seed decides
//! all that happens.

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
