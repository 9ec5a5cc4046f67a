//! Logs go to standard error, a line each, as text or JSON. A thread of their own writes them, so
//! that a reader who has stopped stops nothing else. tracing-appender bounds lines and not bytes,
//! and can block on standard output at exit.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::settings::LogSettings;

/// Lines beyond this are dropped. As much again may be on its way out.
const MAX_QUEUED_BYTES: usize = 2 << 20;
const FLUSH_TIME: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: Vec::new(),
    dropped: 0,
    is_writing: false,
});
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

pub fn start(settings: &LogSettings) -> io::Result<()> {
    std::thread::Builder::new()
        .name("log".into())
        .spawn(write_lines)?;
    let logger = tracing_subscriber::fmt()
        .with_writer(|| Enqueue)
        .with_max_level(settings.level)
        .with_target(false);
    if settings.json {
        logger.json().flatten_event(true).init()
    } else {
        logger.init()
    }
    Ok(())
}

/// Waits a moment at most for the queued lines to be written.
pub fn flush() {
    CHANGED.wait_while_for(
        &mut QUEUE.lock(),
        |queue| queue.is_writing || !queue.lines.is_empty(),
        FLUSH_TIME,
    );
}

/// The logger writes each line in one call.
struct Enqueue;

impl Write for Enqueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.lines.len() >= MAX_QUEUED_BYTES {
            queue.dropped += 1;
        } else {
            queue.lines.extend_from_slice(line);
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines() {
    loop {
        let (lines, dropped) = {
            let queue = &mut QUEUE.lock();
            queue.is_writing = false;
            CHANGED.notify_all();
            CHANGED.wait_while(queue, |queue| queue.lines.is_empty());
            queue.is_writing = true;
            (
                std::mem::take(&mut queue.lines),
                std::mem::take(&mut queue.dropped),
            )
        };
        if dropped > 0 {
            tracing::warn!(
                lines = dropped,
                "log lines were dropped, because standard error was not read in time"
            );
        }
        // One write for each line, so that a scraper which shares the stream never splits one.
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            _ = io::stderr().write_all(line);
        }
    }
}
