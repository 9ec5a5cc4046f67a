//! Learns how many requests a host takes at once, by additive increase and multiplicative decrease.

use super::turn::Turn;

/// Requests. The concurrency of this many is remembered, to show which levels the site usually
/// takes.
const REMEMBERED: usize = 32;
/// Requests. A level is a new high if no more than this many of them reached it, as a few get past
/// a cap by luck.
const RARELY: usize = 2;
/// Pages. A site must serve this many in a row under one load before that load counts as safe.
pub const TRIAL_PAGES: f64 = 12.0;
/// Each refusal above a cap multiplies the pages before the next try by this, so that tries soon
/// become rare.
const HOLD_GROWTH: f64 = 5.0;
/// Pages. The most between tries, so that a cap that has been lifted is noticed.
const LONGEST_HOLD: f64 = 2000.0;

#[derive(Clone, Debug)]
pub struct WindowControl {
    size: u32,
    limit: WindowLimit,
    /// Pages that filled the window since it last changed.
    served: f64,
    /// The concurrency of recent requests, as a ring.
    recent: [u16; REMEMBERED],
    next: usize,
}

/// What keeps the window from growing freely.
#[derive(Clone, Copy, Debug, PartialEq)]
enum WindowLimit {
    None,
    /// The site refused more than `slots`. After `hold` pages at that size, one more is tried.
    Cap {
        slots: u32,
        hold: f64,
        is_confirmed: bool,
    },
}

/// Whether a refusal was for too many requests at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CapFinding {
    Unrelated,
    Suspected,
    /// This refusal confirms the suspicion.
    Confirmed,
    AlreadyKnown,
}

impl WindowControl {
    pub fn new(size: u32) -> Self {
        Self {
            size,
            limit: WindowLimit::None,
            served: 0.0,
            recent: [0; REMEMBERED],
            next: 0,
        }
    }

    pub fn recall(&mut self, slots: u32, trust: f64) {
        let slots = slots.clamp(1, u16::MAX.into());
        self.resize(
            slots,
            WindowLimit::Cap {
                slots,
                hold: LONGEST_HOLD * trust,
                is_confirmed: true,
            },
        );
    }

    pub fn get(&self) -> u32 {
        self.size
    }

    pub fn grows_freely(&self) -> bool {
        self.limit == WindowLimit::None
    }

    pub fn confirmed_cap(&self) -> Option<u32> {
        if let WindowLimit::Cap {
            slots,
            is_confirmed: true,
            ..
        } = self.limit
        {
            Some(slots)
        } else {
            None
        }
    }

    /// Remembers a request's concurrency, and marks the request if that is a new high.
    pub fn sent(&mut self, turn: &mut Turn) {
        let level = turn.in_flight.try_into().unwrap_or(u16::MAX);
        turn.is_new_high = level > 1
            && self
                .recent
                .iter()
                .filter(|&&earlier| earlier >= level)
                .count()
                <= RARELY;
        self.recent[self.next] = level;
        self.next = (self.next + 1) % REMEMBERED;
    }

    pub fn served(&mut self, turn: &Turn, ceiling: u32) {
        match self.limit {
            WindowLimit::None if turn.filled_window => self.size += 1,
            WindowLimit::Cap { slots, hold, .. } if turn.in_flight >= self.size => {
                self.served += 1.0;
                if self.size < slots {
                    self.size += 1;
                } else if self.size == slots && self.served >= hold {
                    self.resize(slots + 1, self.limit);
                } else if self.size > slots && self.served >= TRIAL_PAGES {
                    self.limit = WindowLimit::None;
                }
            }
            _ => {}
        }
        self.size = self.size.min(ceiling);
    }

    /// A refusal at a new high may be a cap, and is one if the very next try of that level is
    /// refused too. `is_certain` is false for an error that may be chance.
    pub fn cap_behind(&self, turn: &Turn, is_certain: bool) -> CapFinding {
        let is_first_try = self.served <= 1.0;
        match self.limit {
            WindowLimit::Cap {
                slots,
                is_confirmed,
                ..
            } if turn.in_flight > slots && (is_first_try || is_confirmed && is_certain) => {
                if is_confirmed {
                    CapFinding::AlreadyKnown
                } else {
                    CapFinding::Confirmed
                }
            }
            _ if turn.is_new_high => CapFinding::Suspected,
            _ => CapFinding::Unrelated,
        }
    }

