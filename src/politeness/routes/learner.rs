//! Keeps one host's layout up to date from its responses.

use super::groups::Membership;
use super::layout::Layout;
use super::parts::{Part, PartFinder, Refusal};
use super::quotas::{MAX_QUOTAS, QuotaId};
use super::servers::Server;
use crate::politeness::section::Section;
use crate::politeness::{LaneId, Seconds};
use crate::signal::NameSource;

/// Each new route is saved and sent to the fleet, and may make a lane. A host gets `MAX_QUOTAS` at
/// once, and then one in this time, however many keys and paths its clients think of.
const ROUTE_GAP: Seconds = 5.0;
/// A slow part is probed too seldom to notice that its limit has gone, and the host's own refusals
/// keep it down. So it is retested after this many refusals elsewhere, and after twice as many each
/// time.
const FIRST_RETEST: u32 = 8;

#[derive(Debug, smart_default::SmartDefault)]
pub struct Learner {
    layout: Layout,
    has_changed: bool,
    parts: PartFinder,
    trials: Vec<Trial>,
    /// When all the routes added so far will have been paid for.
    #[default(f64::NEG_INFINITY)]
    routes_paid_at: Seconds,
}

/// How a part has fared.
#[derive(Debug)]
struct Trial {
    section: Section,
    is_convincing: bool,
    /// The refusals elsewhere since the last retest, and how many call for the next.
    spared: u32,
    retest_at: u32,
}

/// A response's word on its quota, with the name made safe to show and the site's partition key
/// hashed.
pub struct ToldQuota {
    pub name: String,
    pub source: NameSource,
    pub partition: Option<String>,
    pub is_refused: bool,
}

impl Learner {
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Takes over a layout from disk or from another instance.
    pub fn adopt(&mut self, layout: Layout) {
        self.layout = layout;
        self.trials.retain(|trial| {
            self.layout
                .parts
                .iter()
                .any(|part| part.section == trial.section)
        });
    }

    /// Whether the layout has changed since the last call.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Returns the quota that a response belongs to. `None` if the next such request would not draw
    /// on it, for want of room, and so the host must keep it.
    pub fn quota_told(
        &mut self,
        credential: &str,
        section: &Section,
        told: ToldQuota,
        is_paused: impl Fn(&QuotaId) -> bool,
        now: Seconds,
    ) -> Option<QuotaId> {
        let is_misplaced =
            self.layout
                .quotas
                .guessed_for(credential)
                .any(|guess| match &told.partition {
                    Some(partition) => guess.owner != *partition,
                    None => !told.is_refused && !is_paused(guess),
                });
        if is_misplaced && self.pay_for_route(now) {
            self.layout.quotas.set_for_new_credentials(None);
            self.has_changed = true;
        }
        let routes = &self.layout.quotas;
        let is_new_credential = routes.find(credential, section).is_none();
        let quota = routes.identify(
            credential,
            section,
            told.name,
            told.source,
            told.partition.clone(),
        );
        // Both quotas may apply, so the section stays with the one that has asked it to wait.
        if routes
            .last_seen(credential, section)
            .is_some_and(|last| *last != quota && is_paused(last))
        {
            return routes.has(&quota).then_some(quota);
        }
        // A site that counts by address or by account refuses a new credential as soon as an older
        // one is spent.
        let is_spent_by_another = |other: &QuotaId| other.name == quota.name && is_paused(other);
        let is_counted_with_others = match told.partition {
            Some(_) => routes.is_used_by_another(&quota, credential),
            None => told.is_refused && routes.quotas().any(is_spent_by_another),
        };
        self.add_route(credential, section, Some(&quota), now);
        if is_new_credential && is_counted_with_others && self.pay_for_route(now) {
            self.layout
                .quotas
                .set_for_new_credentials(Some((section, &quota)));
            self.has_changed = true;
        }
        (self.layout.quotas.find(credential, section) == Some(&quota)).then_some(quota)
    }

    /// For a fresh page that said nothing of a quota.
    pub fn no_quota_told(&mut self, credential: &str, section: &Section, now: Seconds) {
        self.add_route(credential, section, None, now);
    }

    pub fn answered(&mut self, section: &Section, now: Seconds) {
        self.parts.answered(section, now);
    }

    /// Notes a refusal that no quota or rule explains. `learned_rate` gives a part's, or with
    /// `None` the host's. Returns whether the host's past refusals are now put down to a part.
    pub fn refused(
        &mut self,
        section: &Section,
        refusal: Refusal,
        learned_rate: impl Fn(Option<&Part>) -> Option<f64>,
        sent_at: Seconds,
        now: Seconds,
    ) -> bool {
        if !self.parts.refused(section, refusal, sent_at, now) {
            return false;
        }
        if self.layout.part_of(section).is_none() && refusal.is_plain {
            self.doubt_parts(&learned_rate, now);
        }
        self.review_parts(now)
    }

