//! Sites with several limits, and limits over several sites.

use http::Uri;

use crate::simulation::lab::{Lab, Scraper, Tally, scraper, shops};
use crate::simulation::sites::scripted::{Limiters, OPEN, ScriptedReply, shop_number, slow_search};

const HOST: &str = "shop0.mall.test";

fn at(path: &str, workers: usize) -> Scraper {
    scraper(format!("{HOST}{path}"), workers)
}

fn search_and_items() -> [Scraper; 2] {
    [at("/search?q=#", 4), at("/item/#", 12)]
}

fn unlimited(site: &mut Limiters, _: &Uri) -> ScriptedReply {
    site.bucket("all", 1e6, 1e6, 1)
}

fn key(url: &Uri) -> &str {
    url.query().unwrap().rsplit('=').next().unwrap()
}

fn most_in_a_second(outcome: &Tally) -> usize {
    let times: Vec<f64> = outcome.requests.iter().map(|(time, _)| *time).collect();
    (0..times.len())
        .map(|first| times[first..].partition_point(|time| *time < times[first] + 1.0))
        .max()
        .unwrap()
}

#[track_caller]
fn assert_served(outcome: &Tally, limits: &[f64], least: f64) {
    let is_served = outcome
        .rates
        .iter()
        .zip(limits)
        .all(|(rate, limit)| *rate >= least * limit);
    assert!(
        is_served && outcome.refused() < 0.03,
        "{:?} of {limits:?}, {} refused",
        outcome.rates,
        outcome.refused()
    );
}

#[test]
fn a_slow_path_keeps_its_pace_and_holds_up_no_other() {
    let rules = "[defaults]\nstart_rate = 10\n[[hosts]]\nmatch = '*'\npath = '/search'\nmax_rate = '10/min'";
    let outcome =
        Lab::new(rules).crawl(60.0, &[at("/search?q=#", 30), at("/item/#", 4)], unlimited);
    assert!(
        (9.0..=11.0).contains(&(outcome.rates[0] * 60.0).round()),
        "{:?}",
        outcome.rates
    );
    assert!(
        outcome.rates[1] > 9.0 && most_in_a_second(&outcome) <= 11,
        "{:?}",
        outcome.rates
    );
}

#[test]
fn a_request_that_two_path_rules_match_keeps_to_both() {
    let rule = |path, rate| format!("[[hosts]]\nmatch = '*'\npath = '{path}'\nmax_rate = {rate}\n");
    let mut lab = Lab::new(&[OPEN.into(), rule("/api/", 4), rule("/*.pdf$", 1)].concat());
    let rates = lab
        .crawl(
            60.0,
            &[at("/api/#.pdf", 3), at("/api/#", 3), at("/#.pdf", 3)],
            unlimited,
        )
        .rates;
    assert!(
        rates[0] + rates[1] <= 4.05 && rates[0] + rates[2] <= 1.05,
        "{rates:?}"
    );
    assert!(
        rates[0] > 0.1 && rates[1] > 2.5 && rates[2] > 0.1,
        "{rates:?}"
    );
}

#[test]
fn a_wait_on_a_path_that_a_rule_names_silences_only_that_path() {
    let mut lab = Lab::new(&format!(
        "{OPEN}[[hosts]]\nmatch = '*'\npath = '/search'\nmax_rate = 5"
    ));
    let site = |site: &mut Limiters, url: &Uri| match url.path() {
        "/search" => site.bucket("search", 0.0, 2.0, 600),
        _ => site.bucket("rest", 10.0, 10.0, 1),
    };
    let outcome = lab.crawl(120.0, &search_and_items(), site);
    assert!(
        outcome.rates[1] > 8.0 && outcome.early == 0,
        "{:?}",
        outcome.rates
    );
}

