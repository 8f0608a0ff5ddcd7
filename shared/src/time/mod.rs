//! Time arithmetic that cannot panic.

mod go;

use std::time::Duration;

pub use go::parse_go_duration;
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
