//! Durations as people and Karpenter write them, and time arithmetic that cannot panic.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

/// Parses a duration, of at most a year so that no deadline can overflow.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= Duration::from_secs(366 * 24 * 3600) => Ok(duration),
        Ok(_) => Err("it must not be longer than a year".into()),
        Err(error) => Err(format!("{error}; write it like `90s` or `1h30m`")),
    }
}

/// Like [`parse_duration`], for a flag where zero would make a busy loop.
pub fn parse_period(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|period| !period.is_zero()).ok_or("it must be longer than zero".into())
}

/// Parses a duration as Karpenter does. A negative one is `None`, like a malformed one.
pub fn parse_go_duration(text: &str) -> Option<Duration> {
    let parsed = text.parse::<kube_core::Duration>().ok();
    parsed.filter(|parsed| !text.is_empty() && !parsed.is_negative()).map(Into::into)
}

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

/// When a wait began, by the clock as it is now: one that was timed by another clock starts again.
pub fn by_this_clock(began: Timestamp, clock_set_at: Option<Timestamp>, now: Timestamp) -> Timestamp {
    if began > now || clock_set_at.is_some_and(|set| began < set && set <= now) { now } else { began }
}

/// The time of one decision. It keeps the earliest deadline that it was asked about and that is still to come, so a
/// rule cannot depend on a deadline and forget to wait for it. No answer depends on an earlier question.
#[derive(Debug)]
pub struct Clock {
    pub now: Timestamp,
    wake: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn at(now: Timestamp) -> Self {
        Self { now, wake: Cell::new(None) }
    }

    pub fn reached(&self, moment: Timestamp) -> bool {
        if self.now < moment {
            self.wake.update(|wake| Some(wake.map_or(moment, |wake| wake.min(moment))));
        }
        self.now >= moment
    }

    pub fn elapsed(&self, start: Timestamp, span: Duration) -> bool {
        self.reached(after(start, span))
    }

    /// For what sends no event, and so must be polled.
    pub fn wake_in(&self, span: Duration) {
        self.elapsed(self.now, span);
    }

    /// When the decision could change by itself.
    pub fn wake(&self) -> Option<Timestamp> {
        self.wake.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_wakes_for_the_earliest_moment_still_to_come() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let clock = Clock::at(at(10));
        assert!(!clock.reached(at(30)) && !clock.reached(at(20)) && clock.reached(at(10)));
        assert!(!clock.elapsed(at(10), Duration::MAX));
        assert_eq!(clock.wake(), Some(at(20)));
    }

    #[test]
    fn a_backoff_doubles_up_to_a_limit() {
        let waits = [0, 1, 2, 7, u32::MAX].map(|n| doubled(Duration::from_secs(5), n).as_secs());
        assert_eq!(waits, [5, 5, 10, 320, 320]);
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
