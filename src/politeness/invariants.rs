//! What must hold whatever happens, checked under random sequences of events.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::lane::TIMER_SLACK;
use super::{
    Clearance, HostRequest, HostState, Limits, Outcome, PermitState, QueuePosition, RobotsRole,
    Seconds, Step,
};
use crate::signal::{Kind, Quota, Scope, Signal};
use crate::util::secret::HashSecret;

#[derive(Clone, Debug)]
enum Action {
    Arrive {
        client: u64,
        priority: i32,
    },
    Wait(Seconds),
    /// The rest pick a request by an index, which wraps.
    HangUp(usize),
    Write(usize),
    FailToConnect(usize),
    Answer(usize, Signal),
}

/// Keeps its own books, and checks the host against them.
struct Audit {
    host: HostState<u64>,
    limits: Limits,
    now: Seconds,
    random: SmallRng,
    arrivals: u64,
    queued: Vec<(u64, QueuePosition)>,
    admitted: Vec<PermitState>,
    written: Vec<PermitState>,
    resolved: BTreeSet<u64>,
    admission_times: Vec<Seconds>,
    silence_until: Seconds,
}

impl Audit {
    fn apply(&mut self, action: Action) {
        match action {
            Action::Arrive { client, priority } => {
                self.arrivals += 1;
                let position = QueuePosition::new(client, priority, self.arrivals);
                self.queued.push((self.arrivals, position));
                self.host.enqueue(
                    position,
                    self.arrivals,
                    HostRequest::plain(self.limits),
                    self.now,
                );
            }
            Action::Wait(seconds) => self.now += seconds,
            Action::HangUp(index) => {
                if let Some((id, position)) = pick(&mut self.queued, index) {
                    assert_eq!(self.host.queues.remove(position).unwrap().0, id);
                    assert!(self.resolved.insert(id));
                }
            }
            Action::Write(index) => {
                if let Some(permit) = pick(&mut self.admitted, index) {
                    self.write(permit);
                }
            }
            Action::FailToConnect(index) => {
                if let Some(permit) = pick(&mut self.admitted, index) {
                    self.host.release(permit);
                }
            }
            Action::Answer(index, signal) => {
                let Some(mut permit) = pick(&mut self.written, index) else {
                    return;
                };
                self.host.on_outcome(
                    &mut permit,
                    &Outcome::Response(signal.clone()),
                    &Scope::default(),
                    self.now,
                    &mut self.random,
                );
                self.host.release(permit);
                let asked = signal
                    .wait
                    .filter(|_| signal.kind != Kind::Deferred)
                    .unwrap_or(0.0);
                self.silence_until = self
                    .silence_until
                    .max(self.now + asked.min(self.limits.max_pause));
            }
        }
        self.dispatch();
    }

    fn write(&mut self, mut permit: PermitState) {
        match self.host.clear(&mut permit, self.now) {
            Clearance::Go => {
                assert!(self.now >= self.silence_until, "sent during a pause");
                self.written.push(permit);
            }
            Clearance::AskAgainAt(_) => self.admitted.push(permit),
            Clearance::Requeue => self.host.release(permit),
        }
    }

    /// Gives the moment at which the host wants waking.
    fn dispatch(&mut self) -> Option<Seconds> {
        loop {
            assert!(
                self.host.lanes.main.rate() > 0.0
                    && self.host.lanes.main.rate() <= self.limits.max_rate
            );
            assert!(
                self.host
                    .forecast(&HostRequest::plain(self.limits), None, self.now)
                    .wait
                    >= 0.0
            );
            assert_eq!(
                self.host.lanes.main.in_flight() as usize,
                self.admitted.len() + self.written.len()
            );
            assert!(self.host.lanes.main.in_flight() <= self.limits.max_concurrency);
            match self.host.poll(self.now, &mut self.random) {
                Step::Admit(id, permit) => {
                    assert!(self.resolved.insert(id), "resolved twice");
                    self.queued.retain(|&(queued, _)| queued != id);
                    self.admitted.push(permit);
                    self.admission_times.push(self.now);
                }
                Step::WakeAt(moment) => {
                    assert!(moment > self.now && moment.is_finite());
                    return Some(moment);
                }
                Step::Idle => return None,
            }
        }
    }

