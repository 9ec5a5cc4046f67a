//! Learns how many requests a host takes at once, by additive increase and multiplicative decrease.

use super::latency::Verdict;
use crate::politeness::{PermitState, Seconds};

/// Recent requests whose concurrency is remembered.
const REMEMBERED: usize = 32;
/// A concurrency is a new high if no more than this many of them reached it.
const RARELY: usize = 2;
/// Pages at a suspected cap before one more slot is tried. Each confirmation multiplies it.
const FIRST_HOLD: f64 = 12.0;
const HOLD_GROWTH: f64 = 5.1;
/// The most, where a refusal costs no pause. Each second of pause adds this share.
const LONGEST_CAP_HOLD: f64 = 440.0;
const PAUSE_WEIGHT: f64 = 4.9;
/// Pages served above a suspected cap that clear the suspicion.
const CLEARED_AFTER: f64 = 3.6;
/// A slow site's window is cut to where it would take this many times its best, and at most by half.
const AIMED_FACTOR: f64 = 1.04;
const DEEPEST_CUT: f64 = 0.5;
/// Fast pages before a window that latency has cut grows again, and the share that it then grows by.
const CALM_HOLD: f64 = 20.0;
const CALM_GROWTH: f64 = 0.1;

#[derive(Debug)]
pub struct Window {
    size: u32,
    restraint: Restraint,
    /// Pages that filled the window since it last changed.
    served: f64,
    /// The concurrency of recent requests, as a ring.
    recent: [u16; REMEMBERED],
    next: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Restraint {
    None,
    Latency,
    /// The site refused more than `slots`. After `hold` pages at that size, one more is tried.
    Cap {
        slots: u32,
        hold: f64,
        is_confirmed: bool,
    },
}

/// Whether a refusal was for too many requests at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    No,
    Suspected,
    /// The suspicion has just been borne out.
    Found,
    Known,
}

impl Window {
    pub fn new(size: u32) -> Self {
        Self { size, restraint: Restraint::None, served: 0.0, recent: [0; REMEMBERED], next: 0 }
    }

    pub fn get(&self) -> u32 {
        self.size
    }

    pub fn is_free(&self) -> bool {
        self.restraint == Restraint::None
    }

    pub fn confirmed_cap(&self) -> Option<u32> {
        if let Restraint::Cap { slots, is_confirmed: true, .. } = self.restraint { Some(slots) } else { None }
    }

    pub fn recall(&mut self, slots: u32, trust: f64) {
        let slots = slots.clamp(1, u16::MAX.into());
        self.resize(slots, Restraint::Cap { slots, hold: LONGEST_CAP_HOLD * trust, is_confirmed: true });
    }

    pub fn is_held_by_latency(&self) -> bool {
        self.restraint == Restraint::Latency
    }

    /// Remembers a request's concurrency, and says whether it is a new high.
    pub fn note_level(&mut self, in_flight: u32) -> bool {
        let level = in_flight.try_into().unwrap_or(u16::MAX);
        let as_high = self.recent.iter().filter(|&&earlier| earlier >= level).count();
        self.recent[self.next] = level;
        self.next = (self.next + 1) % REMEMBERED;
        level > 1 && as_high <= RARELY
    }

    pub fn served(&mut self, permit: &PermitState, latency: Option<Verdict>, ceiling: u32) {
        let binds = permit.in_flight >= self.size;
        match (latency, self.restraint) {
            (Some(Verdict::Slow { load, factor }), _) => {
                let aim = (load * (AIMED_FACTOR / factor).max(DEEPEST_CUT)).round() as u32;
                self.resize(aim.min(self.size - 1), Restraint::Latency);
            }
            (Some(Verdict::NotOurs { load }), Restraint::Latency) => {
                self.resize(self.size.max(load as u32), Restraint::None)
            }
            (Some(Verdict::Fast), Restraint::Latency) if binds => {
                self.served += 1.0;
                if self.served >= CALM_HOLD {
                    self.resize(self.size + (f64::from(self.size) * CALM_GROWTH).max(1.0) as u32, Restraint::Latency);
                }
            }
            (Some(_), Restraint::None) if permit.filled_window => self.size += 1,
            (_, Restraint::Cap { slots, hold, is_confirmed }) if binds => {
                self.served += 1.0;
                let clearing = if is_confirmed { FIRST_HOLD } else { CLEARED_AFTER };
                if self.size < slots {
                    self.size += 1;
                } else if self.size == slots && self.served >= hold {
                    self.resize(slots + 1, self.restraint);
                } else if self.size > slots && self.served >= clearing {
                    self.restraint = Restraint::None;
                }
            }
            _ => {}
        }
        self.size = self.size.min(ceiling);
    }

    /// A refusal at a new high may be a cap, and is one if the very next try of that level is refused too.
    pub fn refused(&mut self, permit: &PermitState, pause: Seconds, is_sure: bool) -> Cap {
        // A level that was refused is no level that the site takes.
        if let Some(level) = self.recent.iter_mut().find(|level| u32::from(**level) == permit.in_flight) {
            *level = 0;
        }
        let longer = |hold: f64| (hold * HOLD_GROWTH).min(LONGEST_CAP_HOLD * (1.0 + pause * PAUSE_WEIGHT));
        let (cap, hold) = match self.restraint {
            Restraint::Cap { slots, hold, is_confirmed } => {
                let is_first_try = permit.in_flight > slots && self.served <= 1.0;

                match is_confirmed {
                    false if is_first_try => (Cap::Found, longer(hold)),
                    true if is_first_try || is_sure && permit.in_flight > slots => (Cap::Known, longer(hold)),
                    _ => (Cap::Suspected, FIRST_HOLD),
                }
            }
            _ => (Cap::Suspected, FIRST_HOLD),
        };
        if cap == Cap::Suspected && !permit.is_new_high {
            return Cap::No;
        }
        let slots = (permit.in_flight - 1).min(self.size).max(1);
        self.resize(slots, Restraint::Cap { slots, hold, is_confirmed: cap != Cap::Suspected });
        cap
    }

    /// A refusal below the cap shows that the rate is the limit after all.
    pub fn lift_cap(&mut self) {
        if let Restraint::Cap { .. } = self.restraint {
            self.restraint = Restraint::None;
        }
    }

    pub fn halve(&mut self) {
        self.lift_cap();
        self.resize(self.size / 2, self.restraint);
    }

    fn resize(&mut self, size: u32, restraint: Restraint) {
        (self.size, self.restraint, self.served) = (size.max(1), restraint, 0.0);
    }
}
