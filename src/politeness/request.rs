//! What a host knows of a request: what it asks for, the lanes that it draws on, and its permit.

use std::sync::Arc;

use http::uri::PathAndQuery;
use serde::{Deserialize, Serialize};

use super::capacity::{Charge, Timing};
use super::controller::Turn;
use super::{Cause, Limits, RobotsRole, Seconds};
use crate::net::credential::Credential;

/// Names one of a host's lanes. The text is the lane's name within the host, such as
/// `path:/search`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LaneId {
    /// Every request draws on it.
    Main,
    /// A rule gives these paths a pace of their own.
    Path(Arc<str>),
    /// The site publishes this limit.
    Quota(Arc<str>),
    /// Only this section of the site refuses.
    Part(Arc<str>),
}

impl LaneId {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Main => None,
            Self::Path(name) | Self::Quota(name) | Self::Part(name) => Some(name),
        }
    }

    /// Whether responses made the lane, so that its ceilings are not the user's.
    pub fn is_learned(&self) -> bool {
        matches!(self, Self::Quota(_) | Self::Part(_))
    }
}

/// What decides a request's learned lanes. A tunnel has neither.
#[derive(Clone, Default)]
pub struct Asked {
    pub path: Option<PathAndQuery>,
    pub credential: Option<Credential>,
}

#[derive(Clone)]
pub struct HostRequest {
    pub limits: Limits,
    /// The lanes that rules give it, narrowest first.
    pub paths: Vec<(LaneId, Limits)>,
    pub asked: Asked,
}

impl HostRequest {
    /// A request that draws on the main lane alone.
    pub fn plain(limits: Limits) -> Self {
        Self {
            limits,
            paths: Vec::new(),
            asked: Asked::default(),
        }
    }
}

/// The lanes that a request draws on, and its limits in each. Requests with the same draw share a
/// queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    pub main: Limits,
    /// Narrowest first.
    pub lanes: Vec<(LaneId, Limits)>,
}

impl Draw {
    /// Narrowest first, and so the main lane last.
    pub fn all(&self) -> impl Iterator<Item = (&LaneId, Limits)> {
        let others = self.lanes.iter().map(|(id, limits)| (id, *limits));
        others.chain([(&LaneId::Main, self.main)])
    }

    pub fn limits_in(&self, lane: &LaneId) -> Option<Limits> {
        self.all()
            .find(|(id, _)| *id == lane)
            .map(|(_, limits)| limits)
    }

    /// Validates a draw that another instance has sent.
    pub fn is_sound(&self) -> bool {
        let is_repeated = |index: usize| {
            self.all()
                .skip(index + 1)
                .any(|(id, _)| *id == self.lanes[index].0)
        };
        self.all().all(|(_, limits)| limits.are_sound()) && !(0..self.lanes.len()).any(is_repeated)
    }
}

/// What an attempt asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptTarget {
    /// A hash that is the same in every instance.
    pub url: u64,
    /// Requests with a body often share one URL, which then says nothing about what is asked for.
    pub has_body: bool,
    /// Whether an earlier attempt of the same request has failed.
    pub is_retry: bool,
}

/// The right to one attempt: a turn in each of its request's lanes.
pub struct PermitState {
    pub request: HostRequest,
    pub main: Turn,
    /// Narrowest first.
    pub(super) lanes: Vec<(LaneId, Turn)>,
    /// Identifies the permit to a fleet's leader.
    pub(super) id: u64,
    /// Whether the host was in a group when the permit was given.
    pub in_group: bool,
    /// Set before the request is written. A tunnel has none.
    pub target: Option<AttemptTarget>,
    /// Whether the circuit breaker takes its outcome for the check.
    pub is_check: bool,
    pub(super) is_answered: bool,
    /// What the judge has made of its outcome.
    pub cause: Cause,
    pub charge: Charge,
    /// Set once a page has been served. The driver adds its body's time.
    pub timing: Option<Timing>,
}

impl PermitState {
    pub fn sent_at(&self) -> Seconds {
        self.main.sent_at
    }

    pub fn is_written(&self) -> bool {
        self.main.number > 0
    }

    pub fn role(&self) -> RobotsRole {
        self.request.limits.role
    }

    /// robots.txt is a small static file, so its response says nothing about the pace or the ban
    /// that pages meet.
    pub fn is_for_a_page(&self) -> bool {
        self.role() != RobotsRole::Robots
    }

    pub fn is_retry(&self) -> bool {
        self.target.is_some_and(|target| target.is_retry)
    }

    /// The target, if its URL says which page is asked for.
    pub(super) fn page(&self) -> Option<AttemptTarget> {
        self.target
            .filter(|target| !target.has_body && self.is_for_a_page())
    }

    /// Narrowest first, and so the main lane last.
    pub fn turns(&self) -> impl Iterator<Item = (&LaneId, &Turn)> {
        let others = self.lanes.iter().map(|(id, turn)| (id, turn));
        others.chain([(&LaneId::Main, &self.main)])
    }

    pub(super) fn turns_mut(&mut self) -> impl Iterator<Item = (&LaneId, &mut Turn)> {
        let others = self.lanes.iter_mut().map(|(id, turn)| (&*id, turn));
        others.chain([(&LaneId::Main, &mut self.main)])
    }
}
