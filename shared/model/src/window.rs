//! Maintenance windows: weekly intervals of local time.

use jiff::{
    Span, Timestamp,
    civil::Date,
    tz::{TimeZone, TimeZoneDatabase},
};
use serde::{Deserialize, Serialize};

use crate::pool::WindowSpec;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: u16 = 24 * 60;

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens, as bits from Monday up.
    days: u8,
    /// In minutes from that day's midnight; `end` may be in the next day.
    start: u16,
    end: u16,
    time_zone: String,
}

impl TryFrom<&WindowSpec> for Window {
    type Error = String;

    fn try_from(spec: &WindowSpec) -> Result<Self, String> {
        let named = spec.days.iter().flatten().flat_map(|days| days.split(','));
        let days = named.map(parse_days).try_fold(0, |all, days| days.map(|days| all | days))?;
        let (start, end) = (parse_time("start", &spec.start)?, parse_time("end", &spec.end)?);
        let length = if end > start { end - start } else { end + DAY - start };
        if start == end || length == 0 {
            return Err(format!("end: {:?} is the same as the start; for a whole day use 00:00 and 24:00", spec.end));
        }
        let name = spec.time_zone.as_deref().unwrap_or("UTC").trim();
        let known = zone(name).and_then(|zone| zone.iana_name().map(str::to_owned));
        let time_zone = known
            .ok_or_else(|| format!("timeZone: {name:?} is not a time zone; use an IANA name such as Europe/Berlin"))?;
        Ok(Self { days: if days == 0 { 0x7f } else { days }, start, end: start + length, time_zone })
    }
}

/// The bundled rules, so that the agent and the coordinator agree whatever their images hold.
fn zone(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok()
}

/// A day, or a range of days that may run over the weekend.
fn parse_days(text: &str) -> Result<u8, String> {
    let day = |name: &str| {
        let name = name.trim().to_ascii_lowercase();
        DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name))
    };
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let (first, last) = day(first)
        .zip(day(last))
        .ok_or_else(|| format!("days: {text:?} is not a day; write it like Sat, Saturday or Fri-Mon"))?;
    Ok((0..=(last + 7 - first) % 7).fold(0, |days, offset| days | 1 << ((first + offset) % 7)))
}

fn parse_time(field: &str, text: &str) -> Result<u16, String> {
    let number = |digits: &str, lengths: [usize; 2]| {
        (lengths.contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| digits.parse::<u16>().ok())?
    };
    let parts = text.trim().split_once(':').and_then(|(hour, minute)| number(hour, [1, 2]).zip(number(minute, [2, 2])));
    let minutes = parts.filter(|(_, minute)| *minute < 60).map(|(hour, minute)| hour * 60 + minute);
    minutes
        .filter(|minutes| *minutes <= DAY)
        .ok_or_else(|| format!("{field}: {text:?} is not a time of day; write it like 4:30, 22:00 or 24:00"))
}

