//! Scores many randomly drawn crawls, to judge a change to how budgets are learned.

use http::Uri;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::simulation::lab::{Lab, Tally, scraper, shops};
use crate::simulation::report::seeds;
use crate::simulation::sites::scripted::{Limiters, OPEN, ScriptedReply, shop_number, slow_search};

/// Prints the mean and the worst of each kind of crawl over many seeds, for `benches/controller`.
#[test]
#[ignore = "a report, not a check"]
fn budget_figures() {
    let kinds = [
        "slow part",
        "busy slow part",
        "slow part, 503",
        "one limit, one section",
        "one limit, two sections",
        "one limit, six sections",
        "one limit, main section",
        "platform of 12",
        "platform of 24",
        "platform of 8",
        "platform of 4",
        "platform of 2",
        "2 tenants",
        "3 tenants",
        "5 tenants",
        "5 alike tenants",
        "5 tenants, no burst",
        "12 tenants",
    ];
    for kind in kinds {
        let mut runs = Vec::new();
        for seed in seeds() {
            runs.push(drawn(kind, seed));
        }
        let mean = |value: fn(&(f64, Tally, bool)) -> f64| {
            runs.iter().map(value).sum::<f64>() / runs.len() as f64
        };
        let worst = runs.iter().map(|run| run.0).fold(1.0, f64::min);
        let most_early = runs.iter().map(|run| run.1.early).max().unwrap();
        println!(
            "{kind:24} goodput {:.1}% (worst {:.0}%), refused {:.2}%, early {:.0} (most {most_early}), other budgets at the end {:.0}%",
            mean(|run| run.0) * 100.0,
            worst * 100.0,
            mean(|run| run.1.refused()) * 100.0,
            mean(|run| run.1.early.into()),
            mean(|run| run.2.into()) * 100.0,
        );
    }
}

/// Three minutes of one kind of crawl: its goodput, and whether the first host ends with other
/// budgets.
fn drawn(kind: &'static str, seed: u64) -> (f64, Tally, bool) {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut lab = Lab::seeded(OPEN, None, seed);
    let mut draw = |low: f64, high: f64| random.random_range(low.ln()..high.ln()).exp();
    let count = kind
        .split(' ')
        .find_map(|word| word.parse().ok())
        .unwrap_or(0);
    let host = "shop0.mall.test";
    let (outcome, goodput);
    if kind.contains("slow part") {
        let limits = [draw(0.5, 2.5), draw(8.0, 30.0)];
        let busy = kind.contains("busy");
        let scrapers = [
            scraper(format!("{host}/search?q=#"), if busy { 12 } else { 4 }),
            scraper(format!("{host}/item/#"), if busy { 4 } else { 12 }),
        ];
        let site = move |site: &mut Limiters, url: &Uri| match slow_search(limits[0], limits[1])(
            site, url,
        ) {
            refusal if refusal.status == 429 && kind.contains("503") => ScriptedReply {
                status: 503,
                fields: Vec::new(),
                silence: 0.0,
                ..refusal
            },
            reply => reply,
        };
        outcome = lab.crawl(180.0, &scrapers, site);
        goodput = outcome.goodput(&limits);
    } else if kind.contains("main section") {
        let rate = draw(3.0, 30.0);
        let scrapers = [
            scraper(format!("{host}/item/#"), 12),
            scraper(format!("{host}/list/#"), 2),
        ];
        outcome = lab.crawl(180.0, &scrapers, move |site, _| {
            site.bucket("all", rate, 10.0, 1)
        });
        goodput = outcome.rates.iter().sum::<f64>() / rate;
    } else if kind.contains("one limit") {
        let rate = draw(3.0, 30.0);
        let sections = if kind.contains("six") {
            6
        } else {
            1 + usize::from(kind.contains("two"))
        };
        let scrapers: Vec<_> = ["a", "b", "c", "d", "e", "f"][..sections]
            .iter()
            .map(|name| scraper(format!("{host}/{name}/#"), 12 / sections))
            .collect();
        outcome = lab.crawl(180.0, &scrapers, move |site, _| {
            site.bucket("all", rate, 10.0, 1)
        });
        goodput = outcome.goodput(&vec![rate / sections as f64; sections]);
    } else if kind.contains("platform") {
        let rate = draw(8.0, 35.0);
        outcome = lab.crawl(180.0, &shops(count, 3), move |site, _| {
            site.bucket("all", rate, 15.0, 1)
        });
        goodput = outcome.goodput(&vec![rate / count as f64; count]);
    } else {
        let mut rates: Vec<f64> = (0..count).map(|_| draw(2.0, 10.0)).collect();
        if kind.contains("alike") {
            rates = vec![rates[0]; count];
        }
        let limits = rates.clone();
        outcome = lab.crawl(180.0, &shops(count, 4), move |site, url| {
            site.bucket(
                url.host().unwrap(),
                limits[shop_number(url)],
                if kind.contains("no burst") { 2.0 } else { 8.0 },
                1,
            )
        });
        goodput = outcome.goodput(&rates);
    }
    (goodput, outcome, !lab.budgets(host).is_empty())
}
