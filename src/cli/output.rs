//! What the commands print.

use std::fmt::Display;
use std::io::Write;

/// A line on standard error. `eprintln!` would panic if that is closed.
pub fn tell(message: impl Display) {
    _ = writeln!(std::io::stderr(), "politeproxy: {message}");
}

/// Writes to standard output. False once its reader has gone, as `head` does.
pub fn show(text: impl Display) -> bool {
    write!(std::io::stdout(), "{text}")
        .and_then(|()| std::io::stdout().flush())
        .is_ok()
}
