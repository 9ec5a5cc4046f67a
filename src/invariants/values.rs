//! The input is a setting's text, which is read as a rate, as a duration and as a size.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::settings::values::{Parse, duration, rate, size};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let year = Duration::from_secs(366 * 86_400);
    // The leading zero keeps 1.125 from looking like thousands.
    check_kind(text, rate, 1e-7..=1e12, |rate| format!("0{rate}/s"));
    check_kind(text, duration, Duration::ZERO..=year, |duration| {
        humantime::format_duration(duration).to_string()
    });
    check_kind(text, size, 0..=1 << 40, |bytes| format!("{bytes}B"));
}

fn check_kind<T: Copy + Debug + PartialOrd>(
    text: &str,
    parse: Parse<T>,
    allowed: RangeInclusive<T>,
    write: fn(T) -> String,
) {
    let read = |text: &str| parse(&text.into()).ok();
    let value = read(text);
    assert_eq!(
        read(&format!(" {}\t", text.to_ascii_uppercase())),
        value,
        "in upper case, between spaces"
    );
    if let Some(value) = value {
        assert!(allowed.contains(&value), "{value:?}");
        assert_eq!(
            read(&write(value)),
            Some(value),
            "written as {}",
            write(value)
        );
    }
}
