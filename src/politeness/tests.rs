use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::*;
use crate::signal::{Kind, Quota, Scope, Signal};
use crate::util::secret::HashSecret;

pub const FIXED: Limits = Limits {
    start_rate: 10.0,
    max_rate: 10.0,
    start_concurrency: 4,
    max_concurrency: 4,
    claim: Claim::of(0.33),
    adaptive: false,
    max_pause: 3600.0,
    min_pause: 0.0,
    cooldown: None,
    role: RobotsRole::Exempt,
};

/// A host with an endless backlog, stepped by hand.
struct Bench {
    host: HostState<()>,
    limits: Limits,
    now: Seconds,
    arrivals: u64,
    random: SmallRng,
}

impl Bench {
    fn new(limits: Limits) -> Self {
        Self {
            host: HostState::new(limits, HashSecret::of_text(""), 0.0),
            limits,
            now: 0.0,
            arrivals: 0,
            random: SmallRng::seed_from_u64(7),
        }
    }

    /// Moves the clock to the next admission. `None` if the window is full.
    fn admit(&mut self) -> Option<PermitState> {
        self.arrivals += 1;
        self.host.enqueue(
            QueuePosition::new(0, 0, self.arrivals),
            (),
            HostRequest::plain(self.limits),
            self.now,
        );
        loop {
            match self.host.poll(self.now, &mut self.random) {
                Step::Admit((), permit) => return Some(permit),
                Step::WakeAt(moment) => self.now = moment,
                Step::Idle => return None,
            }
        }
    }

    fn answer(&mut self, mut permit: PermitState, kind: Kind, wait: Option<Seconds>) {
        self.now += 0.001;
        self.report(
            &mut permit,
            Outcome::Response(Signal {
                wait,
                ..Signal::bare(kind)
            }),
        );
        self.host.release(permit);
    }

    fn report(&mut self, permit: &mut PermitState, outcome: Outcome) {
        self.host.on_outcome(
            permit,
            &outcome,
            &Scope::default(),
            self.now,
            &mut self.random,
        );
    }

    /// Sends one request, and returns when it went.
    fn exchange(&mut self, kind: Kind, wait: Option<Seconds>) -> Seconds {
        let mut permit = self.admit().unwrap();
        while let Clearance::AskAgainAt(moment) = self.host.clear(&mut permit, self.now) {
            self.now = moment;
        }
        let sent_at = self.now;
        self.answer(permit, kind, wait);
        sent_at
    }

    fn pause_left(&self) -> Seconds {
        self.host
            .lanes
            .main
            .pause(self.now)
            .map_or(0.0, |(_, left)| left)
    }
}

#[test]
fn gaps_are_jittered_and_keep_to_the_rate() {
    let mut bench = Bench::new(FIXED);
    let times: Vec<Seconds> = (0..100)
        .map(|_| bench.exchange(Kind::Served, None))
        .collect();
    let gaps: Vec<Seconds> = times
        .windows(2)
        .skip(1)
        .map(|pair| pair[1] - pair[0])
        .collect();
    assert!(gaps.iter().all(|gap| (0.1..0.11).contains(gap)), "{gaps:?}");
    assert!(gaps.iter().any(|gap| (gap - gaps[0]).abs() > 0.001));
}

#[test]
fn the_window_bounds_what_is_in_flight() {
    let mut bench = Bench::new(FIXED);
    let mut permits: Vec<PermitState> = std::iter::from_fn(|| bench.admit()).collect();
    assert_eq!(permits.len(), 4);
    bench.host.release(permits.remove(0));
    assert!(bench.admit().is_some());
}

#[test]
fn retry_after_is_a_minimum_and_the_queue_then_leaves_at_pace() {
    let mut bench = Bench::new(FIXED);
    bench.exchange(Kind::Throttled, Some(30.0));
    let first = bench.exchange(Kind::Served, None);
    assert!((30.0..31.1).contains(&first), "{first}");
    assert!(bench.exchange(Kind::Served, None) - first > 0.097);
}

#[test]
fn a_shorter_wait_never_ends_a_longer_pause_and_max_pause_caps_both() {
    let mut bench = Bench::new(FIXED);
    let first = bench.admit().unwrap();
    let second = bench.admit().unwrap();
    bench.answer(first, Kind::Throttled, Some(1e9));
    bench.answer(second, Kind::Throttled, Some(1.0));
    assert!((3599.0..3601.0).contains(&bench.pause_left()));
}

#[test]
fn bare_refusals_pause_the_host_for_ever_longer_until_it_serves_again() {
    let mut bench = Bench::new(FIXED);
    let mut pauses = Vec::new();
    for _ in 0..9 {
        bench.exchange(Kind::Throttled, None);
        pauses.push(bench.pause_left());
    }
    assert!(
        pauses[0] > 0.2 && pauses[3] > 7.0 * pauses[0] && pauses[8] <= 61.0,
        "{pauses:?}"
    );
    for _ in 0..5 {
        _ = bench.exchange(Kind::Served, None);
    }
    bench.exchange(Kind::Throttled, None);
    assert!(bench.pause_left() < 2.0);
}

#[test]
fn a_stray_failure_does_not_pause_the_host_but_a_run_does() {
    for kind in [Kind::Unavailable, Kind::Failed] {
        let mut bench = Bench::new(FIXED);
        bench.exchange(kind, None);
        assert_eq!(bench.pause_left(), 0.0);
        for _ in 0..4 {
            _ = bench.exchange(kind, None);
        }
        assert!(bench.pause_left() > 0.0);
    }
}

