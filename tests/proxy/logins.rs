//! NTLM and Negotiate, which log in a connection.

use std::cell::RefCell;

use crate::support::*;

/// Both the challenge and the login belong to one connection, which has a thread of its own. It may
/// act as an exit.
fn intranet(tls: Option<std::sync::Arc<rustls::ServerConfig>>) -> Site {
    thread_local!(static LOGIN: RefCell<(String, bool)> = RefCell::default());
    Site::scripted_on("127.0.0.1", tls, |request, wire| {
        let token = request
            .header("authorization")
            .and_then(|value| value.split_once(' ')?.1.split_once('-'));
        LOGIN.with_borrow_mut(|(user, is_in)| {
            match token {
                Some(("hello", name)) => {
                    *user = name.into();
                    *is_in = false;
                }
                Some((_, name)) => *is_in = user == name,
                None => {}
            }
            wire.send(match is_in {
                true => page(
                    "Cache-Control: public, max-age=600\r\n",
                    &format!("account of {user}"),
                ),
                false => reply(401, "WWW-Authenticate: Basic realm=a, Negotiate\r\n"),
            })
        })
    })
}

fn ask(wire: &mut Wire, url: &str, authorization: &str) -> Message {
    let field = if authorization.is_empty() {
        String::new()
    } else {
        format!("Authorization: {authorization}\r\n")
    };
    wire.ask(format!("GET {url} HTTP/1.1\r\nHost: site\r\n{field}\r\n"))
}

/// Two clients log in at the same time, and a third never does.
fn assert_kept_apart(connect: impl Fn() -> Wire, url: &str) {
    let mut clients =
        [("NTLM", "ann"), ("negotiate", "bob")].map(|(scheme, name)| (connect(), scheme, name));
    for (step, status) in [("hello", 401), ("proof", 200)] {
        for (wire, scheme, name) in &mut clients {
            assert_eq!(
                ask(wire, url, &format!("{scheme} {step}-{name}")).status(),
                status
            );
        }
    }
    for _ in 0..3 {
        for (wire, _, name) in &mut clients {
            assert_eq!(ask(wire, url, "").text(), format!("account of {name}"));
            assert_eq!(ask(&mut connect(), url, "").status(), 401);
        }
    }
    drop(clients);
    assert_eq!(ask(&mut connect(), url, "").status(), 401);
}

#[test]
fn a_login_and_its_pages_stay_with_their_client() {
    let ca = SiteCa::new();
    let daemon = Daemon::start(&(FAST.replace("'off'", "'1h'") + &ca.trusted()));
    let plain = intranet(None);
    let secure = intranet(ca.certify("127.0.0.1"));
    assert_kept_apart(|| daemon.wire(), &plain.url("/"));
    assert_kept_apart(
        || {
            daemon
                .connect(secure.address)
                .start_tls("127.0.0.1", &daemon.ca_pem())
        },
        "/",
    );
    assert_eq!(
        daemon.get(&plain.url("/")).header("proxy-support"),
        Some("Session-Based-Authentication")
    );
}

#[test]
fn a_login_keeps_its_exit_and_connection_in_a_pool_that_reuses_none() {
    let exits = [intranet(None), intranet(None), intranet(None)];
    let list: Vec<_> = exits.iter().map(|exit| exit.url("")).collect();
    let daemon = Daemon::start(&format!(
        "{FAST}pool = 'p'\n[[pools]]\nname = 'p'\nproxies = {list:?}\nreuse = false"
    ));
    assert_kept_apart(|| daemon.wire(), "http://site.invalid/");
}
