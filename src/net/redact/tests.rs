use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const RANDOM: &str = "x7Gk2LmQ9vTb4RwZ8nHc";
const HEX: &str = "0123456789abcdef0123456789abcdef";

/// The text of `marked`, and the same with a mask for each part that is between `«` and `»`.
fn plain_and_masked(marked: &str) -> (String, String) {
    let marked = marked.replace("RANDOM", RANDOM).replace("HEX", HEX);
    let mut masked = String::new();
    for (index, part) in marked.split(['«', '»']).enumerate() {
        masked += &if index % 2 == 1 {
            mask(part)
        } else {
            part.into()
        };
    }
    (marked.replace(['«', '»'], ""), masked)
}

#[track_caller]
fn assert_urls(all: &[&str]) {
    for marked in all {
        let (plain, masked) = plain_and_masked(marked);
        assert_eq!(url(&plain), masked);
    }
}

#[test]
fn a_value_is_masked_if_its_name_is_a_secrets() {
    assert_urls(&[
        "/a?q=1&api_key=«s»&page=2",
        "/a?pageToken=p&sort_key=k&X-Amz-Signature=«s»",
        "/a;jsessionid=«s»/b?user%5Bpassword%5D=«a;b?c»",
        "/a?passwort=«s»&senha=«s»&pin=«2021»&secret_key=«2021»",
        "/a?session=«hunter»&key=«12345678901»",
        "/a#access_token=«s»",
        "/a#/b?token=«s»",
    ]);
}

#[test]
fn a_value_that_looks_like_a_key_is_masked_whatever_its_name() {
    assert_urls(&[
        "/a?k=«RANDOM»&page=2&t=«HEX»",
        "/a?«RANDOM»",
        "/a?«RANDOM==»",
        "/a?id=«sk_live_aaaaaaaaaaaaaaaa»",
        "/«bot123456:aaaaaaaa-bbbbbbbb»/getMe",
        "https://a.test/file/«bot123456%3Aaaaaaaaa-bbbbbbbb»/1",
        "https://a.test/services/T1/«RANDOM»",
        "/hook/17/«HEX»",
        "/api-key/«RANDOM»/items/RANDOM",
        "https://«me:s»@a.test/",
        "//«me:s»@a.test/",
    ]);
}

#[test]
fn a_value_that_holds_a_secret_is_masked() {
    assert_urls(&[
        "/a?next=«%2Fb%3Ftoken%3Ds»&url=«http://me:s@a.test/»",
        "/a?next=«%2Fb%3Fnext%3D%252Fc%253Ftoken%253Ds»",
        "/a?n=«1;token=s»",
        "/a?q=«%7B%22token%22:1%7D»&code=US",
    ]);
}

#[test]
fn an_innocent_url_is_kept() {
    assert_urls(&[
        "/a?session=2021&session=2021-2022&sid=17&key=2023&hockey=nhl&ice_hockey=a",
        "/key=1/é?keyword=k&key=&author=a",
        "/track/RANDOM?cursor=RANDOM&q=a+b",
        "/Ten-Best-Films-Of-2024-Ranked?id=HEX",
        "https://hooks.test/@me/RANDOM/app.js?v=HEX",
    ]);
    assert_eq!(url("/a?q=\u{202e}"), "/a?q=%E2%80%AE");
}

#[test]
fn secrets_in_fields_are_masked() {
    for (name, marked) in [
        ("Authorization", "«Bearer s»"),
        ("X-CSRFToken", "«s»"),
        ("Cookie", "«a=s»"),
        ("X-GitHub-OTP", "«s»"),
        ("Set-Cookie", "a=«s=»; Path=/"),
        ("Link", "</a?token=«s»>; rel=next, </b>"),
        ("Refresh", "0; url=/a?token=«s»"),
        ("Location", "http://a.test/«bot123456:aaaaaaaa-bbbbbbbb»/"),
        ("X-Original-URL", "/a?k=«RANDOM»"),
        ("X-Mine", "«ghp_aaaaaaaaaaaaaaaaaaaa»"),
        ("Referer", "http://a.test/?q=1"),
        ("ETag", "W/\"RANDOM\""),
        ("Accept", "text/html;q=0.9, */*"),
    ] {
        let (plain, masked) = plain_and_masked(marked);
        assert_eq!(
            field(name, plain.as_bytes()),
            (masked != plain).then_some(masked)
        );
    }
}

#[test]
fn credentials_in_a_body_are_masked_and_its_data_is_kept() {
    for marked in [
        r#"{"access_token": "«a\/b\"cdefgh»", "token_type": "Bearer", "user": {"key": "«HEX»"}}"#,
        r#"{"jeton":"«eyJaaaaaaaaaa.bbbbbbbbbb.c»","refreshToken":"«it broke of»"#,
        "access_token=«abcdefgh»&scope=repo",
        r#"<r><a:sessionId x="1">«abcdefgh»</a:sessionId><login token="«abcdefgh»"/></r>"#,
        "«RANDOM\n»",
        r#"{"token":"ETH","key":"PROJECT-1234","id":"RANDOM","nextPageToken":"RANDOM"}"#,
    ] {
        let (plain, masked) = plain_and_masked(marked);
        assert_eq!(
            body(plain.as_bytes()),
            (masked != plain).then(|| masked.into_bytes()),
            "{marked}"
        );
    }
}

#[test]
fn a_masked_url_is_found_by_the_beginning_of_the_real_one() {
    let masked = url("/a?token=s&page=2&sig=t");
    for prefix in [
        "/a",
        "/a?token=",
        "/a?token=s",
        "/a?token=s&pa",
        "/a?token=s&page=2&sig=t",
        &masked,
    ] {
        assert!(could_begin_with(&masked, prefix), "{prefix}");
    }
    for prefix in [
        "/b",
        "/a?token=other",
        "/a?token=s&page=3",
        "/a?token=s&page=2&sig=t&more",
    ] {
        assert!(!could_begin_with(&masked, prefix), "{prefix}");
    }
}

#[test]
fn a_mask_with_no_hash_stands_for_any_value() {
    let stored = "/a?session=REDACTED&page=2";
    assert!(could_begin_with(stored, "/a?session=2021&page=2"));
    assert!(!could_begin_with(stored, "/a?session=2021&page=3"));
}

const ANY_URL: &str = "(/|//|a://)([/?&#;=@:é%]|%3F|%3D|token|key|hook|1|ghp_a{20}){0,12}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn different_urls_stay_different(start in ANY_URL, one in "[a-c]", other in "[d-f]", end in "[/?&#;=@a]{0,3}") {
        assert_ne!(url(&format!("{start}{one}{end}")), url(&format!("{start}{other}{end}")));
    }

    #[test]
    fn any_url_is_found_by_itself(plain in ANY_URL) {
        // A site is sent neither a login nor a fragment, so the cache has none.
        let plain = plain.replace(['@', '#'], "");
        assert!(could_begin_with(&url(&plain), &plain));
    }
}
