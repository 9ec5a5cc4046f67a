//! The kinds of value that settings take. Each also reads text, which is all that the environment
//! can give.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use config::ValueKind;
use http::{HeaderName, Method};
use ipnet::IpNet;
use serde_json::json;

pub type Parse<T> = fn(&ValueKind) -> Result<T, Invalid>;

/// What is wrong with a value, and what is allowed.
#[derive(Debug)]
pub struct Invalid {
    pub problem: String,
    /// The JSON Schema of what a settings file should have there.
    pub shape: serde_json::Value,
}

impl Invalid {
    /// For a value that should be text.
    pub fn new(problem: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            shape: json!({ "type": "string" }),
        }
    }

    pub fn with_shape(self, shape: serde_json::Value) -> Self {
        Self { shape, ..self }
    }

    /// For a value that may also be a list of such values.
    pub fn or_list(self) -> Self {
        let shape = json!({ "anyOf": [self.shape, { "type": "array", "items": self.shape }] });
        self.with_shape(shape)
    }
}

/// Quotes the value, so it is not for secrets.
pub fn expected(what: &str, found: &ValueKind) -> Invalid {
    let found = match found {
        ValueKind::String(text) if text.contains('@') => "other text".into(),
        ValueKind::String(text) => format!("{text:?}"),
        ValueKind::Array(_) => "a list".into(),
        ValueKind::Table(_) => "a table".into(),
        other => other.to_string(),
    };
    Invalid::new(format!("expected {what}, found {found}"))
        .with_shape(json!({ "type": ["string", "number"] }))
}

/// Reads a single value of any type through its text. A number that has two readings is refused.
pub fn scalar<T>(
    value: &ValueKind,
    what: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<T, Invalid> {
    if let ValueKind::String(text) = value
        && let text = text.trim()
        && text
            .trim_start_matches('+')
            .starts_with(|c: char| c.is_ascii_digit())
        && let Some(number) = text
            .split(|c: char| !c.is_ascii_digit() && c != '.' && c != ',')
            .find(|n| is_grouped(n))
        && read(&text.replace(['.', ','], "")).is_some()
    {
        return Err(two_readings(number));
    }
    single(value, what, read)
}

fn single<T>(
    value: &ValueKind,
    what: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<T, Invalid> {
    let is_single = !matches!(value, ValueKind::Array(_) | ValueKind::Table(_));
    is_single
        .then(|| read(value.to_string().trim()))
        .flatten()
        .ok_or_else(|| expected(what, value))
}

/// Whether a number is like `1.000` or `1,000`, which is a thousand in some countries and one in
/// others.
pub fn is_grouped(number: &str) -> bool {
    number.split_once(['.', ',']).is_some_and(|(whole, rest)| {
        let are_digits = whole
            .bytes()
            .chain(rest.bytes())
            .all(|byte| byte.is_ascii_digit());
        are_digits && (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
    })
}

pub fn two_readings(number: &str) -> Invalid {
    let large = number.replace(['.', ','], "");
    let decimal = number.replace(',', ".");
    let small = if decimal.ends_with('0') {
        decimal.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        decimal + "0"
    };
    Invalid::new(format!(
        "{number} can be read in two ways; write {large} or {small}"
    ))
}

/// A list, or text with commas or spaces between its items.
pub fn list<T>(
    value: &ValueKind,
    item: impl Fn(&ValueKind) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    match value {
        ValueKind::Array(items) => items.iter().map(|value| item(&value.kind)).collect(),
        ValueKind::String(text) => (text.split(|c: char| c == ',' || c.is_whitespace()))
            .filter(|word| !word.is_empty())
            .map(|word| item(&word.into()))
            .collect(),
        single => Ok(vec![item(single).map_err(Invalid::or_list)?]),
    }
}

pub fn choice<T: Copy>(value: &ValueKind, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
    let quoted: Vec<String> = names.iter().map(|name| format!("{name:?}")).collect();
    let find = |text: &str| {
        choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text))
            .map(|&(_, choice)| choice)
    };
    scalar(value, &quoted.join(" or "), find)
        .map_err(|invalid| invalid.with_shape(json!({ "enum": names })))
}

/// One of an enum's variants, by the name that it derives.
pub fn variant<T: strum::VariantArray + Copy + Into<&'static str>>(
    value: &ValueKind,
) -> Result<T, Invalid> {
    choice(
        value,
        &T::VARIANTS
            .iter()
            .map(|&variant| (variant.into(), variant))
            .collect::<Vec<_>>(),
    )
}

