//! The value of `max_bandwidth`.

use config::ValueKind;

use super::show::{Show, show};
use super::values::{self, Invalid};

/// Less is more likely a forgotten unit.
const LEAST: f64 = 1000.0;

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Bandwidth(pub f64);

pub type MaxBandwidth = Option<Bandwidth>;

pub fn parse(value: &ValueKind) -> Result<MaxBandwidth, Invalid> {
    let what =
        r#"1kB/s or more, with B for bytes as in "2MB/s" or bit as in "25Mbit/s", or "none""#;
    values::scalar(value, what, |text| match text {
        "none" | "off" | "false" => Some(None),
        _ => read(text)
            .filter(|&bytes| bytes >= LEAST)
            .map(|bytes| Some(Bandwidth(bytes))),
    })
}

fn read(text: &str) -> Option<f64> {
    let lower = text.to_ascii_lowercase();
    let bits = ["bit/s", "bits/s", "bit"]
        .iter()
        .find_map(|unit| lower.strip_suffix(unit))
        .or_else(|| text.strip_suffix("bps"));
    if let Some(amount) = bits {
        return Some(values::parse_size(&format!("{amount}B"))? as f64 / 8.0);
    }
    let amount = text.strip_suffix("/s").unwrap_or(text);
    // Some write `mb` for bits, and others for bytes.
    let size = values::parse_size(amount).filter(|_| !amount.ends_with('b'))?;
    Some(size as f64)
}

pub fn lower(a: MaxBandwidth, b: MaxBandwidth) -> MaxBandwidth {
    a.into_iter().chain(b).min_by(|a, b| a.0.total_cmp(&b.0))
}

impl std::fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Two decimals at most, since a number such as 3.125 has two readings.
        let (amount, unit) = match self.0 {
            bytes if bytes % 1e4 == 0.0 && bytes >= 1e6 => (bytes / 1e6, "MB"),
            bytes if bytes % 10.0 == 0.0 => (bytes / 1e3, "kB"),
            bytes => (bytes.round(), "B"),
        };
        write!(f, "{amount}{unit}/s")
    }
}

show! {
    MaxBandwidth => |value| value.map_or(r#""none""#.into(), |most| format!("\"{most}\""));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_and_bytes_are_told_apart_and_a_doubtful_unit_is_refused() {
        let read = |text: &str| parse(&text.into()).map(|most| most.map(|most| most.0));
        for (text, bytes) in [
            ("2MB/s", 2e6),
            ("2 MB/s", 2e6),
            ("1.5MiB/s", 1_572_864.0),
            ("200k", 204_800.0),
            ("25Mbit/s", 3_125_000.0),
            ("25 Mbps", 3_125_000.0),
            ("50000", 50_000.0),
        ] {
            assert_eq!(read(text).unwrap(), Some(bytes), "{text}");
            let shown = Bandwidth(bytes).to_string();
            assert_eq!(read(&shown).unwrap(), Some(bytes), "{shown}");
        }
        assert_eq!(read("none").unwrap(), None);
        for text in [
            "2mb/s", "2Mb/s", "2MBps", "2", "0", "-1MB/s", "2MB/day", "fast",
        ] {
            assert!(
                read(text).unwrap_err().problem.contains("25Mbit/s"),
                "{text}"
            );
        }
    }
}
