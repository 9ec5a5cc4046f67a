//! The input is a User-Agent and a path, a line each, and then the file.

use crate::net::url_path::{PathPattern, UrlPath};
use crate::robots::rules::RobotsRules;

pub fn check(input: &[u8]) {
    let mut parts = input.splitn(3, |&byte| byte == b'\n');
    let (Some(agent), Some(path), Some(file)) = (parts.next(), parts.next(), parts.next()) else {
        return;
    };
    let agent = String::from_utf8_lossy(agent);
    let path = String::from_utf8_lossy(path);
    let judge = |file: &[u8], path: &str| {
        let rules = RobotsRules::parse(file);
        let verdict = rules.judge(&agent, path);
        (verdict.forbidden_by.map(|rule| rule.line), verdict.delay)
    };
    let verdict @ (forbidding_line, delay) = judge(file, &path);

    assert!(
        delay.is_none_or(|delay| delay.is_finite() && delay >= 0.0),
        "{delay:?}"
    );
    assert_eq!(judge(file, "/robots.txt"), (None, delay));

    let lines: Vec<&[u8]> = (file.split(|&byte| byte == b'\n'))
        .flat_map(|line| {
            line.strip_suffix(b"\r")
                .unwrap_or(line)
                .split(|&byte| byte == b'\r')
        })
        .collect();
    for line_end in [&b"\n"[..], b"\r", b"\r\n"] {
        assert_eq!(
            judge(&lines.join(line_end), &path),
            verdict,
            "with lines that end in {line_end:?}"
        );
    }
    if file.first().is_some_and(u8::is_ascii) {
        assert_eq!(
            judge(&[b"\xef\xbb\xbf", file].concat(), &path),
            verdict,
            "with a byte order mark"
        );
    }
    if let Some(number) = forbidding_line {
        let alone = [b"User-agent: *\n", lines[number - 1]].concat();
        assert_eq!(
            judge(&alone, &path).0,
            Some(2),
            "the line that is blamed must forbid the path by itself"
        );
    }
    if let [b'/', first, ..] = *path.as_bytes()
        && first.is_ascii_alphanumeric()
        && path != "/robots.txt"
    {
        assert_eq!(
            judge(file, &format!("/%{first:02x}{}", &path[2..])),
            verdict,
            "with a letter escaped"
        );
    }

    let pattern = PathPattern::new(path.as_bytes());
    assert_eq!(
        PathPattern::new(pattern.as_bytes()).as_bytes(),
        pattern.as_bytes(),
        "the normal form must be stable"
    );
    assert!(
        path.ends_with('$') || pattern.matches(&UrlPath::new(&path)),
        "a path must match itself"
    );
}
