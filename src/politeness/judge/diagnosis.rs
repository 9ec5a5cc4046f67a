//! Puts a failure that counts against a lane down to chance, a rate limit, a concurrency limit or
//! an outage.
//!
//! Most sites make some errors at any load, so an error is a refusal only on evidence, and never
//! from a site that refuses openly. For bare 503s the evidence is that there are more than usual
//! (`noise`). For other failures it is a `load_trial`, a sudden run of them after many pages, or
//! that they come with more in flight than usual.

use super::load_trial::LoadTrial;
use super::noise::NoiseFilter;
use super::verdict::Cause;
use crate::politeness::Seconds;
use crate::politeness::controller::{CapFinding, Controller, CutKind, LONG_PAUSE, Lesson, Turn};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    /// The site has said that the crawl is too fast.
    Refusal,
    /// Either a refusal or an error that the site makes anyway, as a bare 503 is.
    Overload,
    /// A closed connection or a 502.
    Failure,
}

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    noise: NoiseFilter,
    trial: LoadTrial,
    /// A site that has refused openly, as with a 429, is taken not to refuse with bare 503s.
    refuses_openly: bool,
}

/// The examination of one failure.
struct Exam<'a> {
    known: &'a mut Diagnosis,
    controller: &'a Controller,
    turn: &'a Turn,
    wait: Option<Seconds>,
    lessons: Vec<Lesson>,
}

impl Diagnosis {
    /// Whether closed connections and 502s are known to be the host's doing: its way to refuse, or
    /// an outage.
    pub fn blames_host_for_failures(&self, controller: &Controller) -> bool {
        self.trial.blames_load() || controller.is_in_an_outage()
    }

    pub fn cut_kind(&self) -> CutKind {
        match self.trial.blames_load() {
            true if self.trial.is_presumed() => CutKind::MayBeOutage,
            true => CutKind::Unproven,
            false => CutKind::Refusal,
        }
    }

    pub fn served(&mut self, controller: &Controller, turn: &Turn, mut teach: impl FnMut(Lesson)) {
        self.noise.served(controller.rate_control().excess());
        if self.trial.is_presumed() && controller.rate_control().is_in_slow_start() {
            self.trial.acquit();
        }
        if let Some(limit) = self.trial.served(turn.sent_at) {
            self.noise = NoiseFilter::default();
            teach(Lesson::NoOutage);
            teach(Lesson::Assume(limit));
        }
        if self.trial.rate() != controller.trial_rate() {
            teach(Lesson::Trial(self.trial.rate()));
        }
    }

    /// `wait` is the one that the site has named.
    pub fn failed(
        &mut self,
        symptom: Symptom,
        wait: Option<Seconds>,
        controller: &Controller,
        turn: &Turn,
    ) -> (Cause, Vec<Lesson>) {
        let mut exam = Exam {
            known: self,
            controller,
            turn,
            wait,
            lessons: Vec::new(),
        };
        let cause = exam.cause(symptom);
        exam.lessons.push(Lesson::Trial(exam.known.trial.rate()));
        (cause, exam.lessons)
    }
}

impl Exam<'_> {
    fn cause(&mut self, symptom: Symptom) -> Cause {
        match symptom {
            Symptom::Refusal => {
                self.known.refuses_openly = true;
                self.known.trial = LoadTrial::default();
                let cap = self.check_for_cap(true);
                self.limit_behind(cap)
            }
            _ if self.known.refuses_openly => self.failure(),
            _ if self
                .known
                .trial
                .is_contradicted_at(self.controller.rate_control().get()) =>
            {
                self.acquit();
                self.failure()
            }
            Symptom::Failure if !self.known.trial.blames_load() => self.untried_failure(),
            Symptom::Failure | Symptom::Overload => self.ambiguous_error(),
        }
    }

    /// Handles an error that may be either a refusal or one that the site makes anyway.
    fn ambiguous_error(&mut self) -> Cause {
        let is_scattered =
            !self.known.noise.is_in_a_run() && self.controller.rate_control().has_chance_errors();
        // A site that refuses by failing is expected to do so above the estimate, so there one
        // failure is enough.
        let is_expected =
            self.known.trial.blames_load() && self.controller.rate_control().excess() > 0.0;
        let is_refusal = self.known.noise.ambiguous_error() || is_expected;
        let cap = self.check_for_cap(is_refusal);
        if let CapFinding::Unrelated | CapFinding::Suspected = cap {
            if !is_refusal {
                // A site that fails at a usual level as well may have failed above its cap by
                // chance.
                self.lessons
                    .extend((cap == CapFinding::Unrelated).then_some(Lesson::NoCap));
                self.lessons.push(Lesson::Unserved);
                return Cause::Chance;
            }
            // Slowing down has not stopped the errors. If they are few, the site makes them at any
            // rate.
            let is_usual = is_scattered && self.controller.rate_control().is_far_below_best();
            if is_usual
                && self
                    .known
                    .noise
                    .accept_as_usual(self.controller.rate_control().error_share(self.turn))
            {
                self.acquit();
                return Cause::Chance;
            }
        }
        self.limit_behind(cap)
    }

    /// Handles a closed connection or a 502 from a site that is not known to refuse that way.
    fn untried_failure(&mut self) -> Cause {
        // One failure alone raises no suspicion of a cap, since most sites fail now and then.
        let may_be_cap =
            self.known.noise.has_just_failed() || !self.controller.window_control().grows_freely();
        if may_be_cap
            && let CapFinding::Confirmed | CapFinding::AlreadyKnown = self.check_for_cap(false)
        {
            return Cause::Concurrency;
        }
        self.known.trial.failed(self.turn.sent_at);
        if !self.known.noise.failure() {
            return Cause::Chance;
        }
        if !self.known.trial.presume_lockout() {
            return self.outage();
        }
        // The failures so far are taken for refusals, and so is this one.
        self.lessons.push(Lesson::NoOutage);
        self.known.noise = NoiseFilter::default();
        self.known.noise.ambiguous_error();
        self.ambiguous_error()
    }

    /// Handles an error that is no refusal.
    fn failure(&mut self) -> Cause {
        if self.known.noise.failure() {
            self.outage()
        } else {
            Cause::Chance
        }
    }

    fn outage(&mut self) -> Cause {
        self.lessons.push(Lesson::Outage);
        Cause::Outage
    }

    fn acquit(&mut self) {
        self.known.trial.acquit();
        self.lessons.push(Lesson::Spurious);
    }

    /// A slot is soon free again, so a refusal that asks for a long wait is not about concurrency.
    fn check_for_cap(&mut self, is_certain: bool) -> CapFinding {
        if self.wait.is_some_and(|wait| wait > LONG_PAUSE) {
            return CapFinding::Unrelated;
        }
        let finding = self
            .controller
            .window_control()
            .cap_behind(self.turn, is_certain);
        self.lessons.push(Lesson::Cap(finding));
        finding
    }

    /// Names the limit that caused a refusal, and drops the other one if the refusal rules it out.
    fn limit_behind(&mut self, cap: CapFinding) -> Cause {
        match cap {
            CapFinding::Unrelated => {
                self.lessons.push(Lesson::NoCap);
                Cause::Rate
            }
            CapFinding::Suspected => Cause::Rate,
            CapFinding::Confirmed => {
                self.lessons.push(Lesson::Spurious);
                Cause::Concurrency
            }
            CapFinding::AlreadyKnown => Cause::Concurrency,
        }
    }
}
