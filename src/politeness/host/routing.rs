//! Finds the lanes of a request, shows outcomes to what learns them, and opens and closes lanes to
//! match.

use super::HostState;
use crate::net::credential::Credential;
use crate::politeness::judge::Placement;
use crate::politeness::routes::{
    ANONYMOUS, COSTLY_WAIT, LONGEST_WORD, Layout, Learner, Membership, Part, QuotaId, Refusal,
    Section, ToldQuota, counted_id,
};
use crate::politeness::{
    Asked, Class, Draw, HostRequest, Lane, LaneId, Limits, Outcome, PermitState, Seconds,
};
use crate::signal::{NameSource, QuotaName, Scope, Signal};

/// The most policies that one quota is named after.
const MAX_QUOTA_NAMES: usize = 4;

impl<W> HostState<W> {
    pub fn layout(&self) -> Option<&Layout> {
        self.routes.as_deref().map(Learner::layout)
    }

    pub fn membership(&self) -> Option<&Membership> {
        self.layout()?.group.as_ref()
    }

    pub fn counts_a_quota(&self) -> bool {
        self.layout()
            .is_some_and(|layout| !layout.quotas.is_empty())
    }

    /// Whether the host itself has changed its layout since the last call.
    pub fn take_layout_change(&mut self) -> bool {
        std::mem::take(&mut self.has_new_layout)
    }

    /// Whether waiting requests have been moved to other queues since the last call.
    pub fn take_moves(&mut self) -> bool {
        std::mem::take(&mut self.has_moved_requests)
    }

    /// Takes over a layout from disk or from another instance.
    pub fn adopt_layout(&mut self, layout: Layout, now: Seconds) {
        self.routes.get_or_insert_default().adopt(layout);
        self.reroute(now);
    }

    pub fn set_membership(&mut self, membership: Option<Membership>, now: Seconds) {
        self.change_routes(now, |routes, _| routes.set_group(membership));
    }

    /// Drops the parts and quotas that are no longer needed, and then the lanes that nothing uses.
    pub fn tidy(&mut self, now: Seconds) {
        if self.routes.is_some() {
            for (id, lane) in &mut self.lanes.others {
                let is_in_use = matches!(id, LaneId::Quota(_)) && !lane.is_idle(now);
                lane.note_need(is_in_use, now);
            }
            self.change_routes(now, |routes, host| {
                routes.tidy(|id| host.lanes.get(id).is_some_and(|lane| lane.is_needless(now)));
            });
        }
        let in_layout: Vec<LaneId> = self.layout().into_iter().flat_map(Layout::lanes).collect();
        self.lanes.others.retain(|id, lane| {
            let stays =
                in_layout.contains(id) || self.queues.strictest(id).is_some() || !lane.is_idle(now);
            if !stays {
                self.judge.forget_lane(id);
            }
            stays
        });
    }

    /// A user's rule for a path takes the place of a learned part.
    pub(super) fn draw(&self, request: &HostRequest) -> Draw {
        let mut draw = Draw {
            main: Limits {
                claim: self.claim(request),
                ..request.limits
            },
            lanes: request.paths.clone(),
        };
        let has_lanes = |layout: &&Layout| !layout.quotas.is_empty() || !layout.parts.is_empty();
        let Some((layout, path)) = self
            .layout()
            .filter(has_lanes)
            .zip(request.asked.path.as_ref())
        else {
            return draw;
        };
        let section = Section::of(path.as_str());
        let owner = self.owner(&request.asked, layout.quotas.has_buckets());
        let quota = layout.quotas.find(&owner, &section).map(QuotaId::lane);
        let part = layout
            .part_of(&section)
            .filter(|_| request.paths.is_empty())
            .map(Part::lane);
        for id in quota.into_iter().chain(part) {
            draw.lanes.push((id, request.limits.for_a_lane()));
        }
        draw
    }

    /// False if responses have shown, since the permit was given, that its request belongs in other
    /// lanes.
    pub(super) fn is_rightly_routed(&self, permit: &PermitState) -> bool {
        let draw = self.draw(&permit.request);
        let has_its_lanes = draw
            .all()
            .map(|(id, _)| id)
            .eq(permit.turns().map(|(id, _)| id));
        has_its_lanes && permit.in_group == self.membership().is_some()
    }

    /// Learns which quota an outcome names, and says what else its attempt drew on.
    pub(super) fn place(
        &mut self,
        permit: &PermitState,
        section: Option<&Section>,
        outcome: &Outcome,
        scope: &Scope,
        now: Seconds,
    ) -> Placement {
        let mut placement = Placement {
            has_group: permit.in_group && self.membership().is_some(),
            reach: scope.reach,
            is_for_robots_txt: !permit.is_for_a_page(),
            ..Placement::default()
        };
        for (id, _) in &permit.lanes {
            match id {
                LaneId::Path(_) => placement.paths.push(id.clone()),
                LaneId::Part(_) => placement.part = Some(id.clone()),
                LaneId::Main | LaneId::Quota(_) => {}
            }
        }
        let Some(section) = section else {
            return placement;
        };
        placement.part_is_convincing = self
            .routes
            .as_ref()
            .is_some_and(|routes| routes.is_convinced(section));
        let Some(signal) = outcome.signal() else {
            return placement;
        };
        if let Some((quota, layout)) = self
            .learn_quota(permit, section, signal, scope, now)
            .zip(self.layout())
        {
            let has_siblings = scope.quota.as_ref().is_some_and(|name| name.has_siblings);
            placement.quota_is_narrower = signal.wait.is_some()
                && layout
                    .quotas
                    .is_narrower_than_host(&quota, section, has_siblings);
            placement.quota = Some(quota.lane());
        }
        placement
    }

