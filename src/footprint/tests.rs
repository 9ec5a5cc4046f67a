//! A crawler follows the links of generated sites. Each trap must draw a rule under which the next
//! crawl ends and still gets the site's items, and no honest crawl may draw a finding.

use std::collections::{BTreeSet, VecDeque};

use config::{Value, ValueKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::survey::Survey;
use super::waste::WasteKind::{self, *};
use super::{Content, Footprint, Visit};
use crate::net::origin::{Origin, Scheme};
use crate::settings::tests::load;
use crate::settings::{Paths, RequestFacts};

/// March 2026.
const NOW: i32 = 2026 * 12 + 2;
const MOST_PAGES: usize = 1500;
const AT_ONCE: usize = 8;

/// A page's text and its links.
type Page = (String, Vec<String>);

fn visit(path: &str, body: &str) -> Visit {
    Visit {
        path: path.into(),
        status: 200,
        is_get: true,
        content: Content::Page,
        bytes: 200 + body.len() as u64,
        seconds: 0.01,
        checksum: Some(crc32fast::hash(body.as_bytes())),
        forgoes_compression: false,
    }
}

fn survey(visits: impl IntoIterator<Item = Visit>) -> Survey {
    let mut survey = Survey::default();
    for visit in visits {
        survey.note(&visit, NOW);
    }
    survey
}

fn kinds(footprint: &Footprint) -> Vec<WasteKind> {
    footprint.waste.iter().map(|waste| waste.kind).collect()
}

fn crawl(
    site: impl Fn(&str) -> Page,
    rules: &[Paths],
    is_depth_first: bool,
) -> (Vec<String>, Footprint) {
    let mut survey = Survey::default();
    let mut queue = VecDeque::from(["/".to_owned()]);
    let mut known = BTreeSet::from_iter(queue.clone());
    let mut got = Vec::new();
    while !queue.is_empty() && got.len() < MOST_PAGES {
        let start = match is_depth_first {
            true => queue.len().saturating_sub(AT_ONCE),
            false => 0,
        };
        let end = queue.len().min(start + AT_ONCE);
        for url in Vec::from_iter(queue.drain(start..end)) {
            if rules.iter().any(|rule| rule.matches(&url)) {
                continue;
            }
            let (text, links) = site(&url);
            survey.note(&visit(&url, &format!("{text}{}", links.concat())), NOW);
            queue.extend(links.into_iter().filter(|link| known.insert(link.clone())));
            got.push(url);
        }
    }
    (got, survey.footprint(NOW))
}

/// The home page leads to `start`, and to a list of items in pages. `trap` serves the rest.
fn assert_cured(kind: WasteKind, start: &str, trap: impl Fn(&str) -> Page) {
    let site = |url: &str| match url.split_once(['=', '-']) {
        _ if url == "/" => ("home".into(), vec!["/list?page=1".into(), start.into()]),
        Some(("/item", _)) => (url.into(), Vec::new()),
        Some(("/list?page", page)) => {
            let next = (page.parse::<u32>().unwrap() + 1).min(30);
            (
                url.into(),
                vec![format!("/item-{page}"), format!("/list?page={next}")],
            )
        }
        _ => trap(url),
    };
    for is_depth_first in [false, true] {
        let (got, footprint) = crawl(site, &[], is_depth_first);
        assert!(got.len() >= MOST_PAGES, "{start} is no trap");
        assert_eq!(
            kinds(&footprint).first(),
            Some(&kind),
            "{start}: {footprint:?}"
        );
        let rules = footprint.waste.iter().map(|waste| {
            let patterns = waste.deny.iter().map(|one| Value::from(one.as_str()));
            Paths::parse(&ValueKind::Array(patterns.collect())).unwrap()
        });
        let rules: Vec<_> = rules.collect();
        let (got, after) = crawl(site, &rules, is_depth_first);
        let last = &got[got.len() - 1];
        assert!(got.len() < MOST_PAGES, "{start}: {rules:?} let {last} by");
        let items = got.iter().filter(|url| url.starts_with("/item"));
        assert_eq!(items.count(), 30, "{start}: {rules:?}");
        assert_eq!(after.waste, [], "{start}: {rules:?}");
    }
}

#[test]
fn a_calendar_is_found_however_it_writes_its_dates() {
    let forms: [fn(i32, i32) -> String; 9] = [
        |year, month| format!("/calendar/{year}/{month:02}/"),
        |year, month| format!("/events/month/{year}-{month:02}"),
        |year, month| format!("/index.php?view=cal&year={year}&month={month}"),
        |year, month| format!("/cal.php?m={month}&y={year}"),
        |year, month| format!("/agenda?date={year}{month:02}01&room=7"),
        |year, month| format!("/rooms/7/{month}/{year}"),
        |year, month| format!("/termine?tag=01.{month:02}.{year}"),
        |year, month| format!("/whatson?from={year}%2F{month:02}%2F01"),
        |year, month| {
            let day = jiff::civil::date(year as i16, month as i8, 1);
            let stamp = day.to_zoned(jiff::tz::TimeZone::UTC).unwrap().timestamp();
            format!("/calendar/view.php?view=month&time={}", stamp.as_second())
        },
    ];
    for form in forms {
        let urls: Vec<String> = (NOW - 1600..NOW + 1600)
            .map(|at| form(at / 12, at % 12 + 1))
            .collect();
        assert_cured(Calendar, &urls[1600], |url| {
            let at = urls.iter().position(|known| known == url).unwrap();
            (url.into(), vec![urls[at - 1].clone(), urls[at + 1].clone()])
        });
    }
}

#[test]
fn filters_are_found_however_they_are_joined() {
    type Filter = (&'static str, u32);
    let forms: [fn(&[Filter]) -> String; 5] = [
        |chosen| {
            let terms = chosen.iter().enumerate();
            let terms = terms.map(|(at, (name, value))| format!("f%5B{at}%5D={name}%3A{value}"));
            terms.collect::<Vec<_>>().join("&")
        },
        |chosen| {
            let terms = chosen.iter().map(|(name, value)| format!("{name}={value}"));
            terms.collect::<Vec<_>>().join(";")
        },
        |chosen| {
            let terms = chosen.iter().map(|(name, value)| format!("{name}={value}"));
            terms.collect::<Vec<_>>().join("&")
        },
        |chosen| {
            let terms = chosen
                .iter()
                .map(|(name, value)| format!("f%5B{name}%5D%5B%5D={value}"));
            format!("q=maps&{}", terms.collect::<Vec<_>>().join("&"))
        },
        |chosen| {
            let terms = chosen.iter().map(|(name, value)| format!("{name}{value}"));
            format!("tags={}", terms.collect::<Vec<_>>().join(","))
        },
    ];
    let names = ["brand", "colour", "size", "fit"];
    let all: Vec<_> = names
        .iter()
        .flat_map(|&name| (0..4).map(move |value| (name, value)))
        .collect();
    for form in forms {
        let known = std::cell::RefCell::new(std::collections::HashMap::new());
        assert_cured(Filters, "/shop", |url| {
            let chosen: Vec<_> = known.borrow().get(url).cloned().unwrap_or_default();
            let link = |term: &Filter| {
                let mut more = [&chosen[..], &[*term]].concat();
                more.sort_unstable();
                let link = format!("/shop?{}", form(&more));
                known.borrow_mut().insert(link.clone(), more);
                link
            };
            let unchosen = all.iter().filter(|term| !chosen.contains(term));
            (url.into(), unchosen.map(link).collect())
        });
    }
}

#[test]
fn paths_that_repeat_themselves_are_found() {
    for links in [&["more/"][..], &["en/news/"], &["about/", "news/", "shop/"]] {
        assert_cured(RepeatingPaths, "/docs/", |url| {
            let links = links.iter().map(|link| format!("{url}{link}"));
            (String::new(), links.collect())
        });
    }
}

#[test]
fn a_session_id_in_every_link_is_found_though_it_changes_the_body() {
    for mark in ["?PHPSESSID=", ";jsessionid=", "?lang=en&sid="] {
        let sessions = std::cell::Cell::new(0u32);
        assert_cured(SameBody, "/forum/0", |url| {
            sessions.set(sessions.get() + 1);
            let id = sessions.get();
            let links = (0..5).map(|topic| format!("/forum/{topic}{mark}a{id:07x}"));
            (url[..8].into(), links.collect())
        });
    }
}

fn findings(urls: impl Iterator<Item = String>, body: impl Fn(&str) -> &str) -> Footprint {
    let urls: Vec<String> = urls.collect();
    survey(urls.iter().map(|url| visit(url, body(url)))).footprint(NOW)
}

#[test]
fn only_the_parameter_that_makes_no_difference_is_denied() {
    let tails = ["", "&ref=home", "&ref=menu"];
    let urls = (0..90).map(|n| format!("/show?id={}{}", n / 3, tails[n % 3]));
    let footprint = findings(urls, |url| url.split('&').next().unwrap());
    assert_eq!(footprint.waste[0].deny, ["/show?ref=", "/show*&ref="]);
    assert!(footprint.waste[0].text.starts_with("60 of 90 pages"));
}

#[test]
fn ids_that_mostly_lead_to_one_error_page_are_not_denied() {
    let urls = (0..300).map(|n| format!("/show?id={n}"));
    let footprint = findings(urls, |url| {
        if url.ends_with("77") {
            url
        } else {
            "no such id"
        }
    });
    assert_eq!(kinds(&footprint), [SameBody]);
    assert!(!footprint.has_a_trap());
}

#[test]
fn honest_crawls_draw_no_finding() {
    let crawls: [fn(u32) -> String; 30] = [
        |n| format!("/docs/ansible/ansible/ansible/m{n}/"),
        |n| format!("/events?page={n}"),
        |n| format!("/medical/doctor/{n}"),
        |n| format!("/report?cols=name,price&city={}&kind={}", n / 30, n % 30),
        |n| {
            format!(
                "/list?cat={}&region={}{}",
                n / 150,
                n / 5 % 30,
                ["", "&o=1", "&o=2", "&o=3", "&o=4"][n as usize % 5]
            )
        },
        |n| format!("/show?assessment_id=AB{n:05}"),
        |n| format!("/show?sid=SKU{n:05}"),
        |n| format!("/talk?session_id=T{n:05}"),
        |n| format!("/list?page={n}"),
        |n| format!("/page/{n}/"),
        |n| {
            format!(
                "/search?q=tea&sort=price&order=asc&lang=en&offset={}&limit=20",
                n * 20
            )
        },
        |n| format!("/search?q=word{}&sort=new&page={}", n / 10, n % 10),
        |n| {
            format!(
                "/shop?category={}&brand={}&p={}",
                n / 300,
                n / 10 % 30,
                n % 10
            )
        },
        |n| {
            format!(
                "/cars?make={}&fuel={}&doors={}",
                n / 100,
                n / 10 % 10,
                n % 10
            )
        },
        |n| format!("/feed?cursor={:x}", n.wrapping_mul(2_654_435_761)),
        |n| format!("/item/{n}"),
        |n| format!("/item/{}", 202_600 + n),
        |n| format!("/item/{}", 20_270_000 + n),
        |n| format!("/thread/{}/{}", 1900 + n / 4, 1 + n % 4),
        |n| format!("/thread/{}/{}", 2020 + n / 40, 1 + n % 40),
        |n| format!("/article.php?sid={}", 10_000_000 + n),
        |n| format!("/blog/{}/{:02}/post-{n}", 2025 - n / 120, 1 + n / 10 % 12),
        |n| {
            format!(
                "/events/{}-{:02}?page={}",
                2026 + n / 12 % 2,
                1 + n % 12,
                n / 24
            )
        },
        |n| {
            format!(
                "/weather?year={}&month={}&day={}",
                2016 + n / 336,
                1 + n / 28 % 12,
                1 + n % 28
            )
        },
        |n| format!("/crate{n}/latest/crate{n}/struct.Thing.html"),
        |n| format!("/python/python/tree/main/lib{n}/python/"),
        |n| format!("/tiles/1/1/1/1/{n}"),
        |n| format!("/map?bbox={}.5,{}.5,9.5,9.5", n / 50, n % 50),
        |n| {
            format!(
                "/w/index.php?title=Page{}&action={}",
                n / 2,
                ["raw", "info"][n as usize % 2]
            )
        },
        |n| format!("/list?page={n}&PHPSESSID=a1b2c3d4e5"),
    ];
    for url in crawls {
        let footprint = findings((0..3000).map(url), |url| url);
        assert_eq!(footprint.waste, [], "{}", url(7));
    }
    let polled = findings((0..100).map(|_| "/status".into()), |_| "the same");
    assert_eq!(polled.waste, []);
}

#[test]
fn the_empty_page_at_the_end_of_each_list_is_no_waste_but_going_on_past_it_is() {
    fn body(url: &str) -> &str {
        let is_full = ["=1", "=2", "=3"].iter().any(|end| url.ends_with(end));
        if is_full { url } else { "No more results" }
    }
    let lists = |pages: u32| {
        (0..50 * pages).map(move |n| format!("/list/{}?page={}", n / pages, 1 + n % pages))
    };
    assert_eq!(findings(lists(4), body).waste, []);
    assert_eq!(kinds(&findings(lists(9), body)), [SameBody]);
}

#[test]
fn a_twin_of_a_page_under_a_doubled_name_is_no_loop() {
    let urls = (0..30).map(|n| {
        format!(
            "/serde/latest/serde/m{}/{}",
            n / 2,
            ["", "index.html"][n % 2]
        )
    });
    assert_eq!(
        findings(urls, |url| url.trim_end_matches("index.html")).waste,
        []
    );
}

#[test]
fn a_calendars_rule_covers_no_other_number_that_looks_like_a_year() {
    let months = (NOW..NOW + 40).map(|at| format!("/index.php?y={}&m={}", at / 12, at % 12 + 1));
    let others = [
        "/product/2500",
        "/list?page=2100",
        "/a;jsessionid=AAAAbbbbCCCCdddd2345KL",
    ];
    let footprint = findings(months.chain(others.map(String::from)), |url| url);
    assert_eq!(
        footprint.waste[0].deny,
        [
            "/index.php?y=20",
            "!/index.php?y=2026",
            "!/index.php?y=2027"
        ]
    );
}

#[test]
fn a_calendars_rule_spares_the_posts_that_share_its_dates() {
    let posts = (2015..2020).map(|year| format!("/{year}/03/tea/"));
    let months = (NOW - 40..NOW + 40).map(|at| format!("/{}/{:02}/", at / 12, at % 12 + 1));
    let footprint = findings(posts.chain(months), |url| url);
    assert_eq!(footprint.waste[0].deny, ["/2028", "/2029", "/203", "/199"]);
}

#[test]
fn the_orders_of_an_apache_listing_are_one_page() {
    let orders = ["", "?C=N;O=D", "?C=M;O=A", "?C=S;O=A", "?C=D;O=A"];
    let urls: Vec<_> = (50..100)
        .map(|n| format!("/pub/d{}/{}", n / 5, orders[n % 5]))
        .collect();
    let visits = urls.iter().map(|url| Visit {
        bytes: 900,
        ..visit(url, url)
    });
    assert_eq!(
        survey(visits).footprint(NOW).waste[0].deny,
        ["/pub/*?C=", "/pub/*&C="]
    );
}

#[test]
fn a_run_of_404s_counts_and_scattered_ones_do_not() {
    let with = |is_missing: fn(usize) -> bool| {
        let status = |n| if is_missing(n) { 404 } else { 200 };
        let visits = (0..200).map(|n| Visit {
            status: status(n),
            ..visit("/x", "")
        });
        survey(visits).footprint(NOW)
    };
    assert_eq!(with(|n| n % 20 > 0).waste, []);
    assert!(
        with(|n| n >= 150).waste[0]
            .text
            .starts_with("50 requests in a row")
    );
}

#[test]
fn only_text_is_missed_compression_and_only_an_unread_sitemap_is_news() {
    let with = |content, sitemap| {
        let large = |_| Visit {
            content,
            bytes: 30_000,
            forgoes_compression: true,
            ..visit("/x", "")
        };
        let mut survey = survey((0..30).map(large));
        survey.note_sitemap(sitemap);
        survey.footprint(NOW)
    };
    let sitemap = "https://example.com/sitemap.xml";
    assert_eq!(
        kinds(&with(Content::Page, sitemap)),
        [Uncompressed, Sitemap]
    );
    assert_eq!(kinds(&with(Content::Binary, sitemap)), []);
    let mut read = survey((0..30).map(|_| visit("/x", "")));
    read.note(&visit("/sitemap.xml.gz", ""), NOW);
    read.note_sitemap(sitemap);
    assert_eq!(read.footprint(NOW).waste, []);
}

#[test]
fn the_dearest_sections_stand_out_among_many_cheap_ones() {
    let word = |n: u32| {
        n.to_string()
            .bytes()
            .map(|digit| char::from(digit + 49))
            .collect::<String>()
    };
    let paths: Vec<_> = (0..2000)
        .map(|n| match n % 20 {
            0 => (format!("/w/index.php?diff={n}"), 2.0, 100),
            1 => (format!("/media/{}/{n}.jpg", word(n)), 0.01, 90_000),
            _ => (format!("/{}", word(n)), 0.02, 1000),
        })
        .collect();
    let visits = paths.iter().map(|(path, seconds, bytes)| Visit {
        seconds: *seconds,
        bytes: *bytes,
        ..visit(path, path)
    });
    let sections = survey(visits).footprint(NOW).sections;
    let names: Vec<_> = sections.iter().map(|cost| &cost.section).collect();
    assert_eq!(names, ["/w/index.php?diff", "/media"]);
    assert!((sections[0].share_of_seconds - 2.0 / 2.37).abs() < 0.01);
    assert!((sections[0].share_of_requests - 0.05).abs() < 0.001);
}

#[test]
fn a_rule_holds_no_secret_and_nothing_that_would_break_its_file() {
    let secret = "ghp_Zx81kQpL0aTr5VbN7cYw2HsD9fGj4MeU6iOq";
    let start = format!("/a\"b\\c*$\u{202e}é/{secret}");
    let url = |at: i32| format!("{start}/{}-{:02}?token={secret}", at / 12, at % 12 + 1);
    let footprint = findings((NOW..NOW + 60).map(url), |url| url);
    assert!(!format!("{footprint:?}").contains("Zx81kQpL0aTr5V"));
    let rule = footprint.waste[0].rule("example.com").unwrap();
    let rules = load(&rule, &[], &[]).unwrap().rules;
    let origin = Origin::parse(Scheme::Https, "example.com").unwrap();
    let is_denied = |at| rules.denies(&RequestFacts::of_path(&origin, Some(&url(at))));
    assert_eq!(
        [NOW, NOW + 21, NOW + 22].map(is_denied),
        [false, false, true]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_url_panics_a_survey(urls in proptest::collection::vec("/([é€%/?&;=,.a-c0-2-]|2027|%2F|mar|time=1900000000){0,16}", 1..100)) {
        let footprint = findings(urls.into_iter(), |_| "one body");
        assert!(footprint.sections.len() <= 3);
    }
}