#[test]
fn each_named_quota_is_spent_in_full_and_never_overdrawn() {
    let site = |site: &mut Limiters, url: &Uri| {
        let (name, size) = if url.path() == "/search" {
            ("search", 20)
        } else {
            ("core", 400)
        };
        site.quota(name, size, 40.0)
            .with("x-ratelimit-resource", name)
    };
    let mut lab = Lab::new(OPEN);
    let outcome = lab.crawl(160.0, &search_and_items(), site);
    assert_served(&outcome, &[0.5, 10.0], 0.85);
    assert_eq!((outcome.refusals, outcome.early), (0, 0));
    assert_eq!(
        lab.budgets(HOST),
        ["core", "search"].map(|name| format!("{HOST} quota:{name} key:none"))
    );
}

#[test]
fn each_key_has_its_own_quota() {
    let site = |site: &mut Limiters, url: &Uri| {
        site.quota(key(url), if key(url) == "free" { 20 } else { 400 }, 40.0)
    };
    let outcome = Lab::new(OPEN).crawl(
        160.0,
        &[at("/#?api_key=free", 8), at("/#?api_key=paid", 8)],
        site,
    );
    assert_served(&outcome, &[0.5, 10.0], 0.85);
    assert_eq!((outcome.refusals, outcome.early), (0, 0));
}

#[test]
fn more_keys_buy_no_speed_above_the_hosts_ceiling() {
    let keys: Vec<_> = (0..8)
        .map(|number| at(&format!("/#?api_key={number}"), 4))
        .collect();
    let outcome = Lab::new("").crawl(60.0, &keys, |site, url| site.quota(key(url), 1000, 60.0));
    assert!(
        most_in_a_second(&outcome) <= 11 && outcome.rates.iter().all(|rate| *rate > 1.0),
        "{:?}",
        outcome.rates
    );
}

#[test]
fn keys_that_the_site_counts_together_share_one_quota() {
    let few: Vec<_> = (0..4)
        .map(|number| at(&format!("/#?api_key={number}"), 3))
        .collect();
    for scrapers in [&few[..], &[at("/#?api_key=#", 12)]] {
        let outcome = Lab::new(OPEN).crawl(160.0, scrapers, |site, _| site.quota("all", 200, 40.0));
        assert!(
            outcome.rates.iter().sum::<f64>() > 4.2,
            "{:?}",
            outcome.rates
        );
        assert!(
            outcome.refused() < 0.01 && outcome.early == 0,
            "{} {}",
            outcome.refusals,
            outcome.early
        );
    }
}

#[test]
fn new_keys_do_not_get_round_a_partition_that_is_spent() {
    let site = |site: &mut Limiters, _: &Uri| {
        site.bucket("all", 0.0, 0.0, 600)
            .with("ratelimit", "\"default\";r=0;t=600;pk=:YWJj:")
    };
    let spent_until_reset = move |limiters: &mut Limiters, url: &Uri| {
        let refusal = site(limiters, url);
        ScriptedReply {
            fields: refusal.fields[1..].into(),
            ..refusal
        }
    };
    let outcome = Lab::new("").crawl(400.0, &[at("/#?api_key=#", 8)], spent_until_reset);
    assert_eq!(outcome.requests.len(), 2);
}

#[test]
fn a_wait_silences_the_host_when_there_is_no_room_to_remember_its_path() {
    let site = |site: &mut Limiters, url: &Uri| {
        let name =
            if url.path().starts_with("/find") || url.path().ends_with(['1', '3', '5', '7', '9']) {
                "a"
            } else {
                "b"
            };
        match url.path().starts_with("/find") {
            true => site
                .bucket("find", 0.0, 0.0, 60)
                .with("x-ratelimit-remaining", 0),
            false => site.quota(name, 1_000_000, 60.0),
        }
        .with("x-ratelimit-resource", name)
    };
    let mut lab = Lab::new(OPEN);
    lab.crawl(21.0, &[at("/x/#", 1)], site);
    assert_eq!(lab.crawl(30.0, &[at("/find/#", 4)], site).early, 0);
}

