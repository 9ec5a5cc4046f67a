use crate::support::*;

fn through(exit: &Site) -> Daemon {
    Daemon::start_with(FAST, &[("POLITEPROXY_UPSTREAM", &format!("http://user:hunter%402@{}", exit.address))])
}

#[test]
fn a_plain_request_goes_to_the_exit_with_its_credentials_and_no_lookup() {
    let exit = Site::replying(&[OK]);
    assert_eq!(through(&exit).get("http://site.invalid/a?b").status(), 200);
    let expected = "GET http://site.invalid/a?b HTTP/1.1\r\nHost: site.invalid\r\nProxy-Authorization: Basic dXNlcjpodW50ZXJAMg==\r\n\r\n";
    assert_eq!(exit.seen()[0].head, expected);
}

#[test]
fn an_exits_407_is_not_the_scrapers_and_shows_no_secret() {
    let exit = Site::replying(&[&reply(407, "")]);
    let daemon = through(&exit);
    for url in ["http://site.invalid/", "https://site.invalid/"] {
        let response = daemon.get(url);
        assert_eq!(response.outcome(), (502, "upstream-proxy"));
        assert!(response.text().contains("credentials") && !(response.text() + &daemon.log()).contains("hunter"));
    }
    assert_eq!(daemon.metric("host_error_ratio", ""), 0.0);
}
