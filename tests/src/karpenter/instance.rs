//! One claim that the stand-in launched: what was asked for, and the writes to it and its Node.
//!
//! Every write carries a resourceVersion and is repeated on a conflict without deciding again.
//! That is why no compare-and-swap of ours can stop Karpenter.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::objects::{self, Claim};
use crate::NodeSpec;
use crate::names::GATE_TAINT;

/// A NodeClaim to launch. Its replacements are copies under other names.
#[derive(Clone, Debug)]
pub struct ClaimSpec {
    /// The machine. Taints given here are the kubelet's, and unknown to Karpenter.
    pub node: NodeSpec,
    /// Created if it does not exist.
    pub node_pool: String,
    /// Registration copies them onto the Node.
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    /// If not, the startup taints arrive only with registration.
    pub joins_with_startup_taints: bool,
    pub expire_after: Option<Duration>,
    pub termination_grace_period: Option<Duration>,
}

impl ClaimSpec {
    /// A claim in the NodePool `default` that never expires.
    pub fn new(node: NodeSpec) -> Self {
        Self {
            node,
            node_pool: "default".to_owned(),
            annotations: BTreeMap::new(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            joins_with_startup_taints: true,
            expire_after: None,
            termination_grace_period: None,
        }
    }

    /// Adds the gate to the startup taints.
    #[must_use]
    pub fn gated(mut self) -> Self {
        self.startup_taints.push(objects::taint(GATE_TAINT, "NoSchedule"));
        self
    }

    #[must_use]
    pub fn expire_after(mut self, age: Duration) -> Self {
        self.expire_after = Some(age);
        self
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Machine {
    Ordered,
    Running,
    Destroyed,
}

/// What the stand-in remembers of a claim.
#[derive(Clone, Default)]
pub(super) struct Notes {
    pub launched: bool,
    pub launch_error: Option<String>,
    pub drifted: bool,
    pub empty_since: Option<Instant>,
    /// It has caused a further launch, or is one: the chain ends here.
    pub provisioned: bool,
    /// A disruption is under way, and uses up budget.
    pub chosen: bool,
    pub terminating: bool,
    pub terminated: bool,
}

pub(super) struct Instance {
    pub spec: ClaimSpec,
    pub claim_name: String,
    pub provider_id: String,
    pub created: Instant,
    pub notes: Mutex<Notes>,
    /// Locked while the machine is made or destroyed.
    pub machine: tokio::sync::Mutex<Machine>,
    nodes: Api<Node>,
    claims: Api<Claim>,
}

impl Instance {
    pub(super) fn new(client: &Client, spec: ClaimSpec) -> Self {
        let claim_name = format!("{}-{:08x}", spec.node_pool, rand::random::<u32>());
        Self {
            provider_id: format!("testbed:///{claim_name}"),
            claim_name,
            spec,
            created: Instant::now(),
            notes: Mutex::default(),
            machine: Machine::Ordered.into(),
            nodes: Api::all(client.clone()),
            claims: Api::all_with(client.clone(), &objects::resource("NodeClaim")),
        }
    }

    pub(super) fn node_name(&self) -> &str {
        &self.spec.node.name
    }

    pub(super) fn is_mine(&self, node: &Node) -> bool {
        node.spec.as_ref().and_then(|spec| spec.provider_id.as_ref()) == Some(&self.provider_id)
    }

    pub(super) async fn node(&self) -> Result<Option<Node>> {
        Ok(self.nodes.get_opt(self.node_name()).await?.filter(|node| self.is_mine(node)))
    }

    pub(super) async fn claim(&self) -> Result<Option<Claim>> {
        Ok(self.claims.get_opt(&self.claim_name).await?)
    }

    pub(super) async fn claim_is(&self, condition: &str) -> Result<bool> {
        Ok(self.claim().await?.is_some_and(|claim| objects::is_true(&claim, condition)))
    }

    /// Whether the claim exists and is not being deleted.
    pub(super) async fn is_alive(&self) -> Result<bool> {
        Ok(self.claim().await?.is_some_and(|claim| !objects::is_deleting(&claim)))
    }

    pub(super) async fn edit_node(&self, change: impl Fn(&mut Node)) -> Result<()> {
        let change = |node: &mut Node| {
            if self.is_mine(node) {
                change(node);
            }
        };
        edit(&self.nodes, self.node_name(), Part::Object, change).await
    }

    pub(super) async fn edit_claim(&self, change: impl Fn(&mut Claim)) -> Result<()> {
        edit(&self.claims, &self.claim_name, Part::Object, change).await
    }

    pub(super) async fn edit_status(&self, change: impl Fn(&mut Claim)) -> Result<()> {
        edit(&self.claims, &self.claim_name, Part::Status, change).await
    }

    pub(super) async fn set_true(&self, condition: &str, reason: &str) -> Result<()> {
        self.edit_status(|claim| objects::set_condition(claim, condition, "True", reason)).await
    }

    pub(super) async fn delete_claim(&self) -> Result<()> {
        unless_gone(self.claims.delete(&self.claim_name, &DeleteParams::default()).await)
    }

    pub(super) async fn delete_node(&self) -> Result<()> {
        if self.node().await?.is_none() {
            return Ok(());
        }
        unless_gone(self.nodes.delete(self.node_name(), &DeleteParams::default()).await)
    }
}

pub(super) fn unless_gone<T>(answer: kube::Result<T>) -> Result<()> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        answer => Ok(answer.map(drop)?),
    }
}

#[derive(Clone, Copy)]
enum Part {
    Object,
    Status,
}

/// Applies `change` to the newest version, if the object exists and it makes a difference.
async fn edit<K>(api: &Api<K>, name: &str, part: Part, change: impl Fn(&mut K)) -> Result<()>
where
    K: Resource + Clone + Debug + PartialEq + Serialize + DeserializeOwned,
{
    while let Some(old) = api.get_opt(name).await? {
        let mut new = old.clone();
        change(&mut new);
        if new == old {
            break;
        }
        let params = PostParams::default();
        let answer = match part {
            Part::Object => api.replace(name, &params, &new).await,
            Part::Status => api.replace_status(name, &params, &new).await,
        };
        if !matches!(&answer, Err(kube::Error::Api(status)) if status.code == 409) {
            return unless_gone(answer);
        }
    }
    Ok(())
}