#[test]
fn policies_that_are_listed_together_silence_the_host() {
    let site = |site: &mut Limiters, url: &Uri| {
        let reply = site.bucket("all", 0.0, 20.0, 60);
        let tightest = match url.path().starts_with("/a") || reply.status == 429 {
            true => format!(
                "\"burst\";r={};t=1",
                if reply.status == 429 { 0 } else { 50 }
            ),
            false => "\"daily\";r=900000;t=3600".into(),
        };
        reply
            .with(
                "ratelimit-policy",
                "\"burst\";q=100;w=1, \"daily\";q=9000000;w=86400",
            )
            .with("ratelimit", tightest)
    };
    assert_eq!(
        Lab::new("")
            .crawl(50.0, &[at("/a/#", 2), at("/b/#", 2)], site)
            .early,
        0
    );
}

#[test]
fn a_wait_pauses_every_path_rule_that_its_request_matched() {
    let rule = |path| format!("[[hosts]]\nmatch = '*'\npath = '{path}'\nmax_rate = 5\n");
    let mut lab = Lab::new(&[rule("/search"), rule("/*.json$")].concat());
    let site = |site: &mut Limiters, _: &Uri| site.bucket("search", 0.0, 0.0, 60);
    lab.crawl(1.0, &[at("/search/#.json", 1)], site);
    assert!(
        lab.crawl(50.0, &[at("/search/#", 1), at("/#.json", 1)], site)
            .requests
            .is_empty()
    );
}

#[test]
fn a_slow_path_keeps_its_pace_while_it_is_idle() {
    let mut lab = Lab::new("[[hosts]]\nmatch = '*'\npath = '/search'\nmax_rate = '1/h'");
    assert_eq!(
        lab.crawl(5.0, &[at("/search", 1)], unlimited)
            .requests
            .len(),
        1
    );
    lab.crawl(1800.0, &[], unlimited);
    assert!(
        lab.crawl(5.0, &[at("/search", 1)], unlimited)
            .requests
            .is_empty()
    );
}

#[test]
fn a_quota_that_is_named_after_its_key_does_not_show_it() {
    let mut lab = Lab::new("");
    let site = |site: &mut Limiters, url: &Uri| {
        site.quota("all", 100, 60.0)
            .with("x-ratelimit-resource", key(url))
    };
    lab.crawl(3.0, &[at("/#?api_key=sk_9f8e7d6c", 1)], site);
    assert!(
        matches!(&lab.budgets(HOST)[..], [name] if !name.contains("9f8e7d6c")),
        "{:?}",
        lab.budgets(HOST)
    );
}

#[test]
fn a_new_key_for_every_request_makes_only_so_many_budgets() {
    let mut lab = Lab::new("");
    let outcome = lab.crawl(120.0, &[at("/#?api_key=#", 8)], |site, url| {
        site.quota(key(url), 1000, 60.0)
    });
    assert!(
        outcome.rates[0] > 8.0 && lab.budgets(HOST).len() <= 34,
        "{:?} {:?}",
        outcome.rates,
        lab.budgets(HOST)
    );
}

#[test]
fn a_part_with_a_tight_limit_gets_its_own_pace_but_its_waits_silence_the_host() {
    let mut lab = Lab::new(OPEN);
    let one_silence = |site: &mut Limiters, url: &Uri| ScriptedReply {
        limiter: HOST.into(),
        ..slow_search(0.8, 14.0)(site, url)
    };
    let outcome = lab.crawl(300.0, &search_and_items(), one_silence);
    assert_served(&outcome, &[0.8, 14.0], 0.7);
    assert!(outcome.early == 0 && lab.budgets(HOST).contains(&format!("{HOST} part:/search")));
}

#[test]
fn a_slow_part_that_was_crawled_first_does_not_slow_the_rest() {
    let mut lab = Lab::new(OPEN);
    lab.crawl(90.0, &[at("/search?q=#", 4)], slow_search(0.8, 14.0));
    assert_served(
        &lab.crawl(120.0, &[at("/item/#", 12)], slow_search(0.8, 14.0)),
        &[14.0],
        0.7,
    );
}