    /// With every attempt ended, whatever still waits must get its turn.
    fn finish(&mut self) {
        for _ in 0..10_000 {
            for permit in self.admitted.drain(..).chain(self.written.drain(..)) {
                self.host.release(permit);
            }
            if self.queued.is_empty() {
                break;
            }
            self.now = self.dispatch().unwrap_or(self.now);
        }
        assert_eq!(
            (
                self.resolved.len() as u64,
                self.host.queues.iter().count(),
                self.host.lanes.main.in_flight()
            ),
            (self.arrivals, 0, 0)
        );
        for (first, began) in self.admission_times.iter().enumerate() {
            for (gaps, ended) in self.admission_times[first..].iter().enumerate() {
                assert!(
                    gaps as f64 <= (ended - began + TIMER_SLACK) * self.limits.max_rate + 1e-3,
                    "over `max_rate`"
                );
            }
        }
    }
}

fn pick<T>(items: &mut Vec<T>, index: usize) -> Option<T> {
    index
        .checked_rem(items.len())
        .map(|index| items.remove(index))
}

fn signals() -> impl Strategy<Value = Signal> {
    let refusals = [
        Kind::Throttled,
        Kind::Unavailable,
        Kind::Failed,
        Kind::Deferred,
        Kind::Forbidden,
    ];
    let kind = prop_oneof![3 => Just(Kind::Served), 1 => prop::sample::select(refusals.to_vec())];
    let seconds = || prop_oneof![20 => 0.001..3.0, 1 => Just(2_147_483_648.0)];
    let remaining = prop_oneof![0..5u64, 0..5000u64, Just(u64::MAX)];
    let reset = prop::option::of(prop_oneof![seconds(), Just(0.0)]);
    let quota = (remaining, reset).prop_map(|(remaining, reset)| Quota { remaining, reset });
    (
        kind,
        prop::option::weighted(0.1, seconds()),
        prop::option::weighted(0.2, quota),
    )
        .prop_map(|(kind, wait, quota)| Signal {
            wait,
            quota,
            ..Signal::bare(kind)
        })
}

fn actions() -> impl Strategy<Value = Action> {
    prop_oneof![
        6 => (0..3u64, -1..2).prop_map(|(client, priority)| Action::Arrive { client, priority }),
        6 => prop_oneof![9 => 0.0..0.3, 3 => 0.0..5.0, 1 => 0.0..1000.0].prop_map(Action::Wait),
        1 => any::<usize>().prop_map(Action::HangUp),
        8 => any::<usize>().prop_map(Action::Write),
        1 => any::<usize>().prop_map(Action::FailToConnect),
        8 => (any::<usize>(), signals()).prop_map(|(index, signal)| Action::Answer(index, signal)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn pauses_and_ceilings_hold_and_each_request_is_resolved_once(
        (max_rate, start_share, max_concurrency, adaptive) in (0.1..500.0, 0.01..1.0, 1..12u32, prop::bool::weighted(0.8)),
        actions in prop::collection::vec(actions(), 0..600),
    ) {
        let start_rate = max_rate * start_share;
        let start_concurrency = max_concurrency.min(2);
        let limits = Limits { start_rate, max_rate, start_concurrency, max_concurrency, claim: super::Claim::of(0.33), adaptive, max_pause: 20.0, min_pause: 0.0, cooldown: None, role: RobotsRole::Exempt, };
        let mut audit = Audit {
            host: HostState::new(limits, HashSecret::of_text(""), 0.0),
            limits,
            now: 0.0,
            random: SmallRng::seed_from_u64(1),
            arrivals: 0,
            queued: Vec::new(),
            admitted: Vec::new(),
            written: Vec::new(),
            resolved: BTreeSet::new(),
            admission_times: Vec::new(),
            silence_until: 0.0,
        };
for action in actions {
audit.apply(action);
}
        audit.finish();
    }
}
