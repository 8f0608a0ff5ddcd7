//! The doctor's checks, one function each.

use std::collections::BTreeSet;

use bootc_k8s::ApiError;
use bootc_model::{
    cause::Reason,
    names::GATE_TAINT,
    node::Node,
    stored::{Stored, Unreadable},
    text::some_of,
};
use serde_json::Value;

use super::{
    checkup::{Check, Checkup, Grade},
    extras::Extras,
};
use crate::survey::Survey;

const POLICIES: [&str; 4] = ["bootc-agent-node", "bootc-agent-nodeclaim", "bootc-agent-slot", "bootc-agent-eviction"];

/// What is wrong, which is empty if nothing is; or why we cannot tell.
type Culprits = Result<String, String>;

struct Finding {
    culprits: Culprits,
    grade: Grade,
    fine: &'static str,
    problem: &'static str,
}

impl Checkup {
    pub fn of(survey: &Survey, extras: &Extras) -> Self {
        let mut findings = [
            ("crd", crd(extras)),
            ("leader", leader(survey)),
            ("agents", agents(survey)),
            ("versions", versions(survey, extras)),
            ("policies", policies(extras)),
            ("gate", gate(survey)),
            ("nodepools", node_pools(extras)),
            ("rivals", rivals(survey)),
            ("leftovers", leftovers(survey)),
            ("selectors", selectors(survey)),
        ];
        // With nothing of ours in the namespace, these would find nothing wrong, or the wrong thing.
        let blind = survey.world.targets.only().is_none();
        for (_, finding) in findings.iter_mut().filter(|(name, _)| blind && !["crd", "leader"].contains(name)) {
            finding.culprits = Err("bootc-rollout does not run in this namespace; check --namespace".to_owned());
        }
        let checks = findings.map(|(name, Finding { culprits, grade, fine, problem })| match culprits {
            Ok(culprits) if culprits.is_empty() => Check { name, result: Grade::Ok, message: fine.to_owned() },
            Ok(culprits) => Check { name, result: grade, message: format!("{problem}: {culprits}.") },
            Err(why) => Check { name, result: Grade::Unknown, message: format!("Not checked: {why}.") },
        });
        Self { checks: checks.into() }
    }
}

fn crd(extras: &Extras) -> Finding {
    Finding {
        culprits: objects_where(&extras.crds, |crd| crd["metadata"]["annotations"]["bootc.dev/crd-revision"].is_null()),
        grade: Grade::Failed,
        fine: "The BootcNodePool CRD is ours.",
        problem: "The CRD is not bootc-rollout's; remove bootc-operator, or apply deploy/crd.yaml",
    }
}

fn leader(survey: &Survey) -> Finding {
    let culprits = match (survey.has_leader, survey.world.targets.only().map(|map| &map.targets)) {
        (Some(false), _) => Ok("nobody holds the Lease bootc-coordinator".to_owned()),
        (_, None) => Ok("there is no ConfigMap bootc-targets in this namespace".to_owned()),
        (_, Some(Stored::Unreadable(problem))) => Ok(format!("the ConfigMap bootc-targets {problem}")),
        (Some(true), _) => Ok(String::new()),
        (None, _) => Err("the leader's Lease is not visible here; it may be in a management cluster".to_owned()),
    };
    Finding { culprits, grade: Grade::Failed, fine: "A coordinator leads.", problem: "No coordinator is at work" }
}

fn agents(survey: &Survey) -> Finding {
    let selected = selected(survey);
    let served: BTreeSet<_> = survey.world.agents.iter().filter(|pod| pod.ready).map(|pod| &pod.node).collect();
    let is_agentless = |node: &Node| selected.contains(&node.id.uid) && node.ready && !served.contains(&node.id.name);
    let agentless = survey.sees_agents.then(|| nodes_where(survey, is_agentless));
    Finding {
        culprits: agentless.ok_or("the agents' pods cannot be read".to_owned()),
        grade: Grade::Failed,
        fine: "Every selected node that is Ready has an agent.",
        problem: "These selected nodes have no Ready agent",
    }
}

fn versions(survey: &Survey, extras: &Extras) -> Finding {
    let newer = nodes_where(survey, |node| matches!(node.ours.record, Stored::Unreadable(Unreadable::Newer(_))));
    let culprits = listed(&extras.pods).map(|pods| {
        let images: BTreeSet<_> =
            pods.iter().filter_map(|pod| pod["spec"]["containers"][0]["image"].as_str()).collect();
        if images.len() > 1 {
            some_of(images)
        } else if newer.is_empty() {
            newer
        } else {
            format!("this plugin is older than the agents of {newer}")
        }
    });
    Finding {
        culprits,
        grade: Grade::Warning,
        fine: "The daemons run one image.",
        problem: "Releases differ; finish the upgrade",
    }
}

