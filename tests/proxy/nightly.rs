use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::support::*;

#[test]
fn with_a_cache_of_zero_each_run_asks_what_has_changed() {
    let night = Arc::new(AtomicU32::new(0));
    let today = night.clone();
    let site = Site::scripted(move |request, wire| {
        let night = today.load(SeqCst);
        let version = if request.target() == "/news" {
            night
        } else {
            0
        };
        let tag = format!("\"v{version}\"");
        let fields = format!("ETag: {tag}\r\nCache-Control: max-age=86400\r\n");
        wire.send(match request.target() {
            "/coming" if night == 0 => reply(404, "Cache-Control: max-age=86400\r\n"),
            _ if request.header("if-none-match") == Some(&tag) => {
                format!("HTTP/1.1 304 Not Modified\r\n{fields}\r\n")
            }
            path => page(&fields, &format!("{path} {version}")),
        })
    });
    let folder = tempfile::tempdir().unwrap();
    let crawl = || {
        let settings = format!("{UNPACED}robots = 'ignore'");
        let run = Run::start(command(folder.path(), &settings).args(["run", "--cache", "0"]));
        let pages = ["/a", "/b", "/news", "/coming"].map(|path| run.get(&site.url(path)).text());
        (pages, run.finish())
    };
    assert!(!crawl().1.contains("from the cache"));
    night.store(1, SeqCst);
    let (pages, summary) = crawl();
    assert_eq!(pages, ["/a 0", "/b 0", "/news 1", "/coming 0"]);
    assert!(
        summary.contains("pages from the cache: 2 of 4 (2 unchanged, 0 hits)"),
        "{summary}"
    );
    assert_eq!(site.seen().len(), 8);
}
