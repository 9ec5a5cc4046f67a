//! Interim responses while a request is held.

use crate::support::*;

#[test]
fn only_a_known_client_on_http_1_1_is_told_to_keep_waiting() {
    let site = Site::replying(&[&reply(429, "Retry-After: 3\r\n"), OK]);
    let daemon = Daemon::start(FAST);
    let clients = [
        ("1.1", "python-httpx/0.29", true),
        ("1.0", "python-httpx/0.29", false),
        ("1.1", "node", false),
    ];
    let wires = clients.map(|(version, agent, _)| {
        let mut wire = daemon.wire();
        wire.send(format!(
            "GET {} HTTP/{version}\r\nHost: site\r\nUser-Agent: {agent}\r\n\r\n",
            site.url("/")
        ));
        eventually(|| daemon.metric("host_pause_seconds", "") > 0.0);
        wire
    });
    for (mut wire, (_, _, is_told)) in wires.into_iter().zip(clients) {
        let mut interims = 0;
        let page = std::iter::from_fn(|| wire.message()).find(|message| {
            interims += u32::from(message.status() == 100);
            message.status() != 100
        });
        assert_eq!((page.unwrap().text(), interims > 0), ("ok".into(), is_told));
    }
}