#[test]
fn a_part_is_set_free_when_its_limit_goes() {
    let mut lab = Lab::new(OPEN);
    lab.crawl(120.0, &search_and_items(), slow_search(0.8, 14.0));
    let one_limit = |site: &mut Limiters, _: &Uri| site.bucket("rest", 14.0, 10.0, 1);
    lab.crawl(1200.0, &search_and_items(), one_limit);
    let rates = lab.crawl(120.0, &search_and_items(), one_limit).rates;
    assert!(rates[0] > 2.0 && rates[0] + rates[1] > 11.0, "{rates:?}");
}

#[test]
fn one_limit_over_many_sections_is_used_in_full_and_starves_none() {
    let scrapers = ["a", "b", "c", "d"].map(|name| at(&format!("/{name}/#"), 3));
    let outcome = Lab::new(OPEN).crawl(300.0, &scrapers, |site, _| {
        site.bucket("all", 12.0, 10.0, 1)
    });
    assert_served(&outcome, &[3.0; 4], 0.4);
    assert!(
        outcome.rates.iter().sum::<f64>() > 10.5 && outcome.early == 0,
        "{:?}",
        outcome.rates
    );
}

#[test]
fn hosts_behind_one_limiter_get_one_budget_and_one_pause() {
    let mut lab = Lab::new(OPEN);
    let site = |site: &mut Limiters, _: &Uri| site.bucket("all", 15.0, 15.0, 1);
    lab.crawl(60.0, &shops(15, 3), site);
    let outcome = lab.crawl(120.0, &shops(15, 3), site);
    assert_served(&outcome, &[1.0; 15], 0.7);
    assert_eq!(
        (outcome.early, lab.budgets(HOST)),
        (0, vec!["group:mall.test".to_owned()])
    );
}

#[test]
fn hosts_with_a_limiter_each_end_up_apart_even_if_they_were_one() {
    let limits = [2.5, 9.0, 4.0, 6.0, 3.0];
    let apart = move |site: &mut Limiters, url: &Uri| {
        site.bucket(url.host().unwrap(), limits[shop_number(url)], 8.0, 1)
    };
    for were_one in [false, true] {
        let mut lab = Lab::new(OPEN);
        if were_one {
            lab.crawl(120.0, &shops(5, 4), |site, _| {
                site.bucket("all", 3.0, 1.0, 1)
            });
            assert_eq!(lab.budgets(HOST), ["group:mall.test"]);
        }
        lab.crawl(900.0, &shops(5, 4), apart);
        assert_served(&lab.crawl(120.0, &shops(5, 4), apart), &limits, 0.75);
        assert!(lab.budgets(HOST).is_empty());
    }
}

#[test]
fn a_seed_decides_when_every_request_is_sent() {
    let requests = |seed| {
        let mut lab = Lab::seeded(OPEN, None, seed);
        // The hosts form a group, which is dropped once they have shown that they are apart.
        let together = lab.crawl(120.0, &shops(5, 4), |site, _| {
            site.bucket("all", 3.0, 1.0, 1)
        });
        let apart = lab.crawl(300.0, &shops(5, 4), |site, url| {
            site.bucket(url.host().unwrap(), 3.0, 8.0, 1)
        });
        [together.requests, apart.requests]
    };
    let first = requests(1);
    assert!(first == requests(1));
    assert!(first != requests(2));
}

#[test]
fn a_new_group_keeps_the_longest_wait_that_any_of_its_founders_was_given() {
    let site = |site: &mut Limiters, url: &Uri| {
        site.bucket("all", 0.0, 0.0, if shop_number(url) == 0 { 60 } else { 1 })
    };
    let mut lab = Lab::new(OPEN);
    let requests = lab.crawl(55.0, &shops(5, 1), site).requests;
    assert_eq!(lab.budgets(HOST), ["group:mall.test"]);
    assert!(requests.iter().all(|(at, _)| *at < 0.5), "{requests:?}");
}

