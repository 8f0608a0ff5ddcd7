//! The properties of what people type: references, windows and durations.

use std::time::Duration;

use bootc_model::{
    image::{ImageRef, digest_in},
    pool::WindowSpec,
    time::{parse_duration, parse_go_duration},
    window::{Opening, Window, opening},
};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::{
    documents::{assert_is_a_line, assert_reads_back},
    scene::TIMES,
};

pub fn reference(text: &str) -> bool {
    let Ok(image) = text.parse::<ImageRef>().inspect_err(|error| assert!(!error.to_string().contains('\n'))) else {
        return false;
    };
    let tag = image.tag.as_ref().map_or(String::new(), |tag| format!(":{tag}"));
    let digest = image.digest.as_ref().map_or(String::new(), |digest| format!("@{digest}"));
    assert_eq!(format!("{}/{}{tag}{digest}", image.registry, image.path), text.trim(), "it is kept as typed");
    assert_eq!(digest_in(text), image.digest);

    // This is an argument of a command that root runs.
    let pinned = image.pinned_to(image.digest.clone().unwrap_or(format!("sha256:{}", "a".repeat(64)).parse().unwrap()));
    let word = pinned.to_string();
    assert!(!word.starts_with('-') && word.chars().all(|c| c.is_ascii_alphanumeric() || "./:@_-[]".contains(c)));
    assert_is_a_line(&word);
    assert_eq!(pinned.registry(), image.registry);
    assert_reads_back(&pinned);
    true
}

pub fn window(text: &str) -> bool {
    #[derive(Deserialize)]
    struct Input {
        window: WindowSpec,
        now: Timestamp,
    }
    let Ok(Input { window, now }) = serde_json::from_str(text) else { return false };
    let Ok(window) = Window::try_from(&window) else { return false };
    assert_reads_back(&window);
    let windows = [window];
    assert_ne!(opening(&windows, TIMES[0]), Opening::Shut { until: None }, "it would never open");
    assert_opens_as_it_says(&windows, now);
    true
}

/// Windows stay as they are until the time that they give, shut ones open then, and none is open for much over a day.
pub fn assert_opens_as_it_says(windows: &[Window], now: Timestamp) {
    let is_open = |time| matches!(opening(windows, time), Opening::Open { .. });
    let (until, open) = match opening(windows, now) {
        Opening::Open { until } if !windows.is_empty() => (until, true),
        Opening::Shut { until: Some(until) } => (until, false),
        Opening::Open { .. } | Opening::Shut { .. } => return,
    };
    assert!(until > now, "at {now} it changes at {until}");
    for time in [now + until.duration_since(now) / 2, until - SignedDuration::from_nanos(1)] {
        assert_eq!(is_open(time), open, "at {time}, between {now} and {until}");
    }
    // Places have crossed the date line, which makes one day of two.
    assert!(if open { until.duration_since(now).as_hours() <= 48 } else { is_open(until) }, "at {until}, from {now}");
}

pub fn duration(text: &str) -> bool {
    if let Ok(ours) = parse_duration(text) {
        assert_eq!(parse_duration(&format!("{}s {}ns", ours.as_secs(), ours.subsec_nanos())), Ok(ours));
    }
    let Some(parsed) = parse_go_duration(text) else { return parse_duration(text).is_ok() };
    // jiff reads much of the same syntax, with other code. kube goes through a float.
    if let Some(theirs) = text.parse::<SignedDuration>().ok().and_then(|theirs| Duration::try_from(theirs).ok()) {
        assert!(
            parsed.abs_diff(theirs) <= Duration::from_nanos(8) + parsed / u32::MAX,
            "{parsed:?}, and by jiff {theirs:?}"
        );
    }
    true
}