fn policies(extras: &Extras) -> Finding {
    let culprits = listed(&extras.bindings).map(|bindings| {
        let is_bound = |policy: &str| bindings.iter().any(|binding| binding["spec"]["policyName"] == policy);
        some_of(POLICIES.into_iter().filter(|policy| !is_bound(policy)))
    });
    Finding {
        culprits,
        grade: Grade::Warning,
        fine: "Admission policies confine the agents.",
        problem: "These admission policies are not bound, so an agent can reach other nodes",
    }
}

fn gate(survey: &Survey) -> Finding {
    let selected = selected(survey);
    let is_stranded = |node: &Node| node.ours.tainted && node.is_gated() && !selected.contains(&node.id.uid);
    Finding {
        culprits: Ok(nodes_where(survey, is_stranded)),
        grade: Grade::Failed,
        fine: "Every gated node has a pool.",
        problem: "These nodes are gated, and no pool with an image selects them",
    }
}

fn node_pools(extras: &Extras) -> Finding {
    let has_gate = |pool: &Value| {
        let taints = pool["spec"]["template"]["spec"]["taints"].as_array();
        taints.into_iter().flatten().any(|taint| taint["key"] == GATE_TAINT)
    };
    Finding {
        culprits: objects_where(&extras.node_pools, has_gate),
        grade: Grade::Failed,
        fine: "No Karpenter NodePool has our taint in the wrong place.",
        problem: "These NodePools list our taint under taints; move it to startupTaints",
    }
}

fn rivals(survey: &Survey) -> Finding {
    let has_rival =
        |node: &Node| node.record().is_some_and(|it| it.pool_uid.is_some() && node.rivals(&it.rivals).next().is_some());
    Finding {
        culprits: Ok(nodes_where(survey, has_rival)),
        grade: Grade::Warning,
        fine: "No node reports another updater.",
        problem: "Another updater also manages these nodes; their messages say which",
    }
}

fn leftovers(survey: &Survey) -> Finding {
    let world = &survey.world;
    let is_deleted = |pool_uid: &str| world.pools.get(pool_uid).is_none();
    let slots = world.slots.iter().filter(|slot| is_deleted(&slot.pool_uid)).map(|slot| &slot.id.name);
    let nodes = world.nodes.iter().filter(|node| {
        node.ours.report.reason == Some(Reason::RecordUnreadable)
            || node.record().and_then(|record| record.pool_uid.as_deref()).is_some_and(is_deleted)
    });
    Finding {
        culprits: Ok(some_of(slots.chain(nodes.map(|node| &node.id.name)))),
        grade: Grade::Warning,
        fine: "Nothing is left of deleted pools.",
        problem: "These are left from a deleted pool or have an unreadable record; \
                  see `kubectl bootc cleanup --dry-run`",
    }
}

fn selectors(survey: &Survey) -> Finding {
    let empty = survey.reports.iter().filter(|report| report.target.is_some() && report.nodes.is_empty());
    Finding {
        culprits: Ok(some_of(BTreeSet::from_iter(empty.map(|report| &report.name)))),
        grade: Grade::Warning,
        fine: "Every pool selects a node.",
        problem: "These pools select no node; unless they have scaled to zero, check nodeSelector",
    }
}

/// The UIDs of the nodes that some pool selects.
fn selected(survey: &Survey) -> BTreeSet<&String> {
    survey.reports.iter().flat_map(|report| &report.nodes).map(|it| &it.node.id.uid).collect()
}

fn nodes_where(survey: &Survey, holds: impl Fn(&Node) -> bool) -> String {
    some_of(BTreeSet::from_iter(survey.world.nodes.iter().filter(|node| holds(node)).map(|node| &node.id.name)))
}

fn objects_where(objects: &Result<Vec<Value>, ApiError>, holds: impl Fn(&Value) -> bool) -> Culprits {
    let found = listed(objects)?.iter().filter(|object| holds(object));
    Ok(some_of(found.map(|object| object["metadata"]["name"].as_str().unwrap_or_default())))
}

fn listed(objects: &Result<Vec<Value>, ApiError>) -> Result<&[Value], String> {
    objects.as_deref().map_err(ApiError::to_string)
}
