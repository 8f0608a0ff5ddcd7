//! The durations that Karpenter's objects and annotations hold.

use std::time::Duration;

const SECOND: u128 = 1_000_000_000;

/// Parses a duration as Go does (`1h30m`, `1.5h`), which is how Karpenter reads
/// them. A negative duration is `None`, like a malformed one.
pub fn parse_go_duration(text: &str) -> Option<Duration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let mut nanos = 0_u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3600 * SECOND,
            _ => return None,
        };
        nanos = nanos.checked_add(scaled(number, unit)?)?;
        if tail.is_empty() {
            return (nanos <= Duration::MAX.as_nanos()).then(|| Duration::from_nanos_u128(nanos));
        }
        rest = tail;
    }
}

/// `number × unit`. Only the fraction goes through a float, which cannot hold a year of nanoseconds.
fn scaled(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let whole = format!("0{whole}").parse::<u128>().ok()?.checked_mul(unit)?;
    let fraction: f64 = format!("0.{fraction}").parse().ok()?;
    whole.checked_add((fraction * unit as f64).round() as u128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_duration_keeps_its_nanoseconds() {
        assert_eq!(parse_go_duration("31593600000000000ns"), Some(Duration::from_secs(31_593_600)));
        assert_eq!(parse_go_duration("8760h1ns"), Some(Duration::new(31_536_000, 1)));
    }

    #[test]
    fn go_durations() {
        for (text, seconds) in [
            ("720h", Some(2_592_000)),
            ("1h30m", Some(5400)),
            ("1.5h", Some(5400)),
            ("2000ms", Some(2)),
            ("0", Some(0)),
            ("", None),
            ("10", None),
            ("-5m", None),
            ("1d", None),
            ("1h30", None),
            ("1 h", None),
            ("h", None),
            (".h", None),
            ("1.2.3h", None),
            (".5m5.s", Some(35)),
            ("99999999999999999999999h", None),
        ] {
            assert_eq!(parse_go_duration(text).map(|d| d.as_secs()), seconds, "{text:?}");
        }
    }
}
