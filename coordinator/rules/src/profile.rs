//! What the rules ask about every node of a pool, worked out once for each version of that node.
//!
//! A rule may as well read the Node itself. These facts sit side by side, so that a round need not
//! fetch thousands of Nodes from memory.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use bootc_model::{
    cause::Reason,
    claim::Claim,
    feature::Feature,
    image::Target,
    labels::Selector,
    node::Node,
    owned::Field,
    report::{Phase, Report},
    signal::signal,
    stored::Stored,
};
use jiff::Timestamp;

use crate::draft::PoolDraft;

/// The parts of a pool that profiles depend on.
#[derive(Debug, PartialEq)]
pub struct Scope {
    pub pool_uid: String,
    pub selector: Selector,
    target: Target,
    /// The target as agents report it.
    image: String,
    topology_key: Option<String>,
    needs: Vec<Feature>,
}

impl Scope {
    /// A pool that has never had a target has no members, and contests none.
    pub fn of(draft: &PoolDraft) -> Option<Self> {
        let entry = draft.entry.as_ref()?;
        let target = entry.target.clone()?;
        Some(Self {
            pool_uid: entry.uid.clone(),
            selector: entry.selector.clone(),
            image: target.image.to_string(),
            target,
            needs: entry.needs.clone(),
            topology_key: draft.settings().and_then(|settings| settings.topology_key.clone()),
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Profile {
    pub node: Arc<Node>,
    pub ready: bool,
    pub cordoned: bool,
    pub skip: bool,
    pub gated: bool,
    pub control_plane: bool,
    /// Another pool selects it too.
    pub contested: bool,
    pub has_agent: bool,
    /// Its agent has not said that it has all the features that the pool needs.
    pub lacks_features: bool,
    /// The target is not built for it.
    pub lacks_platform: bool,
    /// An autoscaler is taking it.
    pub signalled: bool,
    pub drifted: bool,
    /// A hash of its topology domain. Without a `topologyKey` there is one; nodes that lack the label share one too.
    pub domain: u64,

    pub phase: Option<Phase>,
    pub reason: Option<Reason>,
    /// Its agent counts it in this pool.
    pub adopted: bool,
    pub desires_target: bool,
    pub runs_target: bool,
    pub has_operation: bool,
    pub has_failures: bool,
    pub waiting_since: Option<Timestamp>,
}

impl Profile {
    pub fn new(node: &Arc<Node>, claim: Option<&Claim>, has_agent: bool, scope: &Scope, contested: bool) -> Self {
        let (report, record) = (&node.ours.report, node.record());
        let desires_target = report.desired_image.as_ref() == Some(&scope.image);
        let domain = scope.topology_key.as_ref().and_then(|key| node.labels.get(key)).unwrap_or_default();
        Self {
            node: node.clone(),
            ready: node.ready,
            cordoned: node.ours.fields.is_on(Field::Cordon),
            skip: node.skip,
            gated: node.is_gated(),
            control_plane: is_control_plane(node),
            contested,
            has_agent,
            lacks_features: scope.needs.iter().any(|need| record.is_none_or(|record| !record.features.contains(need))),
            lacks_platform: node.architecture().is_some_and(|architecture| scope.target.lacks(architecture)),
            // The time says only which signal it is.
            signalled: signal(node, claim, Timestamp::MIN).is_some(),
            drifted: claim.is_some_and(|claim| claim.drifted),
            domain: BuildHasherDefault::<DefaultHasher>::default().hash_one(domain),
            phase: report.phase,
            reason: report.reason.clone(),
            adopted: record.is_some_and(|record| record.pool_uid.as_ref() == Some(&scope.pool_uid)),
            desires_target,
            // The agent also knows the manifest behind the digest that it reports.
            runs_target: (report.reason == Some(Reason::RunsTarget) && desires_target)
                || report.booted_digest().is_some_and(|digest| scope.target.includes(&digest)),
            has_operation: node.operation().is_some(),
            has_failures: record.is_some_and(|record| !record.failures.is_empty()),
            waiting_since: record.and_then(|record| record.waiting_since),
        }
    }
}

pub fn is_control_plane(node: &Node) -> bool {
    ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
        .iter()
        .any(|role| node.labels.get(role).is_some())
}

/// Whether the node carries things of ours, and may have no agent to look after them.
pub fn is_unattended(node: &Node, has_agent: bool) -> bool {
    let untouched = node.ours.report == Report::default() && node.ours.record == Stored::Absent;
    !(untouched || (node.ready && has_agent))
}