impl Window {
    /// Its openings from the day before yesterday to two weeks on. A local time that
    /// occurs twice means the first, and one that is skipped moves on with the clocks.
    fn intervals(&self, now: Timestamp) -> Vec<(Timestamp, Timestamp)> {
        // One that was read from damaged targets could otherwise stay open for good.
        let is_possible = self.start <= DAY && self.end <= self.start + DAY;
        let Some(zone) = zone(&self.time_zone).filter(|_| is_possible) else { return Vec::new() };
        let at = |day: Date, minutes: u16| {
            zone.to_timestamp(day.at(0, 0, 0, 0).checked_add(Span::new().minutes(minutes)).ok()?).ok()
        };
        let today = zone.to_datetime(now).date();
        let days = (-2..=14).filter_map(|offset| today.checked_add(Span::new().days(offset)).ok());
        let chosen = days.filter(|day| self.days >> day.weekday().to_monday_zero_offset() & 1 == 1);
        chosen.filter_map(|day| at(day, self.start).zip(at(day, self.end))).filter(|(start, end)| start < end).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    Open {
        until: Timestamp,
    },
    /// `until` is `None` only for a window that is damaged, or in a zone that this release does not know.
    Shut {
        until: Option<Timestamp>,
    },
}

/// No windows means any time.
pub fn opening(windows: &[Window], now: Timestamp) -> Opening {
    let intervals: Vec<_> =
        windows.iter().flat_map(|window| window.intervals(now)).filter(|(_, end)| *end > now).collect();
    match intervals.iter().filter(|(start, _)| *start <= now).map(|(_, end)| *end).max() {
        Some(until) => Opening::Open { until },
        None if windows.is_empty() => Opening::Open { until: Timestamp::MAX },
        None => Opening::Shut { until: intervals.iter().map(|(start, _)| *start).min() },
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn window(days: &str, start: &str, end: &str, zone: &str) -> Result<Window, String> {
        let days = Some(days.split(' ').filter(|day| !day.is_empty()).map(Into::into).collect());
        Window::try_from(&WindowSpec { days, start: start.into(), end: end.into(), time_zone: Some(zone.into()) })
    }

    fn is_open(window: &Window, time: &str) -> bool {
        matches!(opening(std::slice::from_ref(window), time.parse().unwrap()), Opening::Open { .. })
    }

    #[test]
    fn an_overnight_window_belongs_to_the_day_on_which_it_opens() {
        let friday = window("Fri", "22:00", "02:00", "UTC").unwrap();
        for (time, open) in [
            ("2027-01-01T01:00Z", false),
            ("2027-01-01T22:00Z", true),
            ("2027-01-01T23:00Z", true),
            ("2027-01-02T01:00Z", true),
            ("2027-01-02T02:00Z", false),
            ("2027-01-02T23:00Z", false),
        ] {
            assert_eq!(is_open(&friday, time), open, "{time}");
        }
        let next = opening(&[friday], "2027-01-02T23:00Z".parse().unwrap());
        assert_eq!(next, Opening::Shut { until: "2027-01-08T22:00Z".parse().ok() });
    }

    #[test]
    fn a_window_follows_a_change_of_the_clocks() {
        let sunday = window("Sun", "02:15", "04:00", "Europe/Berlin").unwrap();
        for (time, open) in [
            ("2027-03-28T03:10+02:00", false),
            ("2027-03-28T03:30+02:00", true),
            ("2027-03-28T04:30+02:00", false),
            ("2027-10-31T02:10+02:00", false),
            ("2027-10-31T02:20+02:00", true),
            ("2027-10-31T02:10+01:00", true),
            ("2027-10-31T03:30+01:00", true),
            ("2027-10-31T04:30+01:00", false),
        ] {
            assert_eq!(is_open(&sunday, time), open, "{time}");
        }
    }

    #[test]
    fn a_stored_window_that_no_spec_could_give_never_opens() {
        let daily = window("", "22:00", "4:00", "UTC").unwrap();
        for damaged in [
            Window { end: u16::MAX, ..daily.clone() },
            Window { start: 3000, end: 3100, ..daily.clone() },
            Window { start: u16::MAX, ..daily.clone() },
            Window { end: 0, ..daily.clone() },
            Window { days: 0x80, ..daily.clone() },
            Window { time_zone: "Europe/Atlantis".into(), ..daily },
        ] {
            assert_eq!(opening(&[damaged], "2027-01-01T23:00Z".parse().unwrap()), Opening::Shut { until: None });
        }
    }

    #[test]
    fn ordinary_spellings_mean_the_same() {
        let plain = window("Fri Sat Sun Mon", "04:30", "00:00", "Europe/Berlin").unwrap();
        for days in ["fri-MON", "Friday–Monday", "FRIDAY Sat-Sun mon", "Fri,Sat-Mon"] {
            assert_eq!(window(days, " 4:30", "24:00", "europe/berlin").as_ref(), Ok(&plain), "{days}");
        }
        assert_eq!(window("", "0:00", "24:00", "UTC"), window("Tues-Mon", "00:00", "24:00", "UTC"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (window, start) in [
            (window("Caturday", "1:00", "2:00", "UTC"), "days: \"Caturday\""),
            (window("S", "1:00", "2:00", "UTC"), "days: \"S\""),
            (window("Sat", "10pm", "2:00", "UTC"), "start: \"10pm\""),
            (window("Sat", "1:00", "24:01", "UTC"), "end: \"24:01\""),
            (window("Sat", "1:00", "01:00", "UTC"), "end: \"01:00\" is the same"),
            (window("Sat", "24:00", "0:00", "UTC"), "end: \"0:00\" is the same"),
            (window("Sat", "1:00", "2:00", "Europe/Atlantis"), "timeZone: \"Europe/Atlantis\""),
        ] {
            assert!(window.as_ref().is_err_and(|error| error.starts_with(start)), "{window:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_shut_window_opens_exactly_when_it_says(
            days in "(Mon|wed|SAT|sunday|x)(-(Tue|Fri|Sun))?",
            start in r"[0-2]?[0-9]:[0-6]0",
            end in r"[0-2]?[0-9]:[0-5]5|\PC{0,5}",
            zone in "UTC|Europe/Berlin|America/Santiago|Australia/Lord_Howe",
            second in 1_790_000_000..1_860_000_000_i64,
        ) {
            let Ok(window) = window(&days, &start, &end, &zone) else { return Ok(()) };
            let (windows, now) = ([window], Timestamp::from_second(second).unwrap());
            match opening(&windows, now) {
                Opening::Open { until } => prop_assert!(until > now && until.duration_since(now).as_hours() <= 25),
                Opening::Shut { until } => {
                    let until = until.unwrap();
                    prop_assert_eq!(opening(&windows, until - Span::new().seconds(1)), Opening::Shut { until: Some(until) });
                    prop_assert!(matches!(opening(&windows, until), Opening::Open { .. }), "shut at {}", until);
                }
            }
        }
    }
}
