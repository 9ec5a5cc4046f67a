//! What the parser asks of one table of the settings, noted as it reads.

use std::cell::RefCell;
use std::rc::Rc;

use config::{Map, Value, ValueKind};

use super::values::{Invalid, Parse};

#[derive(Clone, Default)]
pub struct Outline(Rc<RefCell<Asked>>);

#[derive(Default)]
pub struct Asked {
    pub keys: Vec<(&'static str, Content)>,
    pub required: Vec<&'static str>,
}

/// What a key holds.
pub enum Content {
    /// How its parser refuses a wrong value, which says what a right one is.
    Value(Option<Invalid>),
    Table(Outline),
    Tables(Outline),
}

impl Outline {
    pub fn note_value<T>(&self, key: &'static str, parse: Parse<T>) {
        // TOML has no nil, so no parser is written to take this.
        let nil = Value::new(None, ValueKind::Nil);
        let wrong = ValueKind::Table(Map::from([(String::new(), nil)]));
        self.note(key, Content::Value(parse(&wrong).err()));
    }

    /// Gives the outline of `[key]`.
    pub fn note_table(&self, key: &'static str) -> Self {
        let inner = Self::default();
        self.note(key, Content::Table(inner.clone()));
        inner
    }

    /// Gives the outline of each `[[key]]`.
    pub fn note_tables(&self, key: &'static str) -> Self {
        let inner = Self::default();
        self.note(key, Content::Tables(inner.clone()));
        inner
    }

    pub fn note_required(&self, key: &'static str) {
        self.0.borrow_mut().required.push(key);
    }

    pub fn into_asked(self) -> Asked {
        self.0.take()
    }

    fn note(&self, key: &'static str, content: Content) {
        self.0.borrow_mut().keys.push((key, content));
    }
}