#[test]
fn a_quotas_wait_holds_when_a_sibling_quota_answers_for_the_same_section() {
    // The first request is served slowly, so its answer comes after the refusal of the second.
    let site = |site: &mut Limiters, _: &Uri| match site.bucket("spent", 0.0, 1.0, 600) {
        page if page.status == 200 => site
            .quota("roomy", 1000, 60.0)
            .with("x-ratelimit-resource", "roomy"),
        refusal => refusal
            .with("x-ratelimit-remaining", 0)
            .with("x-ratelimit-resource", "spent"),
    };
    let mut lab = Lab::new("[defaults]\nstart_rate = 200\nmax_rate = 200");
    assert_eq!(
        lab.crawl(100.0, &[at("/item/#", 2)], site).requests.len(),
        2
    );
}

#[test]
fn a_fleet_keeps_each_quota_and_path_as_one_daemon_does() {
    let site = |site: &mut Limiters, url: &Uri| {
        let (name, size) = if url.path() == "/search" {
            ("search", 20)
        } else {
            ("core", 400)
        };
        site.quota(name, size, 40.0)
            .with("x-ratelimit-resource", name)
    };
    let mut lab = Lab::in_a_fleet(
        &format!("{OPEN}[[hosts]]\nmatch = '*'\npath = '/slow'\nmax_rate = 1"),
        3,
    );
    let outcome = lab.crawl(
        160.0,
        &[at("/search?q=#", 6), at("/item/#", 12), at("/slow/#", 6)],
        site,
    );
    assert_served(&outcome, &[0.5, 9.0, 1.0], 0.85);
    assert!(
        outcome.rates[2] < 1.01 && outcome.refusals == 0,
        "{:?} {}",
        outcome.rates,
        outcome.refusals
    );
}

#[test]
fn a_fleet_finds_a_slow_part_and_a_group() {
    let mut lab = Lab::in_a_fleet(OPEN, 3);
    assert_served(
        &lab.crawl(300.0, &search_and_items(), slow_search(0.8, 14.0)),
        &[0.8, 14.0],
        0.7,
    );
    let platform = |site: &mut Limiters, _: &Uri| site.bucket("all", 15.0, 15.0, 1);
    let mut lab = Lab::in_a_fleet(OPEN, 3);
    lab.crawl(60.0, &shops(15, 3), platform);
    let outcome = lab.crawl(120.0, &shops(15, 3), platform);
    assert_served(&outcome, &[1.0; 15], 0.7);
    assert_eq!(
        (outcome.early, lab.budgets(HOST)),
        (0, vec!["group:mall.test".to_owned()])
    );
}

#[test]
fn an_instance_that_missed_a_quotas_pause_reads_it_before_it_takes_the_lead() {
    let site = |site: &mut Limiters, _: &Uri| {
        site.quota("core", 3, 3600.0)
            .with("x-ratelimit-resource", "core")
    };
    let mut lab = Lab::in_a_fleet("", 2);
    lab.redis().set_members(&[0], &[]);
    lab.instances = vec![0];
    assert_eq!(
        lab.crawl(3000.0, &[at("/item/#", 2)], site).requests.len(),
        3
    );
    lab.redis().cut(0);
    lab.redis().set_members(&[1], &[]);
    lab.instances = vec![1];
    assert_eq!(lab.crawl(300.0, &[at("/item/#", 2)], site).requests, []);
    assert!(
        !lab.crawl(400.0, &[at("/item/#", 2)], site)
            .requests
            .is_empty()
    );
}

#[test]
fn new_keys_do_not_get_round_a_count_that_an_older_key_has_spent() {
    let mut lab = Lab::new("");
    let one_count = |site: &mut Limiters, _: &Uri| site.quota("all", 2, 600.0);
    assert_eq!(
        lab.crawl(500.0, &[at("/#?api_key=#", 1)], one_count)
            .refusals,
        1
    );
    // The guess lasts no longer than the pause.
    lab.crawl(200.0, &[at("/#?api_key=#", 1)], |site, url| {
        site.quota(key(url), 2, 600.0)
    });
    assert!(lab.budgets(HOST).len() > 10, "{:?}", lab.budgets(HOST));
}

