//! The controller's behaviour, as named scenarios with expected ranges.

use std::ops::Range;

use crate::politeness::{
    Claim, Constraint, FORGOTTEN_AFTER, Limits, PauseCause, RobotsRole, Seconds,
};
use crate::simulation::crawl::Crawl;
use crate::simulation::score::Score;
use crate::simulation::sites::limiters::SiteLimiter;
use crate::simulation::sites::population::{KINDS, bucket, workers};
use crate::simulation::sites::site::{Refusal, Site};

pub const DEFAULTS: Limits = Limits {
    start_rate: 1.0,
    max_rate: 10.0,
    start_concurrency: 2,
    max_concurrency: 8,
    claim: Claim::of(0.33),
    adaptive: true,
    max_pause: 86_400.0,
    min_pause: 0.0,
    cooldown: Some(60.0),
    role: RobotsRole::Page(0.0),
};

pub fn limited_to(rate: f64) -> Site {
    Site::new(
        bucket((3.0 / rate).max(0.7)),
        rate,
        Refusal::RetryAfter,
        0.04,
    )
}

pub fn with_quota(quota: f64, length: Seconds, rounding: fn(f64) -> f64) -> Site {
    let window = SiteLimiter::FixedWindow {
        length,
        is_aligned: true,
        ends: -0.37,
        used: 0.0,
    };
    Site {
        quota_rounding: Some(rounding),
        ..Site::new(window, quota / length, Refusal::Bare429, 0.06)
    }
}

fn crawl(site: Site, seconds: Seconds) -> Crawl {
    let mut crawl = Crawl::new(site, 1);
    crawl.run_until(seconds);
    crawl
}

pub fn job(site: Site, limits: Limits, pages: u64) -> Crawl {
    let mut crawl = Crawl::idle(site, limits, 1);
    crawl.backlog = pages;
    crawl.add_workers(16);
    crawl
}

pub fn pages_per_second(crawl: &Crawl, span: Range<Seconds>) -> f64 {
    crawl
        .visits
        .iter()
        .filter(|visit| visit.is_served && span.contains(&visit.at))
        .count() as f64
        / (span.end - span.start)
}

/// Of three seeds, for a scenario in which one seed can be far off.
fn median(of_seed: impl FnMut(u64) -> f64) -> f64 {
    let mut values = [1, 2, 3].map(of_seed);
    values.sort_by(f64::total_cmp);
    values[1]
}

#[track_caller]
fn assert_scores(crawl: &Crawl, goodput: f64, refused: f64) {
    let score = Score::of(crawl);
    assert!(
        score.goodput >= goodput && score.refused <= refused,
        "{score:?}"
    );
}

#[test]
fn drawn_sites_yield_nine_tenths_of_their_limits_and_seldom_refuse() {
    let of_kind = |kind| (0..12).map(move |seed| Score::of_drawn_site(kind, 2.0..30.0, seed));
    let mean = Score::mean(&KINDS.into_iter().flat_map(of_kind).collect::<Vec<_>>());
    assert!(mean.goodput >= 0.9 && mean.refused <= 0.015, "{mean:?}");
}

#[test]
fn a_limit_is_found_within_seconds() {
    assert!(pages_per_second(&crawl(limited_to(25.0), 20.0), 8.0..20.0) > 0.85 * 25.0);
}

#[test]
fn one_request_a_minute_and_thousands_a_second_are_both_learned() {
    assert_scores(&crawl(limited_to(1.0 / 60.0), 8.0 * 3600.0), 0.9, 0.05);
    let fast = crawl(
        Site {
            service: 0.005,
            ..limited_to(3000.0)
        },
        60.0,
    );
    assert!(
        pages_per_second(&fast, 30.0..60.0) > 0.85 * 3000.0 && Score::of(&fast).refused < 0.002
    );
}

#[test]
fn a_limit_that_falls_and_rises_is_followed() {
    let site = Site {
        rates: vec![(0.0, 15.0), (100.0, 5.0), (200.0, 30.0)],
        ..limited_to(15.0)
    };
    let crawl = crawl(site, 300.0);
    assert!(
        pages_per_second(&crawl, 110.0..200.0) > 4.5
            && pages_per_second(&crawl, 240.0..300.0) > 27.0
    );
    assert_scores(&crawl, 0.8, 0.01);
}

#[test]
fn a_limit_that_appears_after_a_long_calm_is_found() {
    let mut crawl = job(
        Site {
            rates: vec![(0.0, 50.0), (600.0, 6.0)],
            ..limited_to(10.0)
        },
        DEFAULTS,
        u64::MAX,
    );
    assert!(pages_per_second(crawl.run_until(900.0), 620.0..900.0) > 0.88 * 6.0);
}

