//! When, and for how long, the managed cluster's API server was away. This outlasts a leader's term, which an outage ends.

use std::{cell::Cell, time::Duration};

use bootc_daemon as daemon;
use bootc_daemon::Readiness;
use bootc_k8s::call;
use bootc_model::text::one_line;
use kube::{Client, api::GetParams, core::Request};
use tokio::time::Instant;

/// An answer that takes less than this is only slow.
const SHORTEST: Duration = Duration::from_secs(2);
/// How long it may take, after an outage, to lead and to have listed everything again.
pub const AFTERMATH: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Outages {
    unanswered_since: Cell<Option<Instant>>,
    /// Its length and its end.
    last: Cell<Option<(Duration, Instant)>>,
}

impl Outages {
    /// Standbys too must tell when the managed cluster is gone, and a silent watch would not.
    pub async fn follow(&self, client: &Client, readiness: &Readiness) {
        loop {
            self.unanswered_since.update(|since| since.or(Some(Instant::now())));
            // Unlike `/version`, this fails without etcd.
            let request = async {
                let request = Request::new("").get("livez", &GetParams::default());
                client.request_text(request.map_err(kube::Error::BuildRequest)?).await
            };
            let answer = call("reach the managed cluster".to_owned(), request).await;
            // Whoever refuses our credentials is there.
            if answer.as_ref().err().is_none_or(|error| matches!(error.code, Some(401 | 403))) {
                self.note_answer(Instant::now());
            }
            match answer {
                Ok(_) => readiness.recover(Readiness::API),
                Err(error) => readiness.fail(Readiness::API, one_line(&error.to_string(), 300)),
            }
            tokio::time::sleep(daemon::jitter(Duration::from_secs(4))).await;
        }
    }

    fn note_answer(&self, now: Instant) {
        let length = self.unanswered_since.take().map(|since| now - since).filter(|length| *length >= SHORTEST);
        // A server that is coming back may stumble once more.
        let earlier = self.last.get().filter(|(_, ended)| now - *ended < AFTERMATH).map(|(length, _)| length);
        if let Some(length) = length {
            self.last.set(Some((length.max(earlier.unwrap_or_default()), now)));
        }
    }

    /// The length of the outage that goes on, or has ended within the last `span`.
    pub fn within(&self, span: Duration, now: Instant) -> Option<Duration> {
        let ended = self.last.get().filter(|(_, ended)| now - *ended <= span).map(|(length, _)| length);
        ended.max(self.unanswered_since.get().map(|since| now - since).filter(|length| *length >= SHORTEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_told_while_it_lasts_and_to_whoever_has_not_looked_since() {
        let (outages, start, seconds) = (Outages::default(), Instant::now(), Duration::from_secs);
        let within = |span, at| outages.within(seconds(span), start + seconds(at)).map(|length| length.as_secs());
        outages.unanswered_since.set(Some(start));
        assert_eq!([within(0, 1), within(0, 300)], [None, Some(300)]);
        outages.note_answer(start + seconds(600));
        assert_eq!([within(10, 610), within(9, 610)], [Some(600), None]);

        for (from, length) in [(610, 600), (2000, 5)] {
            outages.unanswered_since.set(Some(start + seconds(from)));
            outages.note_answer(start + seconds(from + 5));
            assert_eq!(within(0, from + 5), Some(length));
        }
    }
}