#[test]
fn a_request_whose_handshake_crossed_into_a_pause_is_held_back() {
    let mut bench = Bench::new(FIXED);
    let first = bench.admit().unwrap();
    let mut second = bench.admit().unwrap();
    bench.answer(first, Kind::Throttled, Some(5.0));
    assert_eq!(bench.host.clear(&mut second, bench.now), Clearance::Requeue);
}

#[test]
fn handshakes_that_end_together_are_spaced_out_again() {
    let mut bench = Bench::new(FIXED);
    let mut first = bench.admit().unwrap();
    let mut second = bench.admit().unwrap();
    assert_eq!(bench.host.clear(&mut first, 5.0), Clearance::Go);
    assert!(
        matches!(bench.host.clear(&mut second, 5.0), Clearance::AskAgainAt(moment) if moment > 5.08)
    );
}

#[test]
fn one_incident_causes_one_cut() {
    let mut bench = Bench::new(Limits {
        adaptive: true,
        ..FIXED
    });
    let mut permits: Vec<PermitState> = std::iter::from_fn(|| bench.admit()).collect();
    for (permit, at) in permits.iter_mut().zip([0.4, 0.5, 0.6, 0.7]) {
        bench.now = at;
        assert_eq!(bench.host.clear(permit, at), Clearance::Go);
    }
    bench.answer(permits.remove(3), Kind::Throttled, Some(1.0));
    let after_one = (bench.host.lanes.main.rate(), bench.host.lanes.main.window());
    assert!(after_one.0 < 10.0);
    for permit in permits {
        bench.answer(permit, Kind::Throttled, Some(1.0));
    }
    assert_eq!(
        (bench.host.lanes.main.rate(), bench.host.lanes.main.window()),
        after_one
    );
}

#[test]
fn the_rate_grows_to_its_ceiling_only_while_it_binds() {
    let limits = Limits {
        start_rate: 1.0,
        adaptive: true,
        ..FIXED
    };
    let mut busy = Bench::new(limits);
    let mut idle = Bench::new(limits);
    for _ in 0..50 {
        busy.exchange(Kind::Served, None);
        idle.now += 10.0;
        idle.exchange(Kind::Served, None);
    }
    assert_eq!(
        (busy.host.lanes.main.rate(), idle.host.lanes.main.rate()),
        (10.0, 1.0)
    );
}

#[test]
fn stricter_limits_hold_only_while_their_requests_wait() {
    let mut bench = Bench::new(FIXED);
    bench.host.enqueue(
        QueuePosition::new(0, 0, 0),
        (),
        HostRequest::plain(Limits {
            start_rate: 0.1,
            ..FIXED
        }),
        0.0,
    );
    let times: Vec<Seconds> = (0..3).map(|_| bench.exchange(Kind::Served, None)).collect();
    assert!(times[2] - times[1] < 0.2, "{times:?}");
    bench.host.enqueue(
        QueuePosition::new(0, 0, 0),
        (),
        HostRequest::plain(Limits {
            start_rate: 0.1,
            ..FIXED
        }),
        bench.now,
    );
    assert!(bench.exchange(Kind::Served, None) - times[2] >= 10.0);
}

#[test]
fn a_quota_with_no_reset_lapses_once_the_site_serves_beyond_it() {
    let mut bench = Bench::new(FIXED);
    let mut first = bench.admit().unwrap();
    bench.host.clear(&mut first, 0.0);
    let told = Signal {
        quota: Some(Quota {
            remaining: 2,
            reset: None,
        }),
        ..Signal::bare(Kind::Served)
    };
    bench.report(&mut first, Outcome::Response(told));
    bench.host.release(first);
    for _ in 0..3 {
        _ = bench.exchange(Kind::Served, None);
    }
    assert_eq!(std::iter::from_fn(|| bench.admit()).count(), 4);
}

#[test]
fn crawl_delay_is_a_floor_between_pages_and_robots_txt_does_not_start_its_clock() {
    let mut bench = Bench::new(Limits {
        role: RobotsRole::Robots,
        ..FIXED
    });
    bench.exchange(Kind::Served, None);
    bench.limits.role = RobotsRole::Page(3.0);
    let times: Vec<Seconds> = (0..20)
        .map(|_| bench.exchange(Kind::Served, None))
        .collect();
    assert!(
        times[0] < 0.2
            && times
                .windows(2)
                .all(|pair| (3.0..3.2).contains(&(pair[1] - pair[0]))),
        "{times:?}"
    );
    assert_eq!(
        bench.host.constraint(&LaneId::Main, bench.now),
        Constraint::CrawlDelay
    );
    bench.limits.role = RobotsRole::Exempt;
    assert!(bench.exchange(Kind::Served, None) - times[19] < 0.2);
}

#[test]
fn after_a_blocks_cool_down_one_request_probes_alone() {
    let mut bench = Bench::new(Limits {
        cooldown: Some(60.0),
        ..FIXED
    });
    let mut first = bench.admit().unwrap();
    let mut second = bench.admit().unwrap();
    bench.report(&mut first, Outcome::Ban);
    assert_eq!(bench.host.clear(&mut second, bench.now), Clearance::Requeue);
    for permit in [first, second] {
        bench.host.release(permit);
    }
    let mut probe = bench.admit().unwrap();
    assert!(bench.now >= 60.0 && bench.admit().is_none());
    bench.report(&mut probe, Outcome::Tunnel);
    assert!(bench.admit().is_some());
}

#[test]
fn a_refunded_permit_costs_no_crawl_delay() {
    let mut bench = Bench::new(Limits {
        role: RobotsRole::Page(5.0),
        ..FIXED
    });
    bench.exchange(Kind::Served, None);
    let unused = bench.admit().unwrap();
    bench.host.refund(unused);
    assert!((5.0..5.2).contains(&bench.exchange(Kind::Served, None)));
}