#[test]
fn a_concurrency_cap_limits_the_window_and_leaves_the_rate() {
    let crawl = crawl(
        Site::new(workers(5, false), 12.5, Refusal::Bare503, 0.4),
        180.0,
    );
    let learned = crawl.learned().unwrap();
    assert_eq!((learned.concurrency, learned.rate), (Some(5), None));
    assert_scores(&crawl, 0.93, 0.01);
}

#[test]
fn a_site_that_only_gets_slower_is_backed_off_from() {
    let crawl = crawl(
        Site::new(workers(3, true), 15.0, Refusal::Bare503, 0.2),
        180.0,
    );
    assert!(Score::of(&crawl).slowdown < 2.0 && crawl.status().constraint == Constraint::Share);
    assert_scores(&crawl, 0.93, 0.0);
}

#[test]
fn neither_random_errors_nor_slow_pages_are_taken_for_overload() {
    let open = Site {
        service: 0.5,
        ..limited_to(1000.0)
    };
    for (noise, slow_share, scatter) in [
        ((0.3, 0.0), 0.0, 0.0),
        ((0.05, 0.33), 0.0, 0.0),
        ((0.1, 1.0), 0.0, 0.0),
        ((0.0, 0.0), 0.1, 0.0),
        ((0.0, 0.0), 0.9, 0.0),
        ((0.0, 0.0), 0.0, 0.8),
    ] {
        let rate = median(|seed| {
            let mut crawl = Crawl::idle(
                Site {
                    noise,
                    slow_share,
                    scatter,
                    ..open.clone()
                },
                DEFAULTS,
                seed,
            );
            crawl.add_workers(16);
            pages_per_second(crawl.run_until(300.0), 10.0..300.0) / (1.0 - noise.0)
        });
        assert!(rate > 8.5, "{noise:?} {slow_share} {scatter}: {rate}");
    }
}

#[test]
fn one_early_refusal_does_not_hold_an_open_site_back_for_long() {
    for number in [1, 2, 3, 11] {
        let mut crawl = job(
            Site {
                stray: Some((number, 2.0)),
                ..limited_to(1000.0)
            },
            DEFAULTS,
            u64::MAX,
        );
        assert!(
            pages_per_second(crawl.run_until(90.0), 60.0..90.0) > 9.0,
            "{number}"
        );
    }
}

#[test]
fn a_quota_is_not_overrun_while_slow_responses_are_on_their_way() {
    for (quota, length, service, goodput) in [
        (5.0, 1.0, 0.02, 0.9),
        (5.0, 1.0, 1.0, 0.6),
        (2.0, 10.0, 3.0, 0.75),
    ] {
        let score = Score::mean(&[1, 2, 3, 4, 5, 6, 7, 8].map(|seed| {
            let mut crawl = Crawl::idle(
                Site {
                    service,
                    ..with_quota(quota, length, f64::ceil)
                },
                DEFAULTS,
                seed,
            );
            crawl.add_workers(16);
            Score::of(crawl.run_until(300.0))
        }));
        assert!(
            score.goodput >= goodput && score.refused <= 0.003,
            "{quota} {length} {service}: {score:?}"
        );
    }
}

#[test]
fn probing_is_rare_where_it_is_punished() {
    let crawl = crawl(
        Site {
            penalty: 20.0,
            ..limited_to(10.0)
        },
        3600.0,
    );
    assert!(
        crawl
            .visits
            .iter()
            .filter(|visit| visit.is_provoked)
            .count()
            <= 10
    );
    assert_scores(&crawl, 0.87, 0.001);
}

#[test]
fn a_published_quota_is_spent_without_a_refusal_whichever_way_its_reset_is_rounded() {
    for rounding in [f64::ceil, f64::floor] {
        for (quota, length) in [(60.0, 5.0), (300.0, 60.0), (20.0, 30.0)] {
            assert_scores(
                &crawl(with_quota(quota, length, rounding), 600.0),
                0.97,
                0.0,
            );
        }
    }
}

#[test]
fn a_small_job_does_not_crawl_under_a_long_quota_and_a_big_one_does_not_stall() {
    let mut small = job(with_quota(5000.0, 3600.0, f64::ceil), DEFAULTS, 50);
    assert_eq!(small.run_until(9.0).visits.len(), 50);
    let mut big = job(with_quota(5000.0, 3600.0, f64::ceil), DEFAULTS, u64::MAX);
    assert!(
        big.run_until(7000.0)
            .visits
            .windows(2)
            .all(|pair| pair[1].at - pair[0].at < 3.0)
    );
    assert_scores(&big, 0.99, 0.0);
}

