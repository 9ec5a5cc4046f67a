//! The lanes of one host.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Lane;
use crate::politeness::LaneId;

pub struct Lanes {
    pub main: Lane,
    /// In the order of their opening, so that no hasher's seed decides anything.
    pub(in crate::politeness) others: IndexMap<LaneId, Lane, RandomState>,
}

impl Lanes {
    pub(in crate::politeness) fn new(main: Lane) -> Self {
        Self {
            main,
            others: IndexMap::default(),
        }
    }

    pub fn get(&self, id: &LaneId) -> Option<&Lane> {
        if *id == LaneId::Main {
            Some(&self.main)
        } else {
            self.others.get(id)
        }
    }

    pub fn get_mut(&mut self, id: &LaneId) -> Option<&mut Lane> {
        if *id == LaneId::Main {
            Some(&mut self.main)
        } else {
            self.others.get_mut(id)
        }
    }

    /// The lane at this place in [`Self::iter`].
    pub fn id_at(&self, index: usize) -> Option<LaneId> {
        match index.checked_sub(1) {
            Some(index) => self.others.get_index(index).map(|(id, _)| id.clone()),
            None => Some(LaneId::Main),
        }
    }

    /// The main lane first.
    pub fn iter(&self) -> impl Iterator<Item = (&LaneId, &Lane)> {
        [(&LaneId::Main, &self.main)]
            .into_iter()
            .chain(&self.others)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&LaneId, &mut Lane)> {
        [(&LaneId::Main, &mut self.main)]
            .into_iter()
            .chain(&mut self.others)
    }
}

/// For a lane that a waiting request or a permit names. Such a lane is never closed.
impl std::ops::Index<&LaneId> for Lanes {
    type Output = Lane;

    fn index(&self, id: &LaneId) -> &Lane {
        self.get(id).expect("a lane stays open while it is in use")
    }
}

impl std::ops::IndexMut<&LaneId> for Lanes {
    fn index_mut(&mut self, id: &LaneId) -> &mut Lane {
        self.get_mut(id)
            .expect("a lane stays open while it is in use")
    }
}
