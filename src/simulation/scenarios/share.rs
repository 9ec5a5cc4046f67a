//! Sites with no limiter, as their visitors feel a crawl.

use super::limits::DEFAULTS;
use crate::politeness::{Claim, Constraint, Limits};
use crate::settings::tests::load;
use crate::simulation::crawl::Crawl;
use crate::simulation::sites::server::Plan;
use crate::simulation::visitors::{Case, Felt, LARGE, SMALL, felt, lost_to};

/// One draw can be unlucky, so each of these is the middle one of several.
fn median(of: impl Fn(u64) -> f64) -> f64 {
    let mut values: Vec<f64> = (0..5).map(of).collect();
    values.sort_by(f64::total_cmp);
    values[2]
}

fn assert_fair(name: &str, run: impl Fn(u64) -> Felt) {
    let runs: Vec<Felt> = (0..5).map(run).collect();
    let middle = |of: fn(&Felt) -> f64| median(|seed| of(&runs[seed as usize]));
    let is_fair = (0.22..0.5).contains(&middle(|run| run.taken));
    let is_gentle = middle(|run| run.slowdown) < 1.35 && middle(|run| run.first_minute) < 4.0;
    assert!(is_fair && is_gentle, "{name}: {runs:.2?}");
}

fn blog() -> Case {
    Case::of(Plan::new(3, 0.4, 0.2))
}

fn is_on_a_server(crawl: &Crawl, host: &str) -> bool {
    let (_, linked) = crawl.status_of(0, host);
    linked.iter().any(|one| one.name.starts_with("server:"))
}

#[test]
fn a_small_site_is_crawled_at_about_a_third_of_what_it_can_spare() {
    for kind in SMALL {
        assert_fair(kind, |seed| felt(kind, None, seed));
    }
}

#[test]
fn a_fleet_takes_one_share() {
    for kind in ["blog", "forge", "one-server"] {
        assert_fair(kind, |seed| felt(kind, Some(3), seed));
    }
}

#[test]
fn a_site_that_does_not_feel_the_crawl_is_not_slowed() {
    for kind in LARGE {
        // Its stalls take an eighth of the time, whatever the proxy does.
        let least = if kind == "hiccups" { 0.75 } else { 0.85 };
        let paces = [0, 1, 2].map(|seed| felt(kind, None, seed).pace);
        let slowed = paces.iter().filter(|&&pace| pace < least);
        assert!(slowed.count() < 2, "{kind}: {paces:?}");
    }
}

#[test]
fn max_share_sets_the_share() {
    for (max_share, range) in [(0.1, 0.06..0.14), (0.6, 0.45..0.75), (1.0, 0.9..1.1)] {
        let limits = Limits {
            claim: Claim::of(max_share),
            ..DEFAULTS
        };
        let case = Case {
            workers: 8,
            ..blog()
        };
        let taken = median(|seed| case.felt(&mut case.crawl(limits, None, seed)).taken);
        assert!(range.contains(&taken), "{max_share}: {taken}");
    }
}

#[test]
fn the_crawl_yields_in_a_rush_and_comes_back_after_it() {
    let mut case = blog();
    case.plan.rush = Some((200.0..400.0, 0.8));
    let work = |span: std::ops::Range<f64>| {
        median(|seed| case.crawl(DEFAULTS, None, seed).run_until(span.end).servers[0].work(&span))
    };
    let [before, during, after] = [100.0..200.0, 300.0..400.0, 450.0..550.0].map(work);
    assert!(during < 0.45 * before, "{before} {during}");
    assert!(after > 0.85 * before, "{before} {after}");
}

#[test]
fn cheap_pages_do_not_wait_for_dear_ones() {
    let mut case = Case::drawn("forge", 1);
    case.workers = 8;
    let mut crawl = case.crawl(DEFAULTS, None, 1);
    crawl.run_until(60.0).stop_workers(0);
    crawl.dear_share = 0.0;
    for _ in 0..8 {
        crawl.add_worker(0, 1, "site.test/blame/#");
    }
    crawl.add_worker(0, 2, "site.test/page/#");
    crawl.run_until(180.0);
    let of = |scraper| {
        let visits = crawl.visits.iter().filter(|visit| visit.at > 70.0);
        visits.filter(move |visit| visit.scraper == scraper)
    };
    let cheap: Vec<f64> = of(2).map(|visit| visit.at).collect();
    let longest_gap = cheap.windows(2).map(|pair| pair[1] - pair[0]);
    assert!(longest_gap.fold(0.0, f64::max) < 1.5);
    let dear: Vec<_> = of(1).collect();
    let is_alone = dear
        .windows(2)
        .all(|pair| pair[0].at + pair[0].takes < pair[1].at);
    assert!(is_alone && dear.len() > 5 && crawl.servers[0].taken(70.0..180.0) < 0.5);
}