    /// The same for a page, which may be the first sign that the host has a rest.
    pub fn served(&mut self, section: &Section, now: Seconds) -> bool {
        self.parts.is_rest(section, &self.layout.parts, now) && self.review_parts(now)
    }

    /// The lanes of the parts whose limits are due to be retested.
    pub fn take_retests(&mut self) -> Vec<LaneId> {
        let due = self
            .trials
            .iter_mut()
            .filter(|trial| trial.spared >= trial.retest_at)
            .filter_map(|trial| {
                trial.spared = 0;
                trial.retest_at = trial.retest_at.saturating_mul(2);
                self.layout
                    .parts
                    .iter()
                    .find(|part| part.section == trial.section)
                    .map(Part::lane)
            });
        due.collect()
    }

    /// Whether enough refusals have fallen in the part that holds `section` to leave the host out
    /// of them.
    pub fn is_convinced(&self, section: &Section) -> bool {
        let part = self.layout.part_of(section);
        part.is_some_and(|part| {
            self.trials
                .iter()
                .any(|trial| trial.section == part.section && trial.is_convincing)
        })
    }

    pub fn set_server(&mut self, server: Option<Server>) {
        self.has_changed |= self.layout.server != server;
        self.layout.server = server;
    }

    pub fn set_group(&mut self, membership: Option<Membership>) {
        self.has_changed |= self.layout.group != membership;
        self.layout.group = membership;
    }

    /// Drops the parts whose lanes are needless, and likewise the quotas once there are many.
    pub fn tidy(&mut self, is_needless: impl Fn(&LaneId) -> bool) {
        let size = self.layout.size();
        let Layout { quotas, parts, .. } = &mut self.layout;
        parts.retain(|part| !is_needless(&part.lane()));
        if quotas.is_crowded() {
            quotas.forget(|quota| is_needless(&quota.lane()));
        }
        self.has_changed |= self.layout.size() != size;
    }

    fn review_parts(&mut self, now: Seconds) -> bool {
        let Some(refused) = self.parts.latest_refusal().cloned() else {
            return false;
        };
        if let Some(part) = self.parts.suspect(&self.layout.parts, now) {
            let wider = self.layout.part_of(&refused).cloned();
            self.layout
                .parts
                .retain(|known| Some(known) != wider.as_ref());
            self.layout.parts.push(part);
            self.has_changed = true;
        }
        let is_only = self.layout.parts.len() == 1;
        let part = self
            .layout
            .part_of(&refused)
            .filter(|part| self.parts.is_convinced_of(part, is_only, now));
        let Some(section) = part.map(|part| part.section.clone()) else {
            return false;
        };
        !std::mem::replace(&mut self.trial(&section).is_convincing, true)
    }

    /// A refusal outside every part is what one limit for the whole host would cause.
    fn doubt_parts(&mut self, learned_rate: impl Fn(Option<&Part>) -> Option<f64>, now: Seconds) {
        for part in self.layout.parts.clone() {
            let is_borne_out = part.is_borne_out(learned_rate(Some(&part)), learned_rate(None));
            if is_borne_out {
                self.trial(&part.section).spared += 1;
            } else {
                self.layout.parts.retain(|known| *known != part);
                self.trials.retain(|trial| trial.section != part.section);
                self.parts.note_wrong_guess(now);
                self.has_changed = true;
            }
        }
    }

    fn trial(&mut self, section: &Section) -> &mut Trial {
        self.trials.retain(|trial| {
            self.layout
                .parts
                .iter()
                .any(|part| part.section == trial.section)
        });
        let index = self
            .trials
            .iter()
            .position(|trial| trial.section == *section)
            .unwrap_or_else(|| {
                self.trials.push(Trial {
                    section: section.clone(),
                    is_convincing: false,
                    spared: 0,
                    retest_at: FIRST_RETEST,
                });
                self.trials.len() - 1
            });
        &mut self.trials[index]
    }

    fn add_route(
        &mut self,
        credential: &str,
        section: &Section,
        quota: Option<&QuotaId>,
        now: Seconds,
    ) {
        if self.layout.quotas.is_news(credential, section, quota) && self.pay_for_route(now) {
            self.layout.quotas.add(credential, section, quota.cloned());
            self.has_changed = true;
        }
    }

    fn pay_for_route(&mut self, now: Seconds) -> bool {
        let paid_at = self.routes_paid_at.max(now) + ROUTE_GAP;
        let can_pay = paid_at <= now + MAX_QUOTAS as f64 * ROUTE_GAP;
        if can_pay {
            self.routes_paid_at = paid_at;
        }
        can_pay
    }
}
