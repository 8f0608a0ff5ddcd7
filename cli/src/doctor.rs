//! `kubectl bootc doctor`: checks of the installation.

use std::collections::BTreeSet;

use bootc_shared::{
    api::{self, ApiError},
    names::GATE_TAINT,
    node::Node,
    report::Reason,
    stored::Stored,
    text::some_of,
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Exit,
    cluster::{Cluster, explain},
    output::{self, Format, Page, Render, Tone},
    survey::Survey,
};

const POLICIES: [&str; 3] = ["bootc-agent-node", "bootc-agent-nodeclaim", "bootc-agent-slot"];

#[derive(Serialize)]
pub struct Checkup {
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub result: Grade,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
    Unknown,
}

/// The objects that only the doctor reads, as they come.
pub struct Extras {
    pub crds: Result<Vec<Value>, ApiError>,
    pub pods: Result<Vec<Value>, ApiError>,
    pub bindings: Result<Vec<Value>, ApiError>,
    pub node_pools: Result<Vec<Value>, ApiError>,
}

pub async fn run(cluster: &Cluster, format: Option<Format>) -> anyhow::Result<Exit> {
    let checkup = match Survey::take(cluster).await {
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == Some(404)) => {
            Checkup { checks: vec![Check { name: "crd", result: Grade::Failed, message: explain(&error) }] }
        }
        survey => {
            let (survey, all) = (survey?, ListParams::default);
            let ours = all().labels("app.kubernetes.io/name in (bootc-agent,bootc-coordinator)");
            let extras = Extras {
                crds: list(
                    cluster,
                    None,
                    "apiextensions.k8s.io",
                    "CustomResourceDefinition",
                    all().fields("metadata.name=bootcnodepools.node.bootc.dev"),
                )
                .await,
                pods: list(cluster, Some(&cluster.namespace), "", "Pod", ours).await,
                bindings: list(
                    cluster,
                    None,
                    "admissionregistration.k8s.io",
                    "ValidatingAdmissionPolicyBinding",
                    all(),
                )
                .await,
                node_pools: list(cluster, None, "karpenter.sh", "NodePool", all()).await,
            };
            Checkup::of(&survey, extras)
        }
    };
    output::print(&output::format(&checkup, format)?);
    Ok(if checkup.checks.iter().any(|check| check.result == Grade::Failed) { Exit::Trouble } else { Exit::Done })
}

/// A kind that is not served has no objects.
async fn list(
    cluster: &Cluster,
    namespace: Option<&str>,
    group: &str,
    kind: &str,
    params: ListParams,
) -> Result<Vec<Value>, ApiError> {
    let (client, resource) =
        (cluster.apis.client.clone(), ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)));
    let api = namespace.map_or(Api::<DynamicObject>::all_with(client.clone(), &resource), |namespace| {
        Api::namespaced_with(client, namespace, &resource)
    });
    match api::call(format!("list {}", resource.plural), api.list(&params)).await {
        Err(error) if error.code == Some(404) => Ok(Vec::new()),
        listed => Ok(listed?.items.iter().map(|object| json!(object)).collect()),
    }
}

