//! A setting's value, as a settings file would write it.

use std::time::Duration;

use http::{HeaderName, Method};

use super::values::Fraction;

pub trait Show {
    fn show(&self) -> String;
}

macro_rules! show {
    ($($type:ty => |$value:ident| $text:expr;)*) => {
        $(impl Show for $type {
            fn show(&self) -> String {
                let $value = self;
                $text
            }
        })*
    };
}
pub(super) use show;

show! {
    bool => |value| value.to_string();
    u16 => |value| value.to_string();
    u32 => |value| value.to_string();
    f64 => |value| rate(*value);
    Fraction => |value| value.0.to_string();
    String => |value| format!("{value:?}");
    Method => |value| format!("\"{value}\"");
    Duration => |value| format!("\"{}\"", humantime::format_duration(*value));
    (HeaderName, String) => |value| format!("{:?}", format!("{}: {}", value.0, value.1).trim_end_matches(": "));
}

impl<T: Show> Show for Vec<T> {
    fn show(&self) -> String {
        format!(
            "[{}]",
            self.iter().map(Show::show).collect::<Vec<_>>().join(", ")
        )
    }
}

/// In the first unit that makes it a whole number.
fn rate(per_second: f64) -> String {
    let counts = [("min", 60.0), ("h", 3600.0), ("day", 86_400.0)]
        .map(|(unit, seconds)| (unit, per_second * seconds));
    match counts
        .into_iter()
        .find(|(_, count)| (count - count.round()).abs() < 1e-6)
    {
        Some((unit, count)) if per_second.fract() != 0.0 => format!("\"{count:.0}/{unit}\""),
        _ => per_second.to_string(),
    }
}
