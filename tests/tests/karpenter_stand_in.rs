//! The Karpenter stand-in against the real API server, without the product's daemons.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use promises::Kind;
use serde_json::{Value, json};
use testbed::karpenter::{ClaimSpec, Karpenter, Point, Repair};
use testbed::{GATE_TAINT, NodeSpec, Options, Testbed};

const DISRUPTED: &str = "karpenter.sh/disrupted";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

const WORKLOAD: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web}]}
";

struct Cluster {
    testbed: Testbed,
    karpenter: Karpenter,
    nodes: Api<Node>,
}

fn claim(node: &str) -> ClaimSpec {
    ClaimSpec::new(NodeSpec::new(node))
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let poll = async {
        while !holds().await? {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    let outcome = tokio::time::timeout(Duration::from_secs(90), poll).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}

impl Cluster {
    async fn start(karpenter_crds: Option<String>) -> Result<Self> {
        let options =
            Options { agents: false, coordinator: false, karpenter: true, karpenter_crds, ..Options::with_nodes(0) };
        let testbed = Testbed::start(options).await?;
        Ok(Self { karpenter: testbed.karpenter()?.clone(), nodes: Api::all(testbed.client()), testbed })
    }

    async fn add(&self, spec: ClaimSpec) -> Result<()> {
        let node = spec.node.name.clone();
        self.karpenter.join(spec).await?;
        self.karpenter.wait_for(&node, "Initialized").await
    }

    async fn patch(&self, node: &str, patch: Value) -> Result<()> {
        self.nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    async fn has_taint(&self, node: &str, key: &str) -> Result<bool> {
        let taints = self.nodes.get(node).await?.spec.and_then(|spec| spec.taints);
        Ok(taints.iter().flatten().any(|taint| taint.key == key))
    }

    /// The conditions of the node's claim, as `Type:Reason`, in the order in which they came true.
    async fn conditions(&self, node: &str) -> Result<Vec<String>> {
        let name = self.karpenter.claim_name(node)?;
        let history = self.testbed.history().await?;
        let mut seen = Vec::new();
        for (_, claim, _) in history.versions(Kind::NodeClaim).filter(|v| v.1["metadata"]["name"] == name) {
            let conditions = claim["status"]["conditions"].as_array().into_iter().flatten();
            for condition in conditions.filter(|condition| condition["status"] == "True") {
                let [kind, reason] = ["type", "reason"].map(|key| condition[key].as_str().unwrap());
                let text = if kind == reason { kind.to_owned() } else { format!("{kind}:{reason}") };
                if !seen.contains(&text) {
                    seen.push(text);
                }
            }
        }
        Ok(seen)
    }

    async fn went_through(&self, node: &str, condition: &str) -> Result<bool> {
        Ok(self.conditions(node).await?.iter().any(|seen| seen == condition))
    }
}

fn protection() -> Value {
    json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
}

async fn life_cycle(cluster: Cluster) -> Result<()> {
    let Cluster { testbed, karpenter, nodes } = &cluster;
    karpenter.configure(|settings| settings.lose_registration = true);
    let registering = karpenter.hold(Point::NodeRegistered);
    let mut spec = claim("a").gated().expire_after(Duration::from_secs(3600));
    spec.termination_grace_period = Some(Duration::from_secs(60));
    let name = karpenter.launch(spec).await?;
    karpenter.set_budget("default", "50%").await?;

    // A startup taint that is removed before registration comes back.
    assert_eq!(registering.reached().await?, "a");
    let no_taints = json!({"spec": {"taints": null}});
    cluster.patch("a", no_taints.clone()).await?;
    registering.release();
    karpenter.wait_for("a", "Registered").await?;
    assert!(cluster.has_taint("a", GATE_TAINT).await?);
    let node = json!(nodes.get("a").await?);
    assert_eq!(node["metadata"]["ownerReferences"][0]["name"], name);
    assert_eq!(node["metadata"]["labels"]["karpenter.sh/initialized"], Value::Null);

    cluster.patch("a", no_taints).await?;
    karpenter.wait_for("a", "Initialized").await?;

    let drained = karpenter.hold_node(Point::TerminationDrained, "a");
    nodes.delete("a", &DeleteParams::default()).await?;
    drained.reached().await?;
    assert!(cluster.has_taint("a", DISRUPTED).await?);
    assert!(karpenter.claims().get(&name).await?.metadata.deletion_timestamp.is_some());
    drained.release();
    karpenter.wait_until_gone("a").await?;

    assert!(testbed.machine("a").is_err());
    assert!(nodes.get_opt("a").await?.is_none());
    assert!(karpenter.claims().get_opt(&name).await?.is_none());
    assert_eq!(cluster.conditions("a").await?, ["Launched", "Registered", "Initialized", "InstanceTerminating"]);
    testbed.check_promises().await.map(drop)
}

#[tokio::test]
async fn a_claim_is_launched_registered_initialized_and_terminated() -> Result<()> {
    life_cycle(Cluster::start(None).await?).await
}

#[tokio::test]
async fn upstreams_crds_accept_the_same_life_cycle() -> Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/karpenter");
    let read = |plural| std::fs::read_to_string(dir.join(format!("karpenter.sh_{plural}.yaml")));
    let (Ok(claims), Ok(pools)) = (read("nodeclaims"), read("nodepools")) else {
        // Unlike `eprintln!`, this is not captured.
        let notice = format!("SKIPPED: Karpenter's own CRDs are not in {}\n", dir.display());
        return Ok(std::io::stderr().write_all(notice.as_bytes())?);
    };
    life_cycle(Cluster::start(Some(claims + &pools)).await?).await
}

#[tokio::test]
async fn consolidation_honours_only_the_nodes_own_protection() -> Result<()> {
    let cluster = Cluster::start(None).await?;
    let karpenter = &cluster.karpenter;
    for node in ["protected", "late", "bare", "claim-only"] {
        cluster.add(claim(node)).await?;
    }
    karpenter.set_budget("default", "100%").await?;
    cluster.patch("protected", protection()).await?;
    let name = karpenter.claim_name("claim-only")?;
    karpenter.claims().patch(&name, &PatchParams::default(), &Patch::Merge(protection())).await?;

    // Protection that arrives before the second look still counts.
    let chosen = karpenter.hold_node(Point::ConsolidationChosen, "late");
    karpenter.configure(|settings| settings.consolidate = true);
    chosen.reached().await?;
    cluster.patch("late", protection()).await?;
    chosen.release();

    for node in ["bare", "claim-only"] {
        karpenter.wait_until_gone(node).await?;
        assert!(cluster.went_through(node, "DisruptionReason:Empty").await?);
    }
    // Another whole consolidation gives the two survivors time to be taken, if they could be.
    cluster.add(claim("witness")).await?;
    karpenter.wait_until_gone("witness").await?;
    for node in ["protected", "late"] {
        assert_eq!(cluster.conditions(node).await?, ["Launched", "Registered", "Initialized", "Consolidatable"]);
    }

    cluster.patch("protected", json!({"metadata": {"annotations": null}})).await?;
    karpenter.wait_until_gone("protected").await
}

#[tokio::test]
async fn drift_acts_on_a_stale_view_and_can_be_withdrawn() -> Result<()> {
    let cluster = Cluster::start(None).await?;
    let karpenter = &cluster.karpenter;
    cluster.add(claim("a")).await?;
    cluster.testbed.apply(WORKLOAD).await?;
    let pods = Api::<Pod>::default_namespaced(cluster.testbed.client());
    let runs_on = async |node: &str| {
        let there = ListParams::default().fields(&format!("spec.nodeName={node}"));
        Ok(!pods.list(&there).await?.items.is_empty())
    };
    eventually("the pod is placed", async || runs_on("a").await).await?;

    karpenter.freeze().await?;
    cluster.patch("a", protection()).await?;
    let announced = karpenter.hold(Point::DisruptionAnnounced);
    karpenter.drift("a").await?;
    announced.reached().await?;
    assert!(cluster.has_taint("a", DISRUPTED).await?);

    karpenter.thaw();
    karpenter.restart();
    eventually("the taint is withdrawn", async || Ok(!cluster.has_taint("a", DISRUPTED).await?)).await?;
    announced.release();
    assert_eq!(karpenter.launched(), ["a"]);

    cluster.patch("a", json!({"metadata": {"annotations": null}})).await?;
    karpenter.wait_until_gone("a").await?;
    assert_eq!(karpenter.launched(), ["a", "karpenter-1"]);
    eventually("the pod has moved", async || runs_on("karpenter-1").await).await
}

#[tokio::test]
async fn expiry_ignores_protection_and_replicas_last_as_long_as_their_node_pool() -> Result<()> {
    let cluster = Cluster::start(None).await?;
    let karpenter = &cluster.karpenter;
    let mut spec = claim("a").expire_after(Duration::from_secs(8));
    spec.annotations.insert(DO_NOT_DISRUPT.to_owned(), "true".to_owned());
    karpenter.launch(spec).await?;
    karpenter.keep_replicas(1, claim("pattern")).await?;
    karpenter.wait_until_gone("a").await?;
    let conditions = cluster.conditions("a").await?;
    assert!(conditions.iter().all(|c| !c.starts_with("DisruptionReason")), "{conditions:?}");

    eventually("it is replaced", async || Ok(karpenter.launched().len() == 2)).await?;
    karpenter.wait_for("karpenter-1", "Initialized").await?;
    karpenter.reclaim("karpenter-1").await?;
    karpenter.wait_until_gone("karpenter-1").await?;
    eventually("it is replaced again", async || Ok(karpenter.launched().len() == 3)).await?;

    karpenter.node_pools().delete("default", &DeleteParams::default()).await?;
    karpenter.wait_until_gone("karpenter-2").await?;
    assert_eq!(karpenter.launched().len(), 3);
    Ok(())
}

#[tokio::test]
async fn cordoning_an_uninitialized_node_launches_another() -> Result<()> {
    let cluster = Cluster::start(None).await?;
    cluster.karpenter.join(claim("a").gated()).await?;
    cluster.testbed.apply(WORKLOAD).await?;
    cluster.patch("a", json!({"spec": {"unschedulable": true}})).await?;
    eventually("there is a second claim", async || Ok(cluster.karpenter.launched().len() == 2)).await
}

#[tokio::test]
async fn repair_reboots_or_deletes_a_dead_node() -> Result<()> {
    let cluster = Cluster::start(None).await?;
    let karpenter = &cluster.karpenter;
    cluster.add(claim("a")).await?;
    karpenter.configure(|settings| {
        settings.repair = Repair::Reboot;
        settings.repair_toleration = Duration::ZERO;
    });
    let untainted = karpenter.hold(Point::RebootUntainted);
    cluster.testbed.machine("a")?.power_off().await?;
    untainted.reached().await?;
    assert!(cluster.went_through("a", "Rebooting:RebootIssued").await?);
    untainted.release();
    karpenter.wait_for("a", "Initialized").await?;

    karpenter.configure(|settings| settings.repair = Repair::Forceful);
    cluster.patch("a", json!({"metadata": {"annotations": {"karpenter.sh/do-not-repair": "true"}}})).await?;
    cluster.testbed.machine("a")?.power_off().await?;
    karpenter.wait_until_gone("a").await
}