#[test]
fn a_quota_with_long_gaps_is_spent_at_the_ordinary_pace_and_then_waited_for() {
    for rounding in [f64::ceil, f64::floor] {
        for (quota, length) in [(500, 86_400.0), (60, 3600.0), (100, 900.0), (10, 120.0)] {
            let site = with_quota(quota as f64, length, rounding);
            let mut crawl = job(site, DEFAULTS, u64::MAX);
            let at_max_rate = quota as f64 / DEFAULTS.max_rate;
            let ordinary = 5.0 + 1.1 * at_max_rate;
            assert_eq!(crawl.run_until(ordinary).visits.len(), quota, "{length}");
            assert_eq!(crawl.run_until(0.9 * length).visits.len(), quota);
            assert_eq!(crawl.run_until(2.9 * length).visits.len(), 3 * quota);
            assert!(crawl.visits.iter().all(|visit| visit.is_served), "{length}");
        }
    }
}

#[test]
fn an_idle_spell_earns_no_burst_and_a_long_one_fades_what_was_learned() {
    let rate_after = |site, idle: Seconds| {
        let mut crawl = job(
            site,
            Limits {
                max_rate: 100.0,
                ..DEFAULTS
            },
            2000,
        );
        crawl.run_until(200.0 + idle).backlog = 100;
        crawl.add_workers(16);
        pages_per_second(crawl.run_until(201.0 + idle), 200.0 + idle..201.0 + idle)
    };
    assert!((17.0..=22.0).contains(&rate_after(limited_to(20.0), 60.0)));
    assert!((16.0..=21.0).contains(&rate_after(limited_to(20.0), 600.0)));
    assert!((3.0..=8.0).contains(&rate_after(limited_to(20.0), 6.0 * 3600.0)));
    assert!(rate_after(limited_to(20.0), FORGOTTEN_AFTER) <= 2.0);
    assert!(
        rate_after(limited_to(500.0), 600.0) <= 2.0,
        "a host that never refused starts slowly again"
    );
}

#[test]
fn a_remembered_limit_spares_the_search() {
    let learned = crawl(limited_to(12.0), 120.0).learned().unwrap();
    let mut again = Crawl::new(limited_to(12.0), 2);
    again.recall(learned, 60.0);
    assert_scores(again.run_until(10.0), 0.9, 0.0);
    assert_scores(again.run_until(300.0), 0.93, 0.005);
}

#[test]
fn workers_that_rest_between_pages_are_not_slowed() {
    let mut crawl = Crawl::idle(
        limited_to(20.0),
        Limits {
            max_rate: 200.0,
            ..DEFAULTS
        },
        1,
    );
    crawl.think_time = 1.0;
    crawl.add_workers(5);
    assert!(pages_per_second(crawl.run_until(120.0), 10.0..120.0) > 0.9 * 5.0 / 0.54);
    assert!(Score::of(&crawl).refused < 0.005);
}

#[test]
fn the_constraint_that_binds_is_named() {
    let slow_pages = Site {
        service: 2.0,
        ..limited_to(100.0)
    };
    for (site, limits, pages, expected) in [
        (limited_to(100.0), DEFAULTS, u64::MAX, Constraint::MaxRate),
        (slow_pages, DEFAULTS, u64::MAX, Constraint::MaxConcurrency),
        (
            limited_to(100.0),
            Limits {
                adaptive: false,
                ..DEFAULTS
            },
            u64::MAX,
            Constraint::Fixed,
        ),
        (limited_to(3.0), DEFAULTS, u64::MAX, Constraint::LearnedRate),
        (
            with_quota(200.0, 100.0, f64::ceil),
            DEFAULTS,
            u64::MAX,
            Constraint::Quota,
        ),
        (
            Site {
                penalty: 500.0,
                ..limited_to(3.0)
            },
            DEFAULTS,
            u64::MAX,
            Constraint::Paused(PauseCause::RetryAfter),
        ),
        (limited_to(100.0), DEFAULTS, 20, Constraint::None),
    ] {
        let mut crawl = job(site, limits, pages);
        let seen = (40..60)
            .filter(|&second| crawl.run_until(second.into()).status().constraint == expected);
        assert!(seen.count() >= 15, "{expected:?}");
    }
}

#[test]
fn the_expected_wait_allows_for_slow_start() {
    let mut crawl = Crawl::idle(limited_to(100.0), DEFAULTS, 1);
    crawl.add_workers(99);
    let expected = crawl.run_until(0.01).forecast().wait.as_secs_f64();
    let actual = crawl.run_until(60.0).visits[99].at;
    assert!(
        (0.8..1.1).contains(&(expected / actual)),
        "{expected} {actual}"
    );
}