pub fn text(value: &ValueKind) -> Result<String, Invalid> {
    single(value, "some text", |text| {
        (!text.is_empty()).then(|| text.into())
    })
}

pub fn texts(value: &ValueKind) -> Result<Vec<String>, Invalid> {
    match value {
        ValueKind::String(_) => Ok(vec![text(value)?]),
        _ => list(value, text),
    }
}

pub fn boolean(value: &ValueKind) -> Result<bool, Invalid> {
    scalar(value, "true or false", |text| {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    })
    .map_err(|invalid| invalid.with_shape(json!({ "type": "boolean" })))
}

pub fn count(value: &ValueKind) -> Result<u32, Invalid> {
    const MOST: u32 = 1_000_000;
    let what = format!("a whole number from 1 to {MOST}");
    let read = |text: &str| text.parse().ok().filter(|n| (1..=MOST).contains(n));
    scalar(value, &what, read).map_err(|invalid| {
        invalid.with_shape(json!({ "type": "integer", "minimum": 1, "maximum": MOST }))
    })
}

/// A share of a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fraction(pub f64);

pub fn fraction(value: &ValueKind) -> Result<Fraction, Invalid> {
    scalar(value, "a number from 0.001 to 1, such as 0.33", |text| {
        let share = text.parse().ok();
        share
            .filter(|share| (0.001..=1.0).contains(share))
            .map(Fraction)
    })
}

/// Requests per second.
pub fn rate(value: &ValueKind) -> Result<f64, Invalid> {
    let what = r#"a rate above zero, such as 10 or 0.2 (per second), "30/min" or "5000/h""#;
    scalar(value, what, |text| {
        let (requests, span) = text.split_once('/').unwrap_or((text, "s"));
        Some(requests.trim().parse::<f64>().ok()? / parse_period(span)?.as_secs_f64())
            .filter(|rate| (1e-7..=1e12).contains(rate))
    })
}

/// What follows the slash in "30/min" or "100/15min".
pub fn parse_period(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let has_number = text.starts_with(|c: char| c.is_ascii_digit());
    humantime::parse_duration(&if has_number { text } else { format!("1{text}") }).ok()
}

/// Keeps every sum of a moment and a duration far from overflow.
pub const LONGEST_DURATION: Duration = Duration::from_secs(366 * 86_400);

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
    };
    duration.filter(|duration| *duration <= LONGEST_DURATION)
}

pub fn duration(value: &ValueKind) -> Result<Duration, Invalid> {
    scalar(
        value,
        r#"a duration of up to a year, such as "500ms", "150s", "10m" or "24h""#,
        parse_duration,
    )
}

pub fn timeout(value: &ValueKind) -> Result<Duration, Invalid> {
    Some(duration(value)?)
        .filter(|limit| !limit.is_zero())
        .ok_or_else(|| expected("a duration above zero", value))
}

pub fn address(value: &ValueKind) -> Result<SocketAddr, Invalid> {
    scalar(
        value,
        r#"an IP address and port, such as "127.0.0.1:4290" or "[::1]:4290""#,
        |text| match text.strip_prefix("localhost:") {
            Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
            None => text.parse().ok(),
        },
    )
}

pub fn networks(value: &ValueKind) -> Result<Vec<IpNet>, Invalid> {
    list(value, |item| {
        let read = |text: &str| {
            text.parse()
                .ok()
                .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        };
        scalar(
            item,
            r#"an IP address or a network, such as "172.16.0.0/12""#,
            read,
        )
    })
}

pub fn methods(value: &ValueKind) -> Result<Vec<Method>, Invalid> {
    list(value, |item| {
        scalar(item, r#"an HTTP method, such as "GET""#, |text| {
            text.to_uppercase().parse().ok()
        })
    })
}

