//! Columns of text for a terminal.

/// A heading that begins with `>` is aligned to the right, without it.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<[String; N]> = [headings.map(|heading| heading.trim_start_matches('>').into())]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cell = |((text, width), heading): ((&String, usize), &str)| {
            if heading.starts_with('>') {
                format!("{text:>width$}")
            } else {
                format!("{text:width$}")
            }
        };
        row.iter()
            .zip(widths)
            .zip(headings)
            .map(cell)
            .collect::<Vec<_>>()
            .join("  ")
            .trim_end()
            .to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        0.0 | 1.0.. => format!("{per_second:.1}/s"),
        _ if per_second * 60.0 >= 1.0 => format!("{:.1}/min", per_second * 60.0),
        _ => format!("{:.1}/h", per_second * 3600.0),
    }
}

pub fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..4e7 => format!("{:.1} h", seconds / 3600.0),
        _ => "until resumed".into(),
    }
}

/// For the time of one request.
pub fn short_span(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.0} ms", seconds * 1000.0)
    } else {
        span(seconds)
    }
}

/// In the local time zone.
pub fn clock_time(moment: jiff::Timestamp) -> String {
    moment
        .to_zoned(jiff::tz::TimeZone::system())
        .strftime("%H:%M:%S")
        .to_string()
}

pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).clamp(1, 4);
    format!(
        "{:.1} {}iB",
        bytes as f64 / (1u64 << (10 * power)) as f64,
        ["K", "M", "G", "T"][power as usize - 1]
    )
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
