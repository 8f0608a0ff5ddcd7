//! Evicting pods, for as long as the drain is still wanted.

use std::time::Duration;

use bootc_agent_rules::{Decision, Freshness, Seen, needs_pods};
use bootc_k8s::{ApiError, call};
use bootc_model::{
    cause::{Cause, Reason},
    node::Node,
    operation::Operation,
    pod::Pod,
    subject::Subject,
};
use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, Preconditions},
};
use tokio::time::{Instant, interval_at};

use crate::{agent::Agent, host::Machine};

const AT_ONCE: usize = 4;
/// How often evictions that are slow, as behind a webhook that hangs, are checked against the rules.
const RECONSIDER: Duration = Duration::from_secs(1);

impl<M: Machine> Agent<M> {
    pub async fn evict(&mut self, pods: &[Pod], seen: &mut Seen) -> Result<(), ApiError> {
        let (client, node) = (self.cluster.client.clone(), seen.node.clone());
        let present = seen.pods.clone().unwrap_or_default();
        let requests = Vec::from_iter(pods.iter().map(|pod| request(&client, pod)));
        let mut pending = futures::stream::iter(requests).buffer_unordered(AT_ONCE);
        let mut ticks = interval_at(Instant::now() + RECONSIDER, RECONSIDER);
        let mut answers = Vec::new();
        let outcome = loop {
            tokio::select! {
                _ = ticks.tick() => match self.still_drains(seen).await {
                    Ok(true) => ticks.reset(),
                    stop => break stop.map(drop),
                },
                answer = pending.next() => match answer {
                    Some(answer) => answers.push(answer),
                    None => break Ok(()),
                },
            }
        };
        self.memory.evictions.note(&node, &present, &answers, Timestamp::now());
        outcome
    }

    /// Brings `seen` up to date, and says whether the update would stay in its stage.
    async fn still_drains(&mut self, seen: &mut Seen) -> Result<bool, ApiError> {
        let stage = |operation: Option<&Operation>| operation.map(|operation| operation.stage.clone());
        let before = stage(seen.node.operation());
        let cluster = &mut self.cluster;
        cluster.watch(seen);
        if cluster.shows_change(seen) || cluster.new_targets().is_some() || !cluster.catch_up_on_pods(seen) {
            let host = seen.host.clone();
            let wants_pods = |node: &Node| needs_pods(node.operation(), &host);
            let Some(fresh) = cluster.read(&host, Freshness::Read, wants_pods, &self.memory.evictions).await? else {
                return Err(ApiError::outdated("go on with the drain"));
            };
            *seen = fresh;
        }
        Ok(match self.decide(seen) {
            Decision::WriteNode(change) => stage(change.ours.operation()) == before,
            Decision::Run(_) | Decision::Wait { .. } => stage(seen.node.operation()) == before,
        })
    }
}

async fn request<'a>(client: &Client, pod: &'a Pod) -> (&'a Pod, Result<(), Cause>) {
    // By UID, so that a pod re-created under the same name elsewhere is safe.
    let preconditions = Preconditions { uid: Some(pod.id.uid.clone()), resource_version: None };
    let params = EvictParams {
        delete_options: Some(DeleteParams::default().preconditions(preconditions)),
        ..EvictParams::default()
    };
    let pods = Api::<k8s_openapi::api::core::v1::Pod>::namespaced(client.clone(), &pod.namespace);
    let answer = call(format!("evict pod {pod}"), pods.evict(&pod.id.name, &params)).await;
    // A 404 or 409 is a refusal too. If the pod is gone it is never shown, and if not we must not spin.
    let refusal = |error: ApiError| {
        let text = error.to_string();
        let by_budget = text.contains("disruption budget") || text.contains("PodDisruptionBudget");
        let reason = if by_budget { Reason::PdbBlocked } else { Reason::Evicting };
        let budget = error.budget.and_then(|name| Subject::budget(&pod.namespace, &name));
        reason.because(format!("The drain is held up: {text}.")).about(budget.or(pod.subject()))
    };
    (pod, answer.map(|_| tracing::info!(%pod, "evicted")).map_err(refusal))
}
