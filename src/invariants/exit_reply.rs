//! The input is what an exit answers when it is asked for a tunnel, be it by SOCKS5 or by CONNECT,
//! or what a site answers to an old TLS hello.

use std::io::Cursor;

use tokio::io::{join, sink};

use crate::net::origin::{Origin, Scheme};
use crate::net::stream::Stream;
use crate::upstream::parsers::{ConnectReply, connect, provider_error, socks_greet, socks_open};

pub fn check(input: &[u8]) {
    let exit = || -> Stream { Box::new(join(Cursor::new(input.to_vec()), sink())) };
    let site = Origin::parse(Scheme::Https, "a.test").expect("it is an origin");
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime");
    runtime.block_on(async {
        let mut stream = exit();
        let login = Some(["me".into(), "secret".into()]);
        if let Ok(true) = socks_greet(&mut stream, login).await {
            assert_eq!(input[0], 5, "only SOCKS5 may be taken for it");
            _ = socks_open(&mut stream, &site.host, site.port).await;
        }
        if let Ok(ConnectReply::Refused(reply)) = connect(exit(), &site, None).await {
            let error = provider_error("exit", &site, reply.status(), reply.headers(), false);
            let message = error.failure.message;
            assert!(!message.contains(char::is_control), "{message:?}");
        }
        crate::tls::offer_old_tls(exit(), &site.host).await;
    });
}
