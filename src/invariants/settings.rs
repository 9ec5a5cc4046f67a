//! The input is a settings file.

use crate::net::origin::{Origin, Scheme};
use crate::settings::{RequestFacts, Settings, Sources};

pub fn check(input: &[u8]) {
    // A pool's `file` would be read, and could be any file of this machine.
    if memchr::memmem::find(input, b"file").is_some() {
        return;
    }
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, input).expect("it can be written");
    let sources = Sources {
        file: Some(file.path().into()),
        ..Sources::default()
    };
    let Ok(settings) = Settings::load(&sources) else {
        return;
    };
    let origin = Origin::parse(Scheme::Https, "a.test").expect("it is an origin");
    let (_, budgets) = settings
        .rules
        .resolve(&RequestFacts::of_path(&origin, Some("/search")));
    assert!(budgets.iter().all(|budget| budget.limits.are_sound()));
}
