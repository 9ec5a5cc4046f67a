//! Logs go to standard error, a line each, as text or JSON.

use crate::settings::LogSettings;

pub fn start(settings: &LogSettings) {
    let logger = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(settings.level)
        .with_target(false)
        // The logger would report a closed standard error on standard error, and panic.
        .log_internal_errors(false);
    if settings.json { logger.json().flatten_event(true).init() } else { logger.init() }
}