    fn learn_quota(
        &mut self,
        permit: &PermitState,
        section: &Section,
        signal: &Signal,
        scope: &Scope,
        now: Seconds,
    ) -> Option<QuotaId> {
        let class = Class::of(signal.kind);
        let shows_no_quota = scope.is_fresh_page && class == Class::Page && permit.is_for_a_page();
        if scope.quota.is_none() && !(shows_no_quota && self.counts_a_quota()) {
            return None;
        }
        let asked = &permit.request.asked;
        let is_bucket = scope
            .quota
            .as_ref()
            .is_some_and(|quota| quota.source == NameSource::Bucket);
        let owner = self.owner(
            asked,
            is_bucket
                || self
                    .layout()
                    .is_some_and(|layout| layout.quotas.has_buckets()),
        );
        self.change_routes(now, |routes, host| {
            let Some(name) = &scope.quota else {
                routes.no_quota_told(&owner, section, now);
                return None;
            };
            let told = ToldQuota {
                name: host.safe_name(name, asked.credential),
                source: name.source,
                partition: name.partition.as_ref().map(|key| host.secret.hash(key)),
                is_refused: class == Class::Throttle,
            };
            let is_paused = |quota: &QuotaId| {
                host.lanes
                    .get(&quota.lane())
                    .and_then(|lane| lane.pause(now))
                    .is_some()
            };
            routes.quota_told(&owner, section, told, is_paused, now)
        })
    }

    /// `refusal` is set if the outcome may show that a part of the site has a limit.
    pub(super) fn learn_parts(
        &mut self,
        permit: &PermitState,
        section: &Section,
        outcome: &Outcome,
        refusal: Option<Refusal>,
        now: Seconds,
    ) {
        if !permit.request.paths.is_empty() || !permit.is_for_a_page() || permit.is_retry() {
            return;
        }
        let mut misled = Vec::new();
        self.change_routes(now, |routes, host| {
            routes.answered(section, now);
            let learned = |id: &LaneId| host.lanes.get(id).and_then(Lane::learned);
            let has_found_a_part = match refusal.filter(|_| host.lanes.main.limits().adaptive) {
                Some(refusal) => {
                    let rate =
                        |part: Option<&Part>| learned(&part.map_or(LaneId::Main, Part::lane))?.rate;
                    routes.refused(section, refusal, rate, permit.sent_at(), now)
                }
                None => outcome.is_served() && routes.served(section, now),
            };
            misled = routes.take_retests();
            misled.retain(|part| learned(part).is_some_and(|own| own.loss <= COSTLY_WAIT));
            misled.extend(has_found_a_part.then_some(LaneId::Main));
        });
        for id in &misled {
            self.note_misled(id);
        }
    }

    pub(super) fn change_routes<T>(
        &mut self,
        now: Seconds,
        change: impl FnOnce(&mut Learner, &Self) -> T,
    ) -> T {
        let mut routes = self.routes.take().unwrap_or_default();
        let result = change(&mut routes, self);
        let has_changed = routes.take_change();
        self.routes = Some(routes);
        if has_changed {
            self.has_new_layout = true;
            self.reroute(now);
        }
        result
    }

    /// Opens the layout's lanes, and moves each waiting request to the queue that it now belongs
    /// in.
    pub(super) fn reroute(&mut self, now: Seconds) {
        let limits = self.lanes.main.configured().for_a_lane();
        let learned = self.layout().into_iter().flat_map(Layout::lanes);
        let new: Vec<_> = learned
            .filter(|id| self.lanes.get(id).is_none())
            .map(|id| (id, limits))
            .collect();
        self.open_lanes(&new, now);
        let mut queues = std::mem::take(&mut self.queues);
        let moved = queues.take_where(|_, request, draw| self.draw(request) != *draw);
        self.queues = queues;
        self.has_moved_requests |= !moved.is_empty();
        for (position, waiter, request) in moved {
            self.enqueue(position, waiter, request, now);
        }
    }

    /// Whose count a request adds to, as text that is safe to save and show.
    fn owner(&self, asked: &Asked, has_buckets: bool) -> String {
        let counted = asked
            .path
            .as_ref()
            .filter(|_| has_buckets)
            .and_then(|path| counted_id(path.path()));
        match (asked.credential, counted) {
            (None, None) => ANONYMOUS.into(),
            owner => self.secret.hash(owner),
        }
    }

    /// A quota's name reaches disk, Redis, metrics and logs. One that is no plain word may hold a
    /// secret, and is hashed.
    fn safe_name(&self, quota: &QuotaName, sent: Option<Credential>) -> String {
        let is_plain = |name: &str| {
            (1..=LONGEST_WORD).contains(&name.len())
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
                && !sent.is_some_and(|credential| credential.is(name))
        };
        let safe = |name: &String| {
            if is_plain(name) {
                name.to_ascii_lowercase()
            } else {
                self.secret.hash(name)
            }
        };
        let mut names: Vec<String> = quota.names.iter().take(MAX_QUOTA_NAMES).map(safe).collect();
        names.sort();
        names.join("+")
    }
}
