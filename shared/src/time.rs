//! Time arithmetic that cannot panic, and the durations that neighbours write.

use std::time::Duration;

use jiff::Timestamp;

/// `start + span`, or the end of time.
pub fn after(start: Timestamp, span: Duration) -> Timestamp {
    start.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// How long it is from `start` to `end`; zero if `end` comes first.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// `time` without its fraction of a second, for people to read.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// The wait before try number `attempts + 1`: `base`, doubling up to 64 times it.
pub fn doubled(base: Duration, attempts: u32) -> Duration {
    base.saturating_mul(1 << attempts.saturating_sub(1).min(6))
}

/// Parses a duration as Go does (`1h30m`, `1.5h`), which is how Karpenter reads
/// them. A negative duration is `None`, like a malformed one.
pub fn parse_go_duration(text: &str) -> Option<Duration> {
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let unit = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * unit;
        if tail.is_empty() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        rest = tail;
    }
}

/// The earliest of the moments at which a decision could change by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    pub now: Timestamp,
    pub wake: Option<Timestamp>,
}

impl Clock {
    pub fn at(now: Timestamp) -> Self {
        Self { now, wake: None }
    }

    /// Whether `moment` has come. If not, we wake for it, so a rule cannot
    /// depend on a deadline and forget to wait for it.
    pub fn reached(&mut self, moment: Timestamp) -> bool {
        if self.now < moment {
            self.wake = Some(self.wake.map_or(moment, |wake| wake.min(moment)));
        }
        self.now >= moment
    }

    pub fn elapsed(&mut self, start: Timestamp, span: Duration) -> bool {
        self.reached(after(start, span))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("99999999999999999999999h", None),
        ] {
            assert_eq!(parse_go_duration(text).map(|d| d.as_secs()), seconds, "{text:?}");
        }
    }

    #[test]
    fn a_clock_wakes_for_the_earliest_moment_still_to_come() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut clock = Clock::at(at(10));
        assert!(!clock.reached(at(30)) && !clock.reached(at(20)) && clock.reached(at(10)));
        assert!(!clock.elapsed(at(10), Duration::MAX));
        assert_eq!(clock.wake, Some(at(20)));
    }

    #[test]
    fn a_backoff_doubles_up_to_a_limit() {
        let waits = [0, 1, 2, 7, u32::MAX].map(|n| doubled(Duration::from_secs(5), n).as_secs());
        assert_eq!(waits, [5, 5, 10, 320, 320]);
    }
}
