//! Waiting between retries.

use std::time::Duration;

use bootc_model::time::doubled;
use tokio::time::Instant;

const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A fault that comes after this much calm is a new one.
const CALM: Duration = Duration::from_secs(30);

/// Waits that double from a quarter of a second to 16 s.
#[derive(Debug, Default)]
pub struct Backoff {
    attempts: u32,
    last_wait_ended: Option<Instant>,
}

impl Backoff {
    pub fn next_wait(&mut self) -> Duration {
        if self.last_wait_ended.is_some_and(|ended| ended.elapsed() > CALM) {
            self.attempts = 0;
        }
        self.attempts = self.attempts.saturating_add(1);
        let wait = jitter(doubled(FIRST_WAIT, self.attempts));
        self.last_wait_ended = Some(Instant::now() + wait);
        wait
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_wait()).await;
    }
}

/// Between a half and one and a half of `wait`, so that a fleet does not retry in step.
pub fn jitter(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + rand::random::<f64>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_that_failed_together_returns_spread_out() {
        let outage = Duration::from_secs(30);
        let mut by_second = [0; 25];
        for _ in 0..5000 {
            let (mut backoff, mut at) = (Backoff::default(), Duration::ZERO);
            while at < outage {
                at += backoff.next_wait();
            }
            by_second[(at - outage).as_secs() as usize] += 1;
        }
        assert!(by_second.iter().all(|agents| *agents < 500), "{by_second:?}");
    }
}
