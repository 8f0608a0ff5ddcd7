//! Leader election by Lease.
//!
//! It keeps coordinators from duplicating work. The cap does not depend on it:
//! slot names are unique, and every other write has a precondition.

use std::{cell::Cell, time::Duration};

use bootc_daemon::{Readiness, jitter};
use bootc_k8s::{ApiError, Objects};
use bootc_model::{
    lease::{LeaderLease, lease_seconds, micro_time},
    names::LEADER_LEASE,
    object::Id,
};
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

const PART: &str = "election";

/// Our right to write, which ends before anyone else's can begin.
pub struct Term(Cell<Option<Instant>>);

impl Term {
    pub fn endless() -> Self {
        Self(Cell::new(None))
    }

    /// Asked before every write, since a process that was frozen wakes with its timers yet to fire.
    pub async fn confirm(&self) {
        if self.0.get().is_some_and(|end| Instant::now() >= end) {
            std::future::pending().await
        }
    }
}

pub struct Election {
    identity: String,
    duration: Duration,
    /// The version of the Lease that we last saw, and since when. Its own times are by another clock.
    seen: Option<(String, Instant)>,
    held: Option<(Objects<LeaderLease>, Id)>,
}

impl Election {
    pub fn new(duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "coordinator".to_owned());
        let duration = Duration::from_secs(duration.as_secs().max(1));
        Self { identity: format!("{host}-{:08x}", rand::random::<u32>()), duration, seen: None, held: None }
    }

    /// Runs `lead` during each of our terms, and drops it when the term ends.
    pub async fn run(&mut self, client: &Client, namespace: &str, readiness: &Readiness, lead: impl AsyncFn(&Term)) {
        let leases = Objects::within(client, namespace);
        loop {
            let term = Term(Cell::new(Some(self.next_win(&leases, readiness).await)));
            tracing::info!(identity = self.identity, "leading");
            let renewals = async {
                while let Some(end) = term.0.get() {
                    let renewal = async {
                        sleep(self.duration / 5).await;
                        self.next_win(&leases, readiness).await
                    };
                    match timeout_at(end, renewal).await {
                        // A term with a gap in it is a new term: what `lead` has cached may be out of date.
                        Ok(next) if Instant::now() < end => term.0.set(Some(next)),
                        _ => break,
                    }
                }
            };
            tokio::select! {
                biased;
                () = renewals => tracing::warn!("could not renew the leader Lease in time; no longer leading"),
                () = lead(&term) => {}
            }
        }
    }

    /// Lets a standby take over at once. It is only a courtesy, so it must not delay our exit.
    pub async fn resign(&mut self) {
        if let Some((leases, id)) = self.held.take() {
            timeout(Duration::from_secs(2), leases.patch(&id, json!({"spec": {"holderIdentity": null}}))).await.ok();
        }
    }

    /// Tries until the Lease is ours, and returns until when we may act on that.
    async fn next_win(&mut self, leases: &Objects<LeaderLease>, readiness: &Readiness) -> Instant {
        loop {
            let began = Instant::now();
            match self.try_to_hold(leases).await {
                Ok(won) => {
                    readiness.recover(PART);
                    if won {
                        return began + self.duration * 2 / 3;
                    }
                }
                Err(error) if error.code == Some(409) => {}
                Err(error) => readiness.fail(PART, error),
            }
            sleep(jitter(self.duration / 7)).await;
        }
    }

    async fn try_to_hold(&mut self, leases: &Objects<LeaderLease>) -> Result<bool, ApiError> {
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": lease_seconds(self.duration),
            "renewTime": micro_time(Timestamp::now()),
        });
        let lease = match leases.get(LEADER_LEASE).await? {
            // A Lease that was deleted under its holder is still that holder's for its duration.
            None if self.held.is_none()
                && self.seen.as_ref().is_some_and(|(_, since)| since.elapsed() < self.duration) =>
            {
                return Ok(false);
            }
            None => {
                let lease = json!({
                    "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                    "metadata": {"name": LEADER_LEASE}, "spec": spec,
                });
                leases.create(&lease).await?
            }
            Some(lease) => {
                self.seen.take_if(|(version, _)| *version != lease.id.version);
                let (_, since) = self.seen.get_or_insert((lease.id.version.clone(), Instant::now()));
                let expired = since.elapsed() >= lease.duration.unwrap_or(self.duration);
                if !(lease.holder.is_empty() || lease.holder == self.identity || expired) {
                    self.held = None;
                    return Ok(false);
                }
                leases.patch(&lease.id, json!({"spec": spec})).await?
            }
        };
        self.held = Some((leases.clone(), lease.id));
        Ok(true)
    }
}
