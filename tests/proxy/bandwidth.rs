use std::time::Instant;

use crate::support::http2::{self, Http2Client, Http2Site, Quirks};
use crate::support::*;

fn text(bytes: usize) -> String {
    (0..bytes)
        .map(|at| char::from(b'a' + (at % 23) as u8))
        .collect()
}

/// The path says how many bytes.
fn sized(request: &Message, _: usize) -> String {
    page(
        "",
        &text(
            request
                .target()
                .rsplit('/')
                .next()
                .unwrap()
                .parse()
                .unwrap_or(0),
        ),
    )
}

#[test]
fn large_and_small_responses_share_one_bandwidth_and_come_whole() {
    over_both_schemes(
        "max_bandwidth = '200kB/s'\ncache = 'off'",
        sized,
        |daemon, site| {
            let began = Instant::now();
            let sizes = [vec![150_000; 2], vec![2000; 50]].concat();
            let wires: Vec<_> = sizes
                .iter()
                .map(|size| daemon.begin_get(&site.url(&format!("/{size}")), ""))
                .collect();
            std::thread::scope(|scope| {
                for (mut wire, &size) in wires.into_iter().zip(&sizes) {
                    scope.spawn(move || assert!(wire.message().unwrap().text() == text(size)));
                }
            });
            assert!(began.elapsed().as_secs_f64() > 1.85);
            assert!(daemon.metric("host_held_seconds_total", "bandwidth") > 0.5);
            daemon.await_metric("site_bytes_total", 400_000.0);
        },
    );
}

#[test]
fn a_paths_bandwidth_slows_no_other_path() {
    let site = Site::scripted(|request, wire| wire.send(sized(request, 0)));
    let rule = "[[hosts]]\nmatch = '127.0.0.1'\npath = '/media/'\nmax_bandwidth = '1kB/s'";
    let daemon = Daemon::start(&format!("{FAST}start_concurrency = 8\n{rule}"));
    let _slow: Vec<_> = (0..12)
        .map(|_| daemon.begin_get(&site.url("/media/200000"), ""))
        .collect();
    daemon.await_metric("host_queued", 8.0);
    assert_eq!(daemon.get(&site.url("/200000")).body.len(), 200_000);
    eventually(|| daemon.host("127.0.0.1")["constraint"] == "bandwidth");
}

#[test]
fn a_tunnel_is_slowed_and_counted() {
    let site = Site::scripted(|request, wire| wire.send(sized(request, 0)));
    let daemon = Daemon::start(&format!(
        "{FAST}https = 'tunnel'\nmax_bandwidth = '100kB/s'"
    ));
    let began = Instant::now();
    let response = daemon
        .connect(site.address)
        .ask("GET /120000 HTTP/1.1\r\nHost: site\r\n\r\n");
    assert!(response.text() == text(120_000));
    assert!(began.elapsed().as_secs_f64() > 1.05);
    assert!((120_000.0..120_200.0).contains(&daemon.metric("site_bytes_total", "")));
}

#[test]
fn an_observed_host_is_not_slowed() {
    let site = Site::scripted(|request, wire| wire.send(sized(request, 0)));
    let daemon = Daemon::start(&format!("{FAST}observe = true\nmax_bandwidth = '1kB/s'"));
    assert_eq!(daemon.get(&site.url("/500000")).body.len(), 500_000);
    assert_eq!(daemon.metric("host_held_seconds_total", "bandwidth"), 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_holds_over_http2() {
    let ca = SiteCa::new();
    let site = Http2Site::start(&ca, Quirks::default(), |_, _, reply| {
        http2::answer(reply, text(120_000))
    })
    .await;
    let daemon = Daemon::start(&format!(
        "{FAST}max_bandwidth = '100kB/s'\n{}",
        ca.trusted()
    ));
    let client = Http2Client::connect(&daemon, site.address).await.unwrap();
    let began = Instant::now();
    let response = http2::whole(client.get("/")).await.unwrap();
    assert!(*response.body() == text(120_000).into_bytes());
    assert!(began.elapsed().as_secs_f64() > 1.05);
    daemon.await_metric("site_bytes_total", 120_000.0);
}

#[test]
fn a_daemon_that_comes_during_a_download_shares_the_bandwidth_even_in_tunnels() {
    let site = Site::scripted(|request, wire| wire.send(sized(request, 0)));
    let settings = format!("{FAST}https = 'tunnel'\nmax_bandwidth = '100kB/s'");
    let download = |daemon: &Daemon, bytes: usize| {
        let request = format!("GET /{bytes} HTTP/1.1\r\nHost: site\r\n\r\n");
        assert_eq!(daemon.connect(site.address).ask(request).body.len(), bytes);
    };
    let first = Daemon::start(&settings);
    let began = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| download(&first, 800_000));
        eventually(|| site.seen().len() == 1);
        download(
            &Daemon::start_in(first.folder.clone(), &settings, &[]),
            400_000,
        );
    });
    // Alone, the first would take 8 s. Each may take a second to hear of the other.
    assert!(began.elapsed().as_secs_f64() > 10.0);
}
