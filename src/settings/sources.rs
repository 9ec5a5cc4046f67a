//! What a command was given: its flags, keywords, variables and settings file.

use std::path::PathBuf;

use super::assignment::Assignment;

pub const ENV_PREFIX: &str = "POLITEPROXY";

/// Everything that settings come from.
#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// Dotted keys and their values.
    pub flags: Vec<(&'static str, String)>,
    pub assignments: Vec<Assignment>,
    /// Host patterns, each with its `max_rate`.
    pub host_rates: Vec<(String, String)>,
    pub keywords: Vec<(String, config::Value)>,
    pub environment: Vec<(String, String)>,
}

impl Sources {
    /// The dotted keys that the command line sets.
    fn keys_of_flags(&self) -> impl Iterator<Item = &str> {
        let assigned = self.assignments.iter().map(|one| one.key.as_str());
        self.flags.iter().map(|(key, _)| *key).chain(assigned)
    }

    /// Whether a flag or a keyword sets what a daemon that is running already would not heed.
    pub fn asks_more_of_a_daemon(&self) -> bool {
        const OF_THE_COMMAND: [&str; 6] = [
            "listen",
            "admin",
            "state_dir",
            "hooks",
            "log.format",
            "access.admin_token",
        ];
        let keywords = self.keywords.iter().map(|(key, _)| key.as_str());
        let mut keys = self.keys_of_flags().chain(keywords);
        !self.host_rates.is_empty() || keys.any(|key| !OF_THE_COMMAND.contains(&key))
    }

    pub fn has_flag_for(&self, key: &str) -> bool {
        self.keys_of_flags().any(|given| given == key)
    }

    pub fn settings_file(&self) -> Option<PathBuf> {
        let named = self
            .environment
            .iter()
            .find(|(key, path)| *key == format!("{ENV_PREFIX}_CONFIG") && !path.is_empty());
        self.file.clone().or(named.map(|(_, path)| path.into()))
    }
}
