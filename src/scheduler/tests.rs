use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::budget::{Budget, RequestBudgets};
use super::*;
use crate::politeness::routes::BudgetKind;
use crate::politeness::{Constraint, Limits, Outcome, RobotsRole};
use crate::settings::{BudgetKey, Policy};
use crate::signal::{Kind, Quota, Scope, Signal};

fn limits() -> Limits {
    Policy {
        adaptive: false,
        ..Policy::default()
    }
    .limits()
}

fn host(scheduler: &Scheduler, name: &str) -> HostHandle {
    let host = Host::parse(name).unwrap();
    scheduler
        .host(
            &host,
            &[BudgetSpec::new(
                BudgetKey::Host(host.clone()),
                BudgetKind::Host,
                limits(),
            )],
            Asked::default(),
        )
        .unwrap()
}

fn options(scheduler: &Scheduler, max_wait: u64) -> AcquireOptions<'static> {
    let deadline = Instant::now() + Duration::from_secs(max_wait);
    AcquireOptions {
        recorder: None,
        position: scheduler.next_position(0, 0),
        role: RobotsRole::Exempt,
        max_queue: 100,
        deadline,
        time_limit: TimeLimit::new(Duration::from_secs(max_wait), None),
        fail_fast: false,
    }
}

async fn acquire(budget: &Arc<Budget>, options: &AcquireOptions<'_>) -> Result<Permit, Failure> {
    RequestBudgets::of(budget.clone(), limits(), Asked::default())
        .acquire(options)
        .await
}

fn throttled(seconds: f64) -> Outcome {
    Outcome::Response(Signal {
        wait: Some(seconds),
        ..Signal::bare(Kind::Throttled)
    })
}

async fn paused_host(scheduler: &Scheduler, name: &str, seconds: f64) -> HostHandle {
    let handle = host(scheduler, name);
    acquire(handle.budget(), &options(scheduler, 0))
        .await
        .unwrap()
        .report(&throttled(seconds), &Scope::default());
    handle
}

#[tokio::test(start_paused = true)]
async fn a_paused_host_holds_its_own_requests_and_no_others() {
    let scheduler = Scheduler::new(Arc::default());
    let began = Instant::now();
    let paused = paused_host(&scheduler, "a.test", 100.0).await;
    acquire(
        host(&scheduler, "b.test").budget(),
        &options(&scheduler, 150),
    )
    .await
    .unwrap();
    assert_eq!(began.elapsed().as_secs(), 0);
    acquire(paused.budget(), &options(&scheduler, 150))
        .await
        .unwrap();
    assert!((100.0..101.1).contains(&began.elapsed().as_secs_f64()));
}

#[tokio::test(start_paused = true)]
async fn a_request_is_held_for_its_whole_max_wait_and_then_told_the_truth() {
    let scheduler = Scheduler::new(Arc::default());
    let began = Instant::now();
    let paused = paused_host(&scheduler, "a.test", 1000.0).await;
    let failure = acquire(paused.budget(), &options(&scheduler, 150))
        .await
        .err()
        .unwrap();
    assert_eq!(
        (failure.reason, began.elapsed().as_secs()),
        (Reason::Paused, 150)
    );
    assert!((849..=851).contains(&failure.retry_after.unwrap().as_secs()));
    assert_eq!(paused.budget().status().0.queued, 0);
}