#[test]
fn a_later_run_keeps_to_the_share_from_its_first_page() {
    let case = Case::of(Plan::new(1, 0.3, 0.2));
    let learned = case.crawl(DEFAULTS, None, 0).run_until(120.0).learned();
    let mut again = case.crawl(DEFAULTS, None, 1);
    again.recall(learned.unwrap(), 3600.0);
    again.run_until(60.0);
    assert!((0.2..0.45).contains(&again.servers[0].taken(0.0..60.0)));
    assert!(again.visits.iter().all(|visit| visit.at_once <= 2));
    let is_held =
        |&second: &u32| again.run_until(second.into()).status().constraint == Constraint::Share;
    assert!((61..71).filter(is_held).count() >= 8);
}

#[test]
fn a_site_is_retested_rarely_and_one_that_has_grown_is_let_go() {
    let mut crawl = blog().crawl(DEFAULTS, None, 0);
    crawl.run_until(4000.0);
    let pressed = crawl
        .visits
        .iter()
        .filter(|visit| visit.at > 60.0 && visit.at_once > 3);
    let share = pressed.count() as f64 / crawl.visits.len() as f64;
    assert!(share > 0.0 && share < 0.02, "{share}");
    assert!(crawl.servers[0].taken(60.0..4000.0) < 0.42);

    let learned = crawl.learned().unwrap();
    let mut grown = Case::of(Plan::new(100, 0.4, 0.01)).crawl(DEFAULTS, None, 0);
    grown.recall(learned, 7.0 * 3600.0);
    assert_eq!(grown.run_until(60.0).status().constraint, Constraint::Share);
    assert_eq!(grown.run_until(200.0).learned(), None);
}

#[test]
fn a_scraper_that_cannot_fill_a_site_keeps_what_was_found() {
    for (site_workers, workers) in [(1, 1), (6, 2)] {
        let case = Case::of(Plan::new(site_workers, 0.6, 0.2));
        let learned = case.crawl(DEFAULTS, None, 0).run_until(120.0).learned();
        let mut again = Case { workers, ..case }.crawl(DEFAULTS, None, 1);
        again.recall(learned.unwrap(), 7.0 * 3600.0);
        assert!(again.run_until(600.0).learned().is_some(), "{workers}");
    }
}

#[test]
fn the_share_costs_no_page_that_the_site_could_serve_in_time() {
    // At the share, the last of these would wait twice `max_wait`.
    for (fleet_size, hosts) in [(None, 1), (Some(3), 1), (None, 10)] {
        let case = Case {
            workers: 600 / hosts,
            hosts,
            ..blog()
        };
        let mut crawl = case.crawl(DEFAULTS, fleet_size, 0);
        assert_eq!(crawl.run_until(400.0).lost, 0, "{fleet_size:?} {hosts}");
    }
}

#[test]
fn nor_does_it_cost_a_dear_one() {
    let mut case = Case::drawn("forge", 1);
    case.plan.workers = 3;
    case.plan.dear_cost = 3.0;
    let mut crawl = case.crawl(DEFAULTS, None, 1);
    assert!(crawl.run_until(90.0).learned().is_some());
    for _ in 0..64 {
        crawl.add_worker(0, 1, "site.test/blame/#");
    }
    assert_eq!(crawl.run_until(600.0).lost, 0);
}

#[test]
fn a_scrapers_own_timeout_is_found_before_it_costs_many_pages() {
    // Under the share alone, each of these would lose dozens.
    for (kind, timeout) in [("one-worker", 15.0), ("blog", 15.0), ("forge", 45.0)] {
        let lost = median(|seed| lost_to(timeout, kind, DEFAULTS, seed) as f64);
        assert!(lost <= 3.0, "{kind}: {lost}");
    }
}

