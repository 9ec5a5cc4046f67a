//! What a response causes.

use rand::Rng;

use super::Gate;
use crate::politeness::controller::Blame;
use crate::politeness::quota::Allowance;
use crate::politeness::remote::Event;
use crate::politeness::{Cause, Role, Seconds, Sighting, Ticket};
use crate::signal::{Kind, Signal};

/// The pause after a refusal that names no wait. Most limiters have room again by then.
const FIRST_BACKOFF: Seconds = 0.6;
/// After a backoff one request goes ahead, by this many times a refusal's latency, in case the site still refuses.
const SCOUT_LEAD: f64 = 1.5;

impl<W> Gate<W> {
    pub fn report(&mut self, ticket: &Ticket, signal: &Signal, now: Seconds, random: &mut impl Rng) {
        if self.passes_on(ticket, now, || Event::answered(signal)) {
            return self.react_as_follower(ticket, signal, now, random);
        }
        if let Some(quota) = &signal.quota {
            let allowance = Allowance::update(self.allowance, ticket, quota, self.limits.max_pause, now);
            let is_shared = std::mem::take(&mut self.is_successor) || self.ration.is_some();
            self.allowance = Some(if is_shared { allowance.with_nothing_up_front() } else { allowance });
        } else if signal.kind == Kind::Served {
            self.allowance.take_if(|allowance| allowance.has_lapsed(ticket));
        }
        let has_outrun_quota = self.allowance.zip(signal.quota).is_some_and(|(known, told)| known.is_outrun(&told));
        // One incident, one reaction: a request sent before the last one says nothing new.
        let is_news = ticket.sent_at > self.last_incident;
        let blame = match signal.kind {
            Kind::Served if ticket.role == Role::Robots => Blame::Chance,
            Kind::Served if is_news && has_outrun_quota => Blame::Rate,
            Kind::Served => {
                self.retries.earn();
                if is_news {
                    self.pause.forgive();
                }
                self.controller.served(ticket, is_news, &self.limits, now);
                Blame::Chance
            }
            Kind::Throttled | Kind::Unavailable | Kind::Failed if is_news => self.controller.blame(ticket, signal),
            _ => Blame::Chance,
        };
        self.pause_for(ticket, signal, blame, now, random);
        if blame != Blame::Chance {
            (self.last_incident, self.learned_at) = (now, now);
        }
        if blame == Blame::Rate {
            self.controller.cut_rate(ticket, self.pause.owed().1.max(now));
        }
    }

    /// The steward does the learning. A wait that the site names is obeyed at once, whatever becomes of the report.
    fn react_as_follower(&mut self, ticket: &Ticket, signal: &Signal, now: Seconds, random: &mut impl Rng) {
        if signal.kind == Kind::Served {
            self.retries.earn();
        }
        // The steward knows a quota's reset more exactly than one response tells it.
        if !(signal.is_reset && signal.kind == Kind::Served) {
            self.pause_for(ticket, signal, Blame::Chance, now, random);
        }
    }

    fn pause_for(&mut self, ticket: &Ticket, signal: &Signal, blame: Blame, now: Seconds, random: &mut impl Rng) {
        let longest = self.limits.max_pause;
        // Many responses have narrowed this down, where this one's is a whole number.
        let known_reset = self.allowance.and_then(|allowance| allowance.resets_at);
        match (signal.wait.filter(|_| signal.kind != Kind::Deferred), known_reset) {
            (Some(_), Some(reset)) if signal.is_reset && signal.kind == Kind::Served => {
                self.pause.extend(reset, Cause::Quota)
            }
            (Some(wait), _) => {
                let cause = if signal.is_reset { Cause::Quota } else { Cause::RetryAfter };
                self.pause.obey(wait.min(longest), cause, now, random);
            }
            // A smaller window is all that a busy slot asks for.
            _ if blame == Blame::Chance || blame == Blame::Concurrency && signal.kind == Kind::Unavailable => {}
            _ => {
                self.pause.back_off(FIRST_BACKOFF, longest, now, random);
                self.scout_lead = Some(((now - ticket.sent_at) * SCOUT_LEAD).min(FIRST_BACKOFF));
            }
        }
    }

    pub fn watch(&mut self, ticket: &Ticket, sighting: Sighting, now: Seconds) {
        if let Some(cooldown) = ticket.cooldown {
            self.passes_on(ticket, now, || Event::Seen(sighting));
            self.breaker.watch(sighting, ticket.sent_at, cooldown, now);
        }
    }

    /// A tunnel shows that the site is up, and nothing of its limits.
    pub fn report_tunnel(&mut self, ticket: &Ticket, now: Seconds) {
        self.passes_on(ticket, now, || Event::Tunnelled);
        self.pause.forgive();
        self.controller.recover();
    }
}