#[tokio::test(start_paused = true)]
async fn fail_fast_refuses_as_soon_as_the_wait_cannot_fit() {
    let scheduler = Scheduler::new(Arc::default());
    let began = Instant::now();
    let budget = host(&scheduler, "a.test").budget().clone();
    let hasty = |max_wait| AcquireOptions {
        fail_fast: true,
        ..options(&scheduler, max_wait)
    };
    let mut first = acquire(&budget, &hasty(0)).await.unwrap();
    assert_eq!(
        acquire(&budget, &hasty(0)).await.err().unwrap().reason,
        Reason::QueueTimeout
    );
    let waiting = hasty(10);
    let (queued, ()) = tokio::join!(biased; acquire(&budget, &waiting), async { first.report(&throttled(60.0), &Scope::default()) });
    assert_eq!(queued.err().unwrap().reason, Reason::Paused);
    assert_eq!(
        acquire(&budget, &hasty(10)).await.err().unwrap().reason,
        Reason::Paused
    );
    assert_eq!(began.elapsed(), Duration::ZERO);
    acquire(&budget, &hasty(70)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_request_leaves_neither_a_place_nor_a_permit_behind() {
    let scheduler = Scheduler::new(Arc::default());
    let budget = paused_host(&scheduler, "a.test", 5.0)
        .await
        .budget()
        .clone();
    // The first is dropped while it is queued, the second after its permit has been sent.
    for unpolled_for in [0, 10] {
        let options = options(&scheduler, 150);
        let mut waiting = Box::pin(acquire(&budget, &options));
        assert!(timeout(Duration::from_secs(1), &mut waiting).await.is_err());
        sleep(Duration::from_secs(unpolled_for)).await;
        drop(waiting);
        assert_eq!(
            (budget.status().0.queued, budget.status().0.in_flight),
            (0, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_and_a_drain_answers_all_that_wait() {
    let scheduler = Scheduler::new(Arc::default());
    let budget = paused_host(&scheduler, "a.test", 60.0)
        .await
        .budget()
        .clone();
    let first = options(&scheduler, 150);
    let second = AcquireOptions {
        max_queue: 1,
        ..options(&scheduler, 150)
    };
    let (first, second, ()) = tokio::join!(biased; acquire(&budget, &first), acquire(&budget, &second), async { scheduler.drain() });
    assert_eq!(
        (first.err().unwrap().reason, second.err().unwrap().reason),
        (Reason::ShuttingDown, Reason::QueueFull)
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_host_is_forgotten_but_not_while_paused_or_in_use() {
    let scheduler = Scheduler::new(Arc::default());
    drop((
        host(&scheduler, "idle.test"),
        paused_host(&scheduler, "paused.test", 50_000.0).await,
    ));
    let _held = host(&scheduler, "used.test");
    sleep(Duration::from_secs(7200)).await;
    scheduler.sweep();
    let mut known: Vec<String> = scheduler
        .rows()
        .0
        .iter()
        .map(|row| row.host.to_string())
        .collect();
    known.sort();
    assert_eq!(known, ["paused.test", "used.test"]);
}

#[tokio::test(start_paused = true)]
async fn the_counts_of_hosts_beyond_the_cap_outlive_them() {
    let scheduler = Scheduler::new(Arc::default());
    for number in 0..table::MAX_LABELLED_HOSTS + 3 {
        host(&scheduler, &format!("h{number}.test"))
            .stats
            .count(HostEvent::ClientResponse(200));
    }
    sleep(Duration::from_secs(7200)).await;
    scheduler.sweep();
    assert_eq!(
        scheduler.other_hosts().totals(),
        [(HostEvent::ClientResponse(200), 3)]
    );
}

#[tokio::test(start_paused = true)]
async fn the_error_ratio_covers_the_last_minute() {
    let stats = host(&Scheduler::new(Arc::default()), "a.test").stats;
    stats.count_attempt(HostEvent::SiteResponse(429), true);
    sleep(Duration::from_secs(40)).await;
    stats.count_attempt(HostEvent::SiteResponse(200), false);
    assert_eq!(stats.last_minute().error_ratio(), 0.5);
    sleep(Duration::from_secs(25)).await;
    assert_eq!(
        (
            stats.last_minute().attempts,
            stats.last_minute().error_ratio()
        ),
        (1, 0.0)
    );
}

#[tokio::test(start_paused = true)]
async fn in_a_broad_crawl_only_hosts_with_nothing_to_remember_lose_their_budgets() {
    let scheduler = Scheduler::new(Arc::default());
    let status = |name| {
        scheduler
            .row(&Host::parse(name).unwrap())
            .unwrap()
            .status()
            .0
    };
    let send = async |max_wait| {
        acquire(
            host(&scheduler, "plain.test").budget(),
            &options(&scheduler, max_wait),
        )
        .await
    };
    paused_host(&scheduler, "paused.test", 1000.0).await;
    for _ in 0..2 {
        send(9).await.unwrap();
    }
    sleep(Duration::from_secs(10)).await;
    assert_eq!(status("plain.test").last_constraint, Constraint::Fixed);
    for number in 0..table::MAX_AWAKE + 2 {
        host(&scheduler, &format!("h{number}.test"));
    }
    assert_eq!(status("plain.test").last_constraint, Constraint::None);
    assert!(status("paused.test").stopped_for() > 900.0);
    send(0).await.unwrap();
    assert!(send(0).await.is_err());
}

#[tokio::test]
async fn a_site_cannot_make_series_without_end() {
    let stats = host(&Scheduler::new(Arc::default()), "a.test").stats;
    for code in 200..1000 {
        stats.count(HostEvent::SiteResponse(code));
    }
    let totals = stats.totals();
    assert!(totals.len() < 70 && totals.iter().map(|(_, count)| count).sum::<u64>() == 800);
}

fn with_two_budgets(scheduler: &Scheduler, path: &str) -> HostHandle {
    let host = Host::parse("a.test").unwrap();
    let narrow = Limits {
        start_rate: 0.1,
        ..limits()
    };
    let key = BudgetKey::Host(host.clone());
    let path = BudgetSpec::new(
        key.within(&format!("path:/{path}")),
        BudgetKind::Path,
        narrow,
    );
    scheduler
        .host(
            &host,
            &[path, BudgetSpec::new(key, BudgetKind::Host, limits())],
            Asked::default(),
        )
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_request_keeps_to_all_of_its_budgets_and_a_wait_pauses_only_the_path_that_a_rule_names() {
    let scheduler = Scheduler::new(Arc::default());
    let began = Instant::now();
    let search = with_two_budgets(&scheduler, "search");
    let other = with_two_budgets(&scheduler, "other");
    let send = async |handle: &HostHandle| {
        let mut permit = handle
            .budgets
            .acquire(&options(&scheduler, 150))
            .await
            .unwrap();
        assert!(permit.wait_to_write().await);
        (began.elapsed().as_secs(), permit)
    };
    for (handle, second) in [(&search, 0), (&other, 1), (&search, 10)] {
        assert_eq!(send(handle).await.0, second);
    }
    send(&search)
        .await
        .1
        .report(&throttled(100.0), &Scope::default());
    assert!(send(&other).await.0 < 23 && send(&search).await.0 >= 120);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_one_budget_refuses_costs_the_others_nothing() {
    let scheduler = Scheduler::new(Arc::default());
    let began = Instant::now();
    let _paused = paused_host(&scheduler, "a.test", 2.0).await;
    let search = with_two_budgets(&scheduler, "search");
    assert_eq!(
        search
            .budgets
            .acquire(&options(&scheduler, 1))
            .await
            .err()
            .unwrap()
            .reason,
        Reason::Paused
    );
    search
        .budgets
        .acquire(&options(&scheduler, 150))
        .await
        .unwrap();
    assert_eq!(began.elapsed().as_secs(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_dormant_host_keeps_its_counts_and_wakes_with_a_budget_of_its_own() {
    let scheduler = Scheduler::new(Arc::default());
    host(&scheduler, "first.test")
        .stats
        .count(HostEvent::ClientResponse(200));
    sleep(Duration::from_secs(1)).await;
    for number in 0..table::MAX_AWAKE {
        _ = host(&scheduler, &format!("h{number}.test"));
    }
    let row = scheduler.row(&Host::parse("first.test").unwrap()).unwrap();
    assert_eq!(
        (
            row.budget().is_none(),
            row.budget_name(),
            row.stats.totals().len()
        ),
        (true, "first.test", 1)
    );
    let woken = paused_host(&scheduler, "first.test", 60.0).await;
    assert!(woken.budget().status().0.stopped_for() > 0.0 && row.status().0.stopped_for() == 0.0);
}

#[tokio::test(start_paused = true)]
async fn retry_after_counts_the_queue_behind_a_pause() {
    let scheduler = Scheduler::new(Arc::default());
    let budget = paused_host(&scheduler, "a.test", 10.0)
        .await
        .budget()
        .clone();
    let patient: Vec<_> = (0..50).map(|_| options(&scheduler, 150)).collect();
    let queue = futures_util::future::join_all(
        patient
            .iter()
            .map(|options| Box::pin(acquire(&budget, options))),
    );
    let last = options(&scheduler, 1);
    let failure = tokio::select! {
        _ = queue => panic!("the queue has left during the pause"),
        refused = acquire(&budget, &last) => refused.err().unwrap(),
    };
    assert_eq!(failure.reason, Reason::Paused);
    assert!(
        (59..=60).contains(&failure.retry_after.unwrap().as_secs()),
        "{:?}",
        failure.retry_after
    );
}

#[tokio::test(start_paused = true)]
async fn retry_after_counts_the_period_of_a_spent_quota_once() {
    let scheduler = Scheduler::new(Arc::default());
    let handle = host(&scheduler, "a.test");
    let budget = handle.budget();
    let spent = Signal {
        quota: Some(Quota {
            remaining: 0,
            reset: Some(20.0),
        }),
        ..Signal::bare(Kind::Served)
    };
    acquire(budget, &options(&scheduler, 0))
        .await
        .unwrap()
        .report(&Outcome::Response(spent), &Scope::default());
    let patient: Vec<_> = (0..10).map(|_| options(&scheduler, 150)).collect();
    let queue = futures_util::future::join_all(
        patient
            .iter()
            .map(|options| Box::pin(acquire(budget, options))),
    );
    let last = options(&scheduler, 1);
    let failure = tokio::select! {
        _ = queue => panic!("the queue has left before the reset"),
        refused = acquire(budget, &last) => refused.err().unwrap(),
    };
    let wait = failure.retry_after.unwrap().as_secs();
    assert!((19..=31).contains(&wait), "{wait}");
}

#[tokio::test(start_paused = true)]
async fn clients_take_turns_in_a_slow_lane_while_one_of_them_keeps_the_host_busy() {
    let scheduler = Scheduler::new(Arc::default());
    let turns = std::cell::RefCell::new([0; 3]);
    let work = async |handle: HostHandle, client: u64, counter: usize| loop {
        let options = AcquireOptions {
            position: scheduler.next_position(client, 0),
            ..options(&scheduler, 1000)
        };
        handle.budgets.acquire(&options).await.unwrap();
        turns.borrow_mut()[counter] += 1;
    };
    let slow = [1, 1, 2, 2].map(|client| {
        work(
            with_two_budgets(&scheduler, "search"),
            client,
            client as usize,
        )
    });
    let workers = slow
        .into_iter()
        .chain([work(host(&scheduler, "a.test"), 1, 0)])
        .map(Box::pin);
    _ = timeout(
        Duration::from_secs(205),
        futures_util::future::join_all(workers),
    )
    .await;
    let [fast, first, second] = turns.into_inner();
    assert!(
        fast > 150 && first >= 8 && second >= 8,
        "{fast} {first} {second}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stored_layout_leads_requests_to_the_pauses_of_its_lanes() {
    let now = crate::state::record::unix_now();
    let records = serde_json::json!({
        "a.test": {"layout": {"at": now, "budgets": {
            "quotas": [{
                "credential": "none", "section": "/api/items$",
                "quota": {"name": "items", "source": "resource", "owner": "shared"},
            }],
            "parts": [{"section": "/search", "share": 0.2, "refusals": 2}],
            "group": {"family": "test", "founders": 3, "is_founder": true},
        }}},
        "a.test quota:items key:shared": {"pause": {"cause": "quota", "at": now, "until": now + 900.0}},
        "a.test part:/search": {"pause": {"cause": "backoff", "at": now, "until": now + 600.0}},
        "group:test": {"pause": {"cause": "retry-after", "at": now, "until": now + 300.0}},
    });
    let scheduler = Scheduler::new(Arc::default());
    for (name, record) in serde_json::from_value::<crate::state::record::Records>(records).unwrap()
    {
        scheduler.sinks.store.note(&name, record);
    }
    let holders = ["/api/items", "/search?q=1", "/"].map(|path| {
        let mut budgets = host(&scheduler, "a.test").budgets;
        budgets.request.asked.path = Some(path.parse().unwrap());
        budgets.next_turn().budget
    });
    assert_eq!(
        holders,
        [
            "a.test quota:items key:shared",
            "a.test part:/search",
            "group:test"
        ]
    );
}
