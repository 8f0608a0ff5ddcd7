//! Which of two images is the older, as far as their labels tell.

use std::{cmp::Ordering, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Release {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<Timestamp>,
}

impl Release {
    /// Reproducible builds claim 1970, 1980 or the year 1, so nothing before 2000 is a build time.
    pub fn build_time(text: &str) -> Option<Timestamp> {
        text.trim().parse().ok().filter(|time: &Timestamp| time.as_second() >= 946_684_800)
    }

    /// By their versions, and where those do not tell, by their build times.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        let by_version = || {
            let (ours, theirs) = (numbered(self.version.as_ref()?), numbered(other.version.as_ref()?));
            let pairs = ours.1.iter().zip(&theirs.1).filter(|_| ours.0 == theirs.0);
            pairs.map(|(ours, theirs)| ours.cmp(theirs)).find(|order| order.is_ne())
        };
        by_version().or_else(|| Some(self.created?.cmp(&other.created?)))
    }
}

/// The words that a version begins with, and the numbers that follow them. A commit's hash is one word.
fn numbered(version: &str) -> (Vec<&str>, Vec<u64>) {
    let parts = || version.split(['.', '-', '_', '+', ' ']);
    let number = |part: &str| part.trim_start_matches(['v', 'V']).parse().ok();
    let words = Vec::from_iter(parts().take_while(|part| number(part).is_none()));
    let numbers = parts().skip(words.len()).map_while(number).collect();
    (words, numbers)
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.version, self.created) {
            (Some(version), Some(created)) => write!(f, "version {version}, built {created:.0}"),
            (Some(version), None) => write!(f, "version {version}"),
            (None, Some(created)) => write!(f, "built {created:.0}"),
            (None, None) => f.write_str("no version"),
        }
    }
}

#[cfg(test)]
mod tests {
    use Ordering::*;

    use super::*;

    #[test]
    fn versions_decide_where_they_can_and_then_build_times() {
        let release = |version: &str, created| Release {
            version: Some(version.to_owned()).filter(|it| !it.is_empty()),
            created: Release::build_time(created),
        };
        let (early, late) = ("2027-01-01T00:00:00Z", "2027-01-01T03:00:00.5+01:00");
        for (ours, theirs, order) in [
            (("41.9", late), ("41.10", early), Some(Less)),
            (("v2", ""), ("10", ""), Some(Less)),
            (("42.20270101.0", ""), ("41.20270301.0", ""), Some(Greater)),
            (("stable-41.1-9fe", ""), ("stable-41.2-0ab", ""), Some(Less)),
            (("9.6", early), ("9.6", late), Some(Less)),
            (("1.2.0-rc1", early), ("1.2.0", late), Some(Less)),
            (("", late), ("41", early), Some(Greater)),
            (("1.2", ""), ("1.2.1", ""), None),
            (("stable-41", ""), ("testing-42", ""), None),
            (("3fa9c01", ""), ("7bc1d22", ""), None),
            (("abc045", ""), ("abc123", ""), None),
            (("latest", "1970-01-01T00:00:00Z"), ("latest", late), None),
            (("", "1980-01-01T00:00:01Z"), ("", late), None),
            (("", "0001-01-01T00:00:00Z"), ("", "soon"), None),
        ] {
            let (ours, theirs) = (release(ours.0, ours.1), release(theirs.0, theirs.1));
            assert_eq!((ours.compare(&theirs), theirs.compare(&ours)), (order, order.map(Ordering::reverse)), "{ours}");
        }
    }
}