#[test]
fn a_request_that_needs_two_full_windows_gets_its_turn_alone_and_in_a_fleet() {
    let rule = |path| format!("[[hosts]]\nmatch = '*'\npath = '{path}'\nmax_concurrency = 1\n");
    let rules = [OPEN.into(), rule("/api/"), rule("/*.pdf$")].concat();
    for mut lab in [Lab::new(&rules), Lab::in_a_fleet(&rules, 2)] {
        let rates = lab
            .crawl(
                30.0,
                &[at("/api/#.pdf", 2), at("/api/#", 4), at("/#.pdf", 4)],
                unlimited,
            )
            .rates;
        assert!(rates.iter().all(|rate| *rate > 1.0), "{rates:?}");
    }
}

#[test]
fn a_fleet_goes_on_with_a_path_while_a_narrower_one_is_paused() {
    let rule = |path| format!("[[hosts]]\nmatch = '*'\npath = '{path}'\nmax_rate = 1\n");
    let mut lab = Lab::in_a_fleet(
        &[OPEN.into(), rule("/api/"), rule("/api/search")].concat(),
        2,
    );
    let site = |site: &mut Limiters, url: &Uri| match url.path() {
        "/api/search" => site.bucket("search", 0.0, 0.0, 0),
        _ => unlimited(site, url),
    };
    let rates = lab
        .crawl(120.0, &[at("/api/search?q=#", 4), at("/api/#", 4)], site)
        .rates;
    assert!(
        rates[1] > 0.7 && lab.redis().messages() < 3000,
        "{rates:?} {}",
        lab.redis().messages()
    );
}

#[test]
fn a_slow_path_of_a_known_service_does_not_hold_up_its_other_paths() {
    let mut lab = Lab::new("[[hosts]]\nmatch = '*'\npath = '/members'\nmax_rate = '2/min'");
    let scrapers =
        ["members/#", "works/10.1/#"].map(|path| scraper(format!("api.crossref.org/{path}"), 3));
    let rates = lab.crawl(120.0, &scrapers, unlimited).rates;
    assert!(
        (3.0..=5.0).contains(&(rates[0] * 120.0).round()) && (3.5..5.0).contains(&rates[1]),
        "{rates:?}"
    );
}

#[test]
fn a_new_subdomain_for_each_request_is_paced_by_the_group_and_keeps_its_pause() {
    let mut lab = Lab::new("");
    let site = |site: &mut Limiters, _: &Uri| site.bucket("all", 20.0, 20.0, 2);
    let scrapers = [scraper("h#.mall.test/", 32)];
    lab.crawl(20.0, &scrapers, site);
    let outcome = lab.crawl(120.0, &scrapers, site);
    assert_served(&outcome, &[20.0], 0.7);
    assert_eq!(outcome.early, 0);
}

#[test]
fn a_new_host_waits_for_the_end_of_its_domains_pause() {
    let mut lab = Lab::new(OPEN);
    let site = |site: &mut Limiters, _: &Uri| site.bucket("all", 0.0, 0.0, 60);
    lab.crawl(5.0, &shops(5, 1), site);
    let newcomer = [scraper("new.mall.test/#", 1)];
    assert_eq!(lab.crawl(50.0, &newcomer, site).requests, []);
    assert_ne!(lab.crawl(20.0, &newcomer, site).requests, []);
}

#[test]
fn a_new_host_is_asked_if_its_domains_pause_would_cost_it_a_page() {
    let mut lab = Lab::new(OPEN);
    let site = |site: &mut Limiters, _: &Uri| site.bucket("all", 0.0, 0.0, 600);
    lab.crawl(5.0, &shops(5, 1), site);
    let newcomer = [scraper("new.mall.test/#", 1)];
    assert_ne!(lab.crawl(10.0, &newcomer, site).requests, []);
}

#[test]
fn four_hosts_behind_one_limiter_are_grouped_and_then_keep_its_pauses() {
    let mut lab = Lab::new(OPEN);
    let site = |site: &mut Limiters, _: &Uri| site.bucket("all", 24.0, 15.0, 1);
    lab.crawl(180.0, &shops(4, 3), site);
    let outcome = lab.crawl(120.0, &shops(4, 3), site);
    assert_served(&outcome, &[6.0; 4], 0.85);
    assert_eq!(outcome.early, 0);
}
