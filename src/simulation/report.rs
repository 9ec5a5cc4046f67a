//! Makes the controller's figures for `docs/figures.md`, which `benches/controller` runs. The plot
//! in `docs/politeness.md` is redrawn by `cargo test --lib controller_plot -- --ignored`.

use crate::simulation::crawl::Crawl;
use crate::simulation::score::Score;
use crate::simulation::sites::population::{KINDS, bucket};
use crate::simulation::sites::site::{Refusal, Site};
use crate::simulation::sites::wild::{WILD_KINDS, crawl_wild_site};

const BANDS: [(f64, f64); 3] = [(0.05, 2.0), (2.0, 30.0), (30.0, 1000.0)];

/// As `benches/controller` names them.
pub fn seeds() -> std::ops::Range<u64> {
    let number =
        |name, default: u64| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = number("FIRST_SEED", 0);
    first..first + number("SEED_COUNT", 1)
}

#[test]
#[ignore = "a measurement, not a check"]
fn controller_figures() {
    let seeds = seeds();
    let cell = |scores: &[Score]| {
        let mean = Score::mean(scores);
        format!(
            " {:.1}%, {:.2}% |",
            mean.goodput * 100.0,
            mean.refused * 100.0
        )
    };
    println!(
        "| Limiter |{}",
        BANDS
            .map(|(low, high)| format!(" {low} to {high} a second |"))
            .concat()
    );
    println!("|---|---|---|---|");
    let mut all = BANDS.map(|_| Vec::new());
    for kind in KINDS {
        print!("| {kind} |");
        for ((low, high), all) in BANDS.into_iter().zip(&mut all) {
            let scores: Vec<Score> = seeds
                .clone()
                .map(|seed| Score::of_drawn_site(kind, low..high, seed))
                .collect();
            print!("{}", cell(&scores));
            all.extend(scores);
        }
        println!();
    }
    println!("| **all** |{}", all.map(|scores| cell(&scores)).concat());

    println!(
        "\n| Site | 0.05 to 2 a second | 2 to 30 | Worst from 2 to 30 | Under 70% or over 4% |"
    );
    println!("|---|---|---|---|---|");
    for kind in WILD_KINDS {
        let [slow, usual] = [BANDS[0], BANDS[1]].map(|(low, high)| -> Vec<Score> {
            seeds
                .clone()
                .map(|seed| Score::of(&crawl_wild_site(kind, low..high, seed)))
                .collect()
        });
        let worst = usual.iter().fold(usual[0], |worst, score| Score {
            goodput: worst.goodput.min(score.goodput),
            refused: worst.refused.max(score.refused),
            ..worst
        });
        let poor = usual
            .iter()
            .filter(|score| score.goodput < 0.7 || score.refused > 0.04)
            .count();
        println!(
            "| {kind} |{}{}{} {poor} of {} |",
            cell(&slow),
            cell(&usual),
            cell(&[worst]),
            usual.len()
        );
    }
}

#[test]
#[ignore = "it rewrites a file in docs"]
fn controller_plot() {
    std::fs::write(
        concat!(env!("CARGO_MANIFEST_DIR"), "/docs/shifting-limit.svg"),
        plot(),
    )
    .unwrap();
}

fn plot() -> String {
    let rates = vec![(0.0, 20.0), (80.0, 8.0), (160.0, 28.0)];
    let mut crawl = Crawl::new(
        Site {
            rates,
            ..Site::new(bucket(0.5), 20.0, Refusal::RetryAfter, 0.05)
        },
        1,
    );
    crawl.run_until(240.0);
    let x = |seconds: f64| 50.0 + seconds * 3.0;
    let y = |rate: f64| 270.0 - rate * 5.0;
    let point = |seconds, rate| format!("{:.1},{:.1} ", x(seconds), y(rate));
    let line =
        |points: String, style| format!("<polyline points='{points}' fill='none' {style}/>\n");
    let label = |x: f64, y: f64, style: &str, text: &str| {
        format!("<text x='{x}' y='{y}' {style}>{text}</text>\n")
    };
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 790 310' font-family='sans-serif' font-size='13'>\n\
         <rect width='790' height='310' fill='white'/>\n",
    );
    for rate in (0..=40).step_by(10).map(f64::from) {
        svg += &line(point(0.0, rate) + &point(240.0, rate), "stroke='#ddd'");
        svg += &label(
            44.0,
            y(rate) + 4.0,
            "text-anchor='end'",
            &format!("{rate}/s"),
        );
    }
    for seconds in (0..=240).step_by(40).map(f64::from) {
        svg += &label(
            x(seconds),
            290.0,
            "text-anchor='middle'",
            &format!("{seconds} s"),
        );
    }
    let limit = (0..=240).map(f64::from).map(|at| {
        point(at - 0.01, crawl.site.rate_at((at - 1.0).max(0.0)))
            + &point(at, crawl.site.rate_at(at))
    });
    svg += &line(
        limit.collect(),
        "stroke='#999' stroke-width='5' stroke-opacity='0.6'",
    );
    let shown = crawl
        .visits
        .iter()
        .enumerate()
        .filter(|(index, visit)| index % 5 == 0 || visit.is_provoked);
    svg += &line(
        shown
            .map(|(_, visit)| point(visit.at, visit.allowed_rate))
            .collect(),
        "stroke='#1565c0' stroke-width='1.5'",
    );
    for visit in crawl.visits.iter().filter(|visit| visit.is_provoked) {
        svg += &format!(
            "<circle cx='{:.1}' cy='{:.1}' r='3' fill='#d84315'/>\n",
            x(visit.at),
            y(visit.allowed_rate)
        );
    }
    for (x, colour, text) in [
        (250.0, "#777", "the site's limit"),
        (370.0, "#1565c0", "the proxy's rate"),
        (500.0, "#d84315", "a refusal"),
    ] {
        svg += &label(
            x,
            20.0,
            &format!("fill='{colour}' font-weight='bold'"),
            text,
        );
    }
    svg + "</svg>\n"
}