    pub fn refused(&mut self, turn: &Turn, finding: CapFinding) {
        // A refused request does not show that the site takes its level.
        if let Some(level) = self
            .recent
            .iter_mut()
            .find(|level| u32::from(**level) == turn.in_flight)
        {
            *level = 0;
        }
        let hold = match (finding, self.limit) {
            (CapFinding::Unrelated, _) => return,
            (CapFinding::Confirmed | CapFinding::AlreadyKnown, WindowLimit::Cap { hold, .. }) => {
                (hold * HOLD_GROWTH).min(LONGEST_HOLD)
            }
            _ => TRIAL_PAGES,
        };
        let slots = (turn.in_flight - 1).min(self.size).max(1);
        self.resize(
            slots,
            WindowLimit::Cap {
                slots,
                hold,
                is_confirmed: finding != CapFinding::Suspected,
            },
        );
    }

    pub fn forget_cap(&mut self) {
        self.limit = WindowLimit::None;
    }

    pub fn halve(&mut self) {
        self.resize(self.size / 2, WindowLimit::None);
    }

    fn resize(&mut self, size: u32, limit: WindowLimit) {
        self.size = size.max(1);
        self.limit = limit;
        self.served = 0.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(window: &mut WindowControl, in_flight: u32) -> Turn {
        let mut turn = Turn::written(1, 0.0, in_flight);
        window.sent(&mut turn);
        turn
    }

    fn serve(window: &mut WindowControl) {
        let turn = send(window, window.get());
        window.served(&turn, 100);
    }

    fn refuse(window: &mut WindowControl) -> CapFinding {
        let turn = send(window, window.get());
        let finding = window.cap_behind(&turn, true);
        window.refused(&turn, finding);
        finding
    }

    fn pages_until_it_grows(window: &mut WindowControl) -> u32 {
        let size = window.get();
        let mut pages = 0;
        while window.get() == size && pages < 10_000 {
            serve(window);
            pages += 1;
        }
        pages
    }

    #[test]
    fn the_window_grows_only_while_it_is_full_and_up_to_its_ceiling() {
        let mut window = WindowControl::new(2);
        window.served(
            &Turn {
                filled_window: false,
                ..Turn::written(1, 0.0, 1)
            },
            100,
        );
        assert_eq!(window.get(), 2);
        for _ in 0..200 {
            serve(&mut window);
        }
        assert_eq!(window.get(), 100);
    }

    #[test]
    fn a_second_refusal_at_a_new_high_confirms_a_cap_which_is_then_tested_ever_more_rarely() {
        let mut window = WindowControl::new(6);
        assert_eq!(
            (refuse(&mut window), window.get(), window.confirmed_cap()),
            (CapFinding::Suspected, 5, None)
        );
        let first = pages_until_it_grows(&mut window);
        assert_eq!(
            (refuse(&mut window), window.confirmed_cap()),
            (CapFinding::Confirmed, Some(5))
        );
        let second = pages_until_it_grows(&mut window);
        assert_eq!(refuse(&mut window), CapFinding::AlreadyKnown);
        assert!(first < second && second < pages_until_it_grows(&mut window));
    }

    #[test]
    fn a_refusal_at_a_usual_level_is_no_cap() {
        let mut window = WindowControl::new(6);
        for _ in 0..10 {
            _ = send(&mut window, 6);
        }
        assert_eq!(
            (refuse(&mut window), window.get()),
            (CapFinding::Unrelated, 6)
        );
    }

    #[test]
    fn a_cap_is_dropped_once_the_site_serves_above_it() {
        let mut window = WindowControl::new(2);
        window.recall(5, 1.0);
        for _ in 0..2 {
            _ = pages_until_it_grows(&mut window);
        }
        assert!(window.grows_freely() && window.confirmed_cap().is_none());
    }
}