impl Checkup {
    pub fn of(survey: &Survey, extras: Extras) -> Self {
        use Grade::{Failed, Warning};
        let world = &survey.world;
        let nodes = |holds: &dyn Fn(&Node) -> bool| {
            some_of(world.nodes.iter().filter(|node| holds(node)).map(|node| &node.id.name).collect::<BTreeSet<_>>())
        };
        let selected: BTreeSet<_> = survey.views.iter().flat_map(|view| &view.nodes).map(|(uid, _)| uid).collect();
        let agents: BTreeSet<_> = world.agents.iter().filter(|pod| pod.ready).map(|pod| &pod.node).collect();
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let read = |objects: Result<Vec<Value>, ApiError>, culprits: &dyn Fn(Vec<Value>) -> String| {
            objects.map(culprits).map_err(|error| error.to_string())
        };

        let crd = read(extras.crds, &|crds| {
            some_of(
                crds.iter().filter(|crd| crd["metadata"]["annotations"]["bootc.dev/crd-revision"].is_null()).map(name),
            )
        });
        let leader = match (survey.has_leader, world.targets.only().map(|map| &map.targets)) {
            (Some(false), _) => Ok("nobody holds the Lease bootc-coordinator".to_owned()),
            (_, None) => Ok("there is no ConfigMap bootc-targets in this namespace".to_owned()),
            (_, Some(Stored::Unreadable(problem))) => Ok(format!("the ConfigMap bootc-targets {problem}")),
            (Some(true), _) => Ok(String::new()),
            (None, _) => Err("the leader's Lease is not visible here; it may be in a management cluster".to_owned()),
        };
        let agentless = nodes(&|node| selected.contains(&node.id.uid) && node.ready && !agents.contains(&node.id.name));
        let skew = read(extras.pods, &|pods| {
            let images: BTreeSet<_> =
                pods.iter().filter_map(|pod| pod["spec"]["containers"][0]["image"].as_str()).collect();
            let newer = nodes(&|node| {
                matches!(node.ours.record, Stored::Unreadable(bootc_shared::stored::Unreadable::Newer(_)))
            });
            if images.len() > 1 {
                some_of(images)
            } else if newer.is_empty() {
                newer
            } else {
                format!("this plugin is older than the agents of {newer}")
            }
        });
        let policies = read(extras.bindings, &|bindings| {
            some_of(
                POLICIES
                    .iter()
                    .filter(|policy| bindings.iter().all(|binding| binding["spec"]["policyName"] != **policy)),
            )
        });
        let misplaced = read(extras.node_pools, &|pools| {
            let has_gate = |pool: &&Value| {
                pool["spec"]["template"]["spec"]["taints"]
                    .as_array()
                    .is_some_and(|taints| taints.iter().any(|taint| taint["key"] == GATE_TAINT))
            };
            some_of(pools.iter().filter(has_gate).map(name))
        });
        let stranded = nodes(&|node| node.ours.tainted && node.is_gated() && !selected.contains(&node.id.uid));
        let rivals = nodes(&|node| {
            node.ours
                .report
                .message
                .as_ref()
                .is_some_and(|message| message.contains("also managed by") || message.contains("updates.timer"))
        });
        let orphans = world
            .slots
            .iter()
            .filter(|slot| world.pools.get(&slot.pool_uid).is_none())
            .map(|slot| slot.id.name.clone());
        let abandoned = |node: &Node| {
            node.ours.report.reason == Some(Reason::RecordUnreadable)
                || node
                    .record()
                    .and_then(|record| record.pool_uid.as_ref())
                    .is_some_and(|uid| world.pools.get(uid).is_none())
        };
        let leftovers =
            some_of(orphans.chain(world.nodes.iter().filter(|node| abandoned(node)).map(|node| node.id.name.clone())));

        let checks = [
            (
                "crd",
                crd,
                Failed,
                "The BootcNodePool CRD is ours.",
                "The CRD is not bootc-rollout's; remove bootc-operator, or apply deploy/crd.yaml",
            ),
            ("leader", leader, Failed, "A coordinator leads.", "No coordinator is at work"),
            (
                "agents",
                if survey.sees_agents { Ok(agentless) } else { Err("the agents' pods cannot be read".to_owned()) },
                Failed,
                "Every selected node that is Ready has an agent.",
                "These selected nodes have no Ready agent",
            ),
            ("versions", skew, Warning, "The daemons run one image.", "Releases differ; finish the upgrade"),
            (
                "policies",
                policies,
                Warning,
                "Admission policies confine the agents.",
                "These admission policies are not bound, so an agent can change other nodes",
            ),
            (
                "gate",
                Ok(stranded),
                Failed,
                "Every gated node has a pool.",
                "These nodes are gated, and no pool with an image selects them",
            ),
            (
                "nodepools",
                misplaced,
                Failed,
                "No Karpenter NodePool has our taint in the wrong place.",
                "These NodePools list our taint under taints; move it to startupTaints",
            ),
            (
                "rivals",
                Ok(rivals),
                Warning,
                "No node reports another updater.",
                "Another updater also manages these nodes; their messages say which",
            ),
            (
                "leftovers",
                Ok(leftovers),
                Warning,
                "Nothing is left of deleted pools.",
                "These are left from a deleted pool or have an unreadable record; see `kubectl bootc cleanup --dry-run`",
            ),
        ];
        let graded = checks.into_iter().map(|(name, culprits, grade, fine, problem)| match culprits {
            Ok(culprits) if culprits.is_empty() => Check { name, result: Grade::Ok, message: fine.to_owned() },
            Ok(culprits) => Check { name, result: grade, message: format!("{problem}: {culprits}.") },
            Err(why) => Check { name, result: Grade::Unknown, message: format!("Not checked: {why}.") },
        });
        Self { checks: graded.collect() }
    }
}

impl Render for Checkup {
    fn render(&self, page: &mut Page) {
        for Check { name, result, message } in &self.checks {
            let (tone, word) = match result {
                Grade::Ok => (Tone::Good, "ok"),
                Grade::Warning => (Tone::Warning, "WARNING"),
                Grade::Failed => (Tone::Bad, "FAILED"),
                Grade::Unknown => (Tone::Plain, "unknown"),
            };
            page.say(0, tone, &format!("[{word}] {name}: {message}"));
        }
    }
}
