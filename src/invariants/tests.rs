use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::string::bytes_regex;
use proptest::test_runner::RngSeed;

use super::*;
use crate::net::origin::Host;
use crate::settings::values::{duration, rate, size};

const TIME_UNITS: &[(&str, u32)] = &[
    ("s", 1),
    ("min", 60),
    ("m", 60),
    ("h", 3600),
    ("day", 86_400),
];
const SIZE_UNITS: &[(&str, usize)] = &[
    ("", 1),
    ("B", 1),
    ("k", 1 << 10),
    ("kB", 1000),
    ("Ki", 1 << 10),
    ("KiB", 1 << 10),
    ("MB", 1_000_000),
    ("Mi", 1 << 20),
    ("GiB", 1 << 30),
];

/// Bytes that match the pattern made of `parts`.
fn like(parts: &[&str]) -> impl Strategy<Value = Vec<u8>> + use<> {
    bytes_regex(&parts.concat()).unwrap()
}

fn response_heads() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(200|304|403|413|429|500|503)(\n(",
        "(retry-after(-ms)?|date|age|x-ratelimit-(remaining|reset|reset-after)): (",
        "0|[0-9]{1,3}|[0-9]{9,20}|[0-9.,smh ]{0,30}|9{400}|[ -~]{0,20}|",
        "20[0-9]{2}-12-25T10:[0-9:.+Z]{0,9}|Fri, 25 Dec 202[67] 10:0[0-9]:00 GMT)",
        "|ratelimit: (\"a\";r=[0-2];t=[0-9]{1,16}|remaining=[0-2], reset=[0-9]{1,16})",
        ")){0,5}",
    ])
}

fn robots_files() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(a|b/1|Mozilla/5.0 \\(compatible; a\\))\n/([ab/.?*$é]|%2[fF4]|%){0,5}\n(User-agent: \\*\n)?((",
        "User-agent: [ab*]|(Allow|Disallow|disalow):? [/*]([ab/*$é]|%2f){0,2}|",
        "(Crawl-delay: |Request-rate: [0-9]/)([0-9.,]{1,4}|9{400})[smh]?|(?-u:.){0,6}|",
        ")( # a)?(\n|\r|\r\n)){0,8}",
    ])
}

fn exit_lists() -> impl Strategy<Value = Vec<u8>> {
    let address = "(a\\.test|squid|192\\.0\\.2\\.[0-9]|\\[::1\\])";
    let credentials = "[a-c%é.]{1,3}[:,](hunter2|80)[!-~]{0,2}";
    like(&[
        "(My proxies\n|host,port,user,pass\n|user:pass:host:port\n){0,1}((",
        &format!(
            "(http://|socks5h://)?({credentials}[@:])?{address}:[0-9]{{1,4}}( weight=[0-9])?|"
        ),
        &format!("{address}[:,][0-9]{{1,5}}[:,@]{credentials}|"),
        "(host|port|hunter2|a\\.b|80|://|weight=|[:@,;|\"#é“”\\[\\] \t]){0,10}",
        ")\r?\n){1,3}",
    ])
}

fn setting_values() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(-|inf|nan)?([0-9]{1,3}|[0-9]{0,21})(\\.[0-9]{0,10})?(e-?[0-9]{1,3})? ?/?([0-9]{0,2}(ns|ms|s|m|M|h|d|y|[kmgt]i?b?)){0,2}",
    ])
}

fn authorities() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(([a-cA-C_ßİ。ａ１-]{1,3}|xn--|0x|%[0-9a-f]{2}|[0-9]{1,3})\\.?){1,4}(:[0-9]{0,5})?|",
        "\\[?::(ffff:)?(1|7f00:1|1\\.2\\.3\\.4)\\]?(:443|:80)?|\\PC{0,10}",
    ])
}

fn request_heads() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(\r\n)?(GET|POST|CONNECT|[!-~]{1,3}) (/|\\*|a:1|http://a/)([a?#\"<`%é]|(?-u:\\xe9)){0,3} HTTP/1\\.[01]\r?\n((",
        "Content-Length:[ \t]?(4|04|0|[0-9]{1,20}|\\+4|4, 4) ?|Transfer-Encoding: (chunked|Chunked|gzip, chunked)|",
        "Upgrade: (websocket|h2c)|Connection: (close|upgrade)|Host: a|[ -~]{1,4}:(?-u:.){0,3}",
        ")\r?\n){0,3}\r?\n(GET /)?",
    ])
}

fn responses() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(HTTP/1\\.1 103 a\r\n\r\n)?HTTP/1\\.[01] (200|204|304|404|[0-9]{3})( [ -~]{0,3})?\r?\n((",
        "Content-Length ?: ?(0|4|4, 4|[0-9]{1,20})|Transfer-Encoding: (chunked|identity|gzip)|Connection: close|",
        "[ -~]{0,4}:(?-u:.){0,3})\r?\n){0,3}\r?\n",
        "(2(;a)?\r\nab\r\n|0\r\n|[0-9a-f]{1,2}\r?\n|A: b\r\n|\r\n|(?-u:.)){0,6}",
    ])
}

