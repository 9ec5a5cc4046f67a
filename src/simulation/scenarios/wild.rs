//! Refusals in disguise, outages, stray waits, slow sites and long windows, as named scenarios with
//! expected ranges.

use super::limits::{DEFAULTS, job, limited_to, pages_per_second, with_quota};
use crate::politeness::Seconds;
use crate::signal::Kind;
use crate::simulation::crawl::Crawl;
use crate::simulation::score::Score;
use crate::simulation::sites::limiters::SiteLimiter;
use crate::simulation::sites::population::bucket;
use crate::simulation::sites::site::{Refusal, Site};
use crate::simulation::sites::wild::{WILD_KINDS, crawl_wild_site, fixed_window, small_crawl};

/// The most requests that the site saw within `span`, from the moment `since` on.
fn densest(crawl: &Crawl, since: Seconds, span: Seconds) -> usize {
    let times: Vec<Seconds> = crawl
        .visits
        .iter()
        .map(|visit| visit.at)
        .filter(|&at| at >= since)
        .collect();
    (0..times.len())
        .map(|first| times.partition_point(|&at| at < times[first] + span) - first)
        .max()
        .unwrap()
}

#[test]
fn each_kind_of_wild_site_yields_most_of_its_limit_and_seldom_refuses() {
    for kind in WILD_KINDS {
        let scores: Vec<Score> = (0..8)
            .map(|seed| Score::of(&crawl_wild_site(kind, 2.0..30.0, seed)))
            .collect();
        let mean = Score::mean(&scores);
        assert!(
            mean.goodput > 0.8 && mean.refused < 0.035,
            "{kind}: {mean:?}"
        );
    }
}

#[test]
fn closed_connections_teach_a_limit_even_just_under_the_ceiling_or_with_one_worker() {
    for (rate, depth, workers) in [(8.0, 1.0, 16), (8.0, 0.0, 16), (4.0, 2.0, 1), (0.5, 4.0, 4)] {
        let mut crawl = Crawl::idle(
            Site::new(bucket(depth), rate, Refusal::Failure, 0.04),
            DEFAULTS,
            1,
        );
        crawl.add_workers(workers);
        let score = Score::of(crawl.run_until(900.0));
        assert!(
            score.goodput > 0.8 && score.refused < 0.04,
            "{rate} {depth} {workers}: {score:?}"
        );
        let learned = crawl.learned().and_then(|learned| learned.rate).unwrap();
        assert!(
            (0.7..1.1).contains(&(learned / rate)),
            "{rate} {depth} {workers}: {learned}"
        );
    }
}

#[test]
fn failures_that_come_at_any_load_teach_no_limit() {
    for (share, seed) in [0.01, 0.03, 0.1, 0.2]
        .into_iter()
        .flat_map(|share| (0..5).map(move |seed| (share, seed)))
    {
        let site = Site {
            noise: (share, 0.0),
            ..Site::new(SiteLimiter::None, 10.0, Refusal::Failure, 0.05)
        };
        let mut crawl = small_crawl(site, seed);
        let score = Score::of(crawl.run_until(300.0));
        assert!(
            score.goodput > 0.88 && crawl.learned().is_none(),
            "{share} {seed}: {score:?}"
        );
    }
}

#[test]
fn an_outage_is_backed_off_from_and_recovered_from_and_never_saved_as_a_limit() {
    for (start, length) in [
        (0.0, 20.0),
        (2.0, 20.0),
        (6.0, 5.0),
        (6.0, 60.0),
        (100.0, 5.0),
        (100.0, 60.0),
    ] {
        let site = Site {
            outage: Some((start..start + length, Kind::Failed)),
            ..limited_to(1000.0)
        };
        let mut crawl = job(site, DEFAULTS, u64::MAX);
        for second in 1..300 {
            assert_eq!(
                crawl.run_until(second.into()).learned(),
                None,
                "{start} {length} {second}"
            );
        }
        let failed = crawl.visits.iter().filter(|visit| !visit.is_served).count();
        let back = crawl
            .visits
            .iter()
            .find(|visit| visit.at > start + length)
            .unwrap()
            .at;
        let rate = pages_per_second(&crawl, back + 30.0..back + 60.0);
        assert!(
            failed < 45 && back < start + 2.0 * length + 2.0 && rate > 9.0,
            "{start} {length}: {failed} {back} {rate}"
        );
    }
}

#[test]
fn a_long_stray_wait_is_not_taken_for_a_window_for_long() {
    for (number, wait) in [(2, 60.0), (5, 30.0), (20, 10.0), (20, 60.0), (200, 30.0)] {
        let mut crawl = job(
            Site {
                stray: Some((number, wait)),
                ..limited_to(1000.0)
            },
            DEFAULTS,
            u64::MAX,
        );
        let back = crawl.run_until(200.0).visits[number as usize - 1].at + wait;
        assert!(
            pages_per_second(&crawl, back + 35.0..back + 60.0) > 9.0,
            "{number} {wait}"
        );
    }
}

#[test]
fn nor_is_it_after_a_restart_in_that_wait() {
    let mut first = job(
        Site {
            stray: Some((5, 40.0)),
            ..limited_to(1000.0)
        },
        DEFAULTS,
        u64::MAX,
    );
    let mut again = job(limited_to(1000.0), DEFAULTS, u64::MAX);
    again.recall(first.run_until(10.0).learned().unwrap(), 40.0);
    assert!(pages_per_second(again.run_until(60.0), 35.0..60.0) > 9.0);
}

#[test]
fn one_request_in_two_seconds_is_learned_from_a_few_refusals() {
    let mut scores = Vec::new();
    for refusal in [Refusal::RetryAfter, Refusal::Bare429] {
        for burst in [1.0, 2.0, 3.0] {
            let mut crawl = job(
                Site::new(bucket(2.0 * burst), 0.5, refusal, 0.03),
                DEFAULTS,
                u64::MAX,
            );
            scores.push(Score::of(crawl.run_until(180.0)));
        }
    }
    let mean = Score::mean(&scores);
    assert!(mean.goodput > 0.85 && mean.refused < 0.045, "{scores:?}");
}

#[test]
fn a_long_window_is_not_spent_in_a_burst_once_it_is_known() {
    for (quota, length, phase) in [
        (30.0, 30.0, 0.1),
        (30.0, 60.0, 0.0),
        (30.0, 60.0, 0.7),
        (120.0, 30.0, 0.5),
    ] {
        let unpublished = Site::new(
            fixed_window(length, -length * phase),
            quota / length,
            Refusal::RetryAfter,
            0.05,
        );
        for (site, known_after) in [
            (unpublished, 3.0),
            (with_quota(quota, length, f64::ceil), 1.0),
        ] {
            let mut crawl = job(site, DEFAULTS, u64::MAX);
            let score = Score::of(crawl.run_until(20.0 * length));
            let in_a_quarter = densest(&crawl, known_after * length, length / 4.0) as f64 / quota;
            assert!(
                in_a_quarter <= 0.5 && score.goodput > 0.9,
                "{quota} {length} {phase}: {in_a_quarter} {score:?}"
            );
        }
    }
}
