//! The headers in which a registry says what it wants of us.

use std::{collections::BTreeMap, time::Duration};

use bootc_model::time::between;
use jiff::Timestamp;

/// A registry cannot put us off for longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The parameters of a `WWW-Authenticate: Bearer` header; `None` for another scheme.
pub fn bearer_parameters(header: &str) -> Option<BTreeMap<String, String>> {
    let (_, mut rest) = header.trim().split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let mut parameters = BTreeMap::new();
    while let Some((key, tail)) = rest.split_once('=') {
        // A quoted value may hold commas, as a scope does.
        let (value, tail) = match tail.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => tail.split_once(',').unwrap_or((tail, "")),
        };
        parameters.insert(key.trim_matches([' ', ',']).to_ascii_lowercase(), value.trim().to_owned());
        rest = tail;
    }
    Some(parameters)
}

/// A `Retry-After` header, which holds seconds or a date.
pub fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header.trim()).ok();
    let wait = header.trim().parse().ok().map(Duration::from_secs).or_else(|| Some(between(now, date()?)))?;
    Some(wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bearer_challenge() {
        let parameters =
            bearer_parameters(r#"bearer Realm="https://a.example/t?x=1", service=r,scope="repository:os:pull,push""#)
                .unwrap();
        let expected = [("realm", "https://a.example/t?x=1"), ("scope", "repository:os:pull,push"), ("service", "r")];
        assert_eq!(parameters, expected.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
        assert_eq!(bearer_parameters(r#"Basic realm="r""#), None);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2027-01-01T00:00:00Z".parse().unwrap();
        for (header, seconds) in
            [("7", Some(7)), ("Fri, 01 Jan 2027 00:02:00 GMT", Some(120)), ("99999999", Some(3600)), ("-1", None)]
        {
            assert_eq!(retry_after(header, now).map(|wait| wait.as_secs()), seconds, "{header}");
        }
    }
}
