//! The input is a budget's record, as the state directory, a hub or Redis gives it. A sound one
//! must start a host that works.

use std::sync::Arc;

use crate::net::origin::Host;
use crate::politeness::Asked;
use crate::politeness::routes::BudgetKind;
use crate::scheduler::{Environment, Scheduler, StateSinks};
use crate::settings::{BudgetKey, BudgetSpec, Policy};
use crate::state::record::Record;
use crate::state::store::StateStore;

const HOST: &str = "a.test";
const UNIX_NOW: f64 = 1000.0;

pub fn check(input: &[u8]) {
    let Some(record) = serde_json::from_slice(input).ok().filter(Record::is_sound) else {
        return;
    };
    let written = serde_json::to_vec(&record).expect("a record can be written");
    let read = serde_json::from_slice::<Record>(&written);
    assert!(read.is_ok_and(|read| read.is_sound()), "it must open again");

    let store = Arc::new(StateStore::default());
    store.note(HOST, record);
    let environment = Environment {
        seed: 0,
        wall_clock: Box::new(|| UNIX_NOW),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime");
    let _within = runtime.enter();
    let sinks = Arc::new(StateSinks::new(store, None));
    let scheduler = Scheduler::with_environment(sinks, environment);
    let limits = Policy::default().limits();
    let spec = BudgetSpec::new(BudgetKey::named(HOST), BudgetKind::Host, limits);
    let asked = Asked {
        path: "/search".parse().ok(),
        credential: None,
    };
    let host = Host::parse(HOST).expect("it is a host");
    let handle = scheduler
        .host(&host, &[spec], asked)
        .expect("there is room");
    handle.budgets.forecast(None);
    let (status, _) = handle.budget().status();
    assert!(status.rate > 0.0 && status.rate <= limits.max_rate && status.window > 0);
    scheduler.sweep();
}