fn pages() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(200|302|403|429|503)(\n(",
        "content-type: (text/html|application/json)(; charset=(utf-16|gbk|a))?|content-encoding: (gzip|br|zstd)|",
        "location: [/a.?=%:]{0,8}|set-cookie: a=b(; (max-age|expires)=[-0-9 ]{0,20})?|content-signal: \\PC{0,9}",
        ")){0,3}\n\n(<title>|\\{\"(error|backoff|token)\":|rate limit|try again in |[0-9]{1,20}|[\"} s]|(?-u:.)){0,8}",
    ])
}

fn requests() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(api|token=|key|%2[ef]|\\.\\.|[/?&;=%é]|[a-f0-9]{32}){0,8}(\n(",
        "range: bytes=[0-9]{0,20}-[0-9]{0,20}|(authorization|cookie|referer|user-agent): (?-u:.){0,9})){0,3}",
    ])
}

fn exit_replies() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "\x05[\x00\x02](\x01\x00)?\x05[\x00-\x09]\x00[\x01\x03\x04](?-u:.){0,20}|",
        "HTTP/1\\.1 (200|407|429|502) a\r\n((Retry-After|Proxy-Status|X-Squid-Error): [ -~]{0,20}\r\n){0,2}\r\n",
    ])
}

fn records() -> impl Strategy<Value = Vec<u8>> {
    let number = "(-?[0-9]{1,4}|1e-?300)";
    like(&[&format!(
        r#"\{{"sent":\{{"at":{number},"until":{number}\}},"learned":\{{"at":{number},"limits":\{{"rate":{number},"loss":{number},"burst":0\}}\}}\}}"#
    )])
}

fn settings_files() -> impl Strategy<Value = Vec<u8>> {
    like(&[
        "(\\[defaults\\]|\\[\\[hosts\\]\\]\nmatch = '\\*'(\npath = '/s')?)",
        "(\n(max|start)_(rate|concurrency|share) = (-?[0-9]{1,10}|0\\.[0-9]{1,9}|nan|inf|'1/day')){0,3}",
    ])
}

/// Real certificates, as PEM or DER, with a few bytes changed.
fn certificate_files() -> impl Strategy<Value = Vec<u8>> {
    const SAMPLES: [&str; 3] = [
        include_str!("../../tests/data/certificates/chain.pem"),
        include_str!("../../tests/data/certificates/self-signed.pem"),
        include_str!("../../tests/data/certificates/version-1.pem"),
    ];
    let mut files = Vec::new();
    for sample in SAMPLES {
        files.push(sample.as_bytes().to_vec());
        files.push(
            pem::parse_many(sample)
                .unwrap()
                .into_iter()
                .flat_map(pem::Pem::into_contents)
                .collect(),
        );
    }
    let changes = proptest::collection::vec(any::<(Index, u8)>(), 0..3);
    (select(files), changes).prop_map(|(mut file, changes)| {
        for (place, byte) in changes {
            *place.get_mut(&mut file) = byte;
        }
        file
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn signals_keep_their_invariants(input in response_heads()) {
        signal::check(&input);
    }

    #[test]
    fn robots_files_keep_their_invariants(input in robots_files()) {
        robots::check(&input);
    }

    #[test]
    fn exit_lists_keep_their_invariants(input in exit_lists()) {
        exit_list::check(&input);
    }

    #[test]
    fn setting_values_keep_their_invariants(input in setting_values()) {
        values::check(&input);
    }

    #[test]
    fn targets_keep_their_invariants(input in authorities()) {
        target::check(&input);
    }

    #[test]
    fn request_heads_keep_their_invariants(input in request_heads()) {
        head::check(&input);
    }

    #[test]
    fn responses_keep_their_invariants(input in responses()) {
        response::check(&input);
    }

    #[test]
    fn pages_keep_their_invariants(input in pages()) {
        page::check(&input);
    }

    #[test]
    fn requests_keep_their_invariants(input in requests()) {
        request::check(&input);
    }

    #[test]
    fn exit_replies_keep_their_invariants(input in exit_replies()) {
        exit_reply::check(&input);
    }

    #[test]
    fn records_keep_their_invariants(input in records()) {
        record::check(&input);
    }

    #[test]
    fn settings_files_keep_their_invariants(input in settings_files()) {
        settings::check(&input);
    }

    #[test]
    fn certificates_keep_their_invariants(input in certificate_files()) {
        certificate::check(&input);
    }

    #[test]
    fn a_number_and_its_unit_multiply(
        count in 1..=366u32,
        (time_unit, seconds) in select(TIME_UNITS),
        (size_unit, bytes) in select(SIZE_UNITS),
    ) {
        let span = Duration::from_secs((count * seconds).into());
        prop_assert_eq!(duration(&format!("{count}{time_unit}").into()).ok(), Some(span));
        prop_assert_eq!(rate(&format!("{count}/{time_unit}").into()).ok(), Some(f64::from(count) / f64::from(seconds)));
        prop_assert_eq!(size(&format!("{count}{size_unit}").into()).ok(), Some(count as usize * bytes));
    }

    #[test]
    fn every_spelling_of_an_address_is_one_host(number: u32) {
        let ip = std::net::Ipv4Addr::from(number);
        let [a, b, c, d] = number.to_be_bytes();
        for text in [format!("{number}"), format!("{number:#x}"), format!("0{a:o}.{b:#x}.{c}.{d}."), format!("[::ffff:{ip}]")] {
            prop_assert_eq!(Host::parse(&text).map(|host| host.to_string()), Ok(ip.to_string()));
        }
    }
}
