//! What the pool's Prometheus query says, and when it must be asked again.

use bootc_model::{
    cause::{Cause, Reason},
    pool::Query,
};
use jiff::Timestamp;

use crate::{context::Context, fleet::Fleet};

#[derive(Default)]
pub struct Check {
    /// Neither this nor `problem` is set while the answer is awaited.
    pub passed: bool,
    pub problem: Option<Cause>,
    pub ask: Option<Query>,
}

/// Only an answer to a question that was put at or after `since` can pass.
pub fn check(cx: Context, fleet: Fleet, since: Timestamp) -> Check {
    let Some(query) = fleet.settings.and_then(|settings| settings.prometheus.as_ref()) else {
        return Check { passed: true, ..Check::default() };
    };
    let Some(answer) = cx.world.health.get(&fleet.pool.id.uid).filter(|answer| answer.query == *query) else {
        return Check { ask: Some(query.clone()), ..Check::default() };
    };
    let interval = cx.timers.health_check_interval;
    let outdated = cx.clock.elapsed(answer.asked, interval) || (answer.asked < since && answer.problem.is_none());
    // A query times out within one interval, so an answer is at most that old when it comes.
    let current = answer.asked >= since && !cx.clock.elapsed(answer.asked, 2 * interval);
    Check {
        passed: current && answer.problem.is_none(),
        problem: answer.problem.as_ref().map(|problem| Reason::HealthCheckFailed.because(problem)),
        ask: outdated.then(|| query.clone()),
    }
}
