//! What the pool's Prometheus query says, and when it must be asked again.

use jiff::Timestamp;

use super::Pass;
use crate::pool::Pool;

pub const QUERY: &str = "The health.prometheus query";

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Healthy,
    /// It has been asked, and has yet to answer.
    Unknown,
    Unhealthy(String),
}

impl Pass<'_> {
    /// Only an answer to a question that was put at or after `since` can be `Healthy`.
    pub(super) fn health(&mut self, pool: &Pool, since: Timestamp) -> Verdict {
        let Some(query) = pool.settings.as_ref().ok().and_then(|settings| settings.prometheus.as_ref()) else {
            return Verdict::Healthy;
        };
        let answer = self.world.health.get(&pool.id.uid).filter(|answer| answer.query == *query);
        let interval = self.timers.health_check_interval;
        let outdated = answer.is_none_or(|answer| {
            self.clock.elapsed(answer.asked, interval) || (answer.asked < since && answer.problem.is_none())
        });
        if outdated {
            self.asks.insert(pool.id.uid.clone(), query.clone());
        }
        // A query times out within one interval, so an answer is at most that old when it comes.
        match answer
            .map(|answer| (&answer.problem, answer.asked >= since && !self.clock.elapsed(answer.asked, 2 * interval)))
        {
            Some((Some(problem), _)) => {
                let message = format!("{QUERY} {problem}");
                self.unhealthy.insert(pool.id.uid.clone(), message.clone());
                Verdict::Unhealthy(message)
            }
            Some((None, true)) => Verdict::Healthy,
            Some((None, false)) | None => Verdict::Unknown,
        }
    }
}