#[test]
fn a_batch_that_meets_a_remembered_share_is_served_in_time() {
    for fleet_size in [None, Some(3)] {
        let case = Case {
            workers: 24,
            ..Case::of(Plan::new(1, 0.3, 0.2))
        };
        let learned = case.crawl(DEFAULTS, None, 0).run_until(120.0).learned();
        let mut again = case.crawl(DEFAULTS, fleet_size, 1);
        again.recall(learned.unwrap(), 3600.0);
        again.timeout = Some(20.0);
        let lost = again.run_until(300.0).lost;
        // Each instance finds the timeout, and later tests it once.
        assert!(lost <= 2 * fleet_size.unwrap_or(1) as u64 + 1, "{lost}");
    }
}

#[test]
fn one_cancelled_request_does_not_end_the_share() {
    let case = Case {
        workers: 6,
        ..blog()
    };
    let mut crawl = case.crawl(DEFAULTS, None, 0);
    crawl.run_until(60.0).timeout = Some(2.5);
    // Only the next request or two have that timeout.
    crawl.run_until(61.0).timeout = None;
    let server = &crawl.run_until(300.0).servers[0];
    assert!(server.taken(80.0..110.0) > 0.6 && server.taken(180.0..300.0) < 0.45);
}

#[test]
fn pages_that_have_become_slower_for_good_are_not_charged_extra_for_ever() {
    let mut case = blog();
    case.plan.delay = |now, _| if now > 200.0 { 0.4 } else { 0.0 };
    let mut crawl = case.crawl(DEFAULTS, None, 0);
    let server = &crawl.run_until(5000.0).servers[0];
    assert!(server.taken(4500.0..5000.0) > 2.0 * server.taken(500.0..1000.0));
}

#[test]
fn a_large_site_that_becomes_slower_is_eased_off_from_only_briefly() {
    let mut case = Case::of(Plan::new(200, 0.1, 0.01));
    case.plan.delay = |now, _| if now > 15.0 { 0.4 } else { 0.0 };
    let pages = median(|seed| {
        case.crawl(DEFAULTS, None, seed)
            .run_until(60.0)
            .visits
            .len() as f64
    });
    assert!(pages > 420.0, "{pages}");
}

#[test]
fn a_paths_own_share_starves_no_other_page() {
    for max_share in [0.02, 1.0] {
        let settings = format!("[[hosts]]\nmatch = '*'\npath = '/own'\nmax_share = {max_share}");
        let mut crawl = Case {
            workers: 8,
            ..blog()
        }
        .crawl(DEFAULTS, None, 0);
        crawl.rules = Some(load(&settings, &[], &[]).unwrap().rules);
        crawl.run_until(60.0);
        for _ in 0..8 {
            crawl.add_worker(0, 1, "site.test/own/#");
        }
        let visits = crawl.run_until(120.0).visits.iter();
        let others = visits
            .filter(|visit| visit.at > 60.0 && visit.scraper == 0)
            .count();
        assert!(others > 20, "{max_share}: {others}");
    }
}

#[test]
fn domains_on_one_server_are_joined_and_so_is_one_that_comes_later() {
    let case = Case {
        hosts: 6,
        ..Case::of(Plan::new(6, 0.6, 0.25))
    };
    let are_joined = |&seed: &u64| {
        let mut crawl = case.crawl(DEFAULTS, None, seed);
        let were_joined = is_on_a_server(crawl.run_until(60.0), "site.test");
        for _ in 0..16 {
            crawl.add_worker(0, 0, "site-late.test/page/#");
        }
        were_joined && is_on_a_server(crawl.run_until(120.0), "site-late.test")
    };
    let joined = (0..10).filter(are_joined).count();
    assert!(joined >= 7, "{joined}");
}

#[test]
fn sites_behind_one_address_stay_apart() {
    for kind in ["blog", "big-slow", "big-fast"] {
        let are_joined = |&seed: &u64| {
            let mut crawl = Case::drawn("one-worker", seed).crawl(DEFAULTS, None, seed);
            Case::drawn(kind, seed + 100).add_to(&mut crawl, "other", seed);
            is_on_a_server(crawl.run_until(60.0), "other.test")
        };
        assert!((0..10).filter(are_joined).count() <= 1, "{kind}");
    }
}