pub fn header_names(value: &ValueKind) -> Result<Vec<HeaderName>, Invalid> {
    list(value, |item| {
        scalar(
            item,
            r#"a header's name, such as "X-Proxy-Error""#,
            |text| text.parse().ok(),
        )
    })
}

pub fn statuses(value: &ValueKind, lowest: u16) -> Result<Vec<u16>, Invalid> {
    let what = format!("a status from {lowest} to 999");
    list(value, |item| {
        scalar(item, &what, |text| {
            text.parse()
                .ok()
                .filter(|status| (lowest..1000).contains(status))
        })
    })
}

/// Bytes.
pub fn size(value: &ValueKind) -> Result<usize, Invalid> {
    scalar(
        value,
        r#"a size of up to 1 TiB, such as "128MiB" or "2GB""#,
        parse_size,
    )
}

pub fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(
        text.find(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(text.len()),
    );
    let unit = unit.to_ascii_lowercase();
    let base: f64 = if matches!(unit.as_bytes(), [_, b'b']) {
        1000.0
    } else {
        1024.0
    };
    let prefix = unit.trim_end_matches('b').trim_end_matches('i');
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|&known| known == prefix)?;
    let bytes = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
    // A fraction of a byte means that the unit was forgotten.
    let is_whole = power > 0 || bytes.fract() == 0.0;
    (is_whole && (0.0..=1024f64.powi(4)).contains(&bytes)).then_some(bytes as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_in_any_unit() {
        for (text, per_second) in [
            ("10", 10.0),
            ("0.2", 0.2),
            ("30/min", 0.5),
            ("7200 / H", 2.0),
            ("5/10s", 0.5),
        ] {
            assert_eq!(rate(&text.into()).unwrap(), per_second, "{text}");
        }
        for text in ["0", "-1", "inf", "NaN", "1/0s", "3/fortnight", "0,5", ""] {
            assert!(rate(&text.into()).is_err(), "{text}");
        }
    }

    #[test]
    fn a_mark_that_may_divide_thousands_is_refused() {
        assert_eq!(
            rate(&"1.000/h".into()).unwrap_err().problem,
            "1.000 can be read in two ways; write 1000 or 1"
        );
        assert_eq!(
            size(&"1.024 MB".into()).unwrap_err().problem,
            "1.024 can be read in two ways; write 1024 or 1.0240"
        );
        for text in [
            "1,000/h",
            "10.000 / day",
            "5/3.600s",
            "2.500",
            "1.000.000/day",
        ] {
            assert!(rate(&text.into()).is_err(), "{text}");
        }
        for text in ["1.500ms", "3.600", "1h 1.800s", "86,400s"] {
            assert!(
                duration(&text.into())
                    .unwrap_err()
                    .problem
                    .contains("two ways"),
                "{text}"
            );
        }
        assert!(size(&"1.5".into()).is_err());
    }

    #[test]
    fn a_plain_decimal_is_read() {
        for (text, per_second) in [
            ("0.125", 0.125),
            ("1.5/s", 1.5),
            ("1.25", 1.25),
            ("1.1250", 1.125),
            ("1000.000", 1e3),
        ] {
            assert_eq!(rate(&text.into()).unwrap(), per_second, "{text}");
        }
        assert_eq!(rate(&1.125.into()).unwrap(), 1.125);
        assert_eq!(
            duration(&"1.5s".into()).unwrap(),
            Duration::from_millis(1500)
        );
        assert_eq!(size(&"1.5GB".into()).unwrap(), 1_500_000_000);
        assert_eq!(text(&"1.000".into()).unwrap(), "1.000");
    }

    #[test]
    fn a_size_as_kubernetes_writes_it_is_binary() {
        assert_eq!(size(&"128Mi".into()).unwrap(), 128 << 20);
    }

    #[test]
    fn a_fraction_is_not_rounded_into_a_count() {
        assert_eq!(
            count(&2.5.into()).unwrap_err().problem,
            "expected a whole number from 1 to 1000000, found 2.5"
        );
    }
}
