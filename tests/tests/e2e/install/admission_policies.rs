//! What the API server lets an agent's token do, and the coordinator's Pod Security level.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams},
};

use crate::{install::chart::management_values, install::shell::*, support::*};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

struct Token(Client);

impl Token {
    /// Of the agent's account, bound to a pod on `node` if there is one. No agent runs in that pod.
    async fn of_agent(s: &Scenario, node: Option<&str>) -> Result<Self> {
        let mut pod = None;
        if let Some(node) = node {
            let containers = json!([{"name": "idle", "image": "idle"}]);
            let spec = json!({"nodeName": node, "serviceAccountName": "bootc-agent", "containers": containers});
            let wanted = serde_json::from_value(json!({"metadata": {"name": node}, "spec": spec}))?;
            pod = Some(Api::<Pod>::namespaced(s.client(), NAMESPACE).create(&PostParams::default(), &wanted).await?);
        }
        let token = service_account_token(&s.client(), "bootc-agent", pod.as_ref()).await?;
        Ok(Self(s.control_plane().endpoint()?.client(Some(&token))?))
    }

    /// Why this patch would be refused. A dry run goes through admission, and gives the promise checker nothing to object to.
    async fn objection(&self, kind: Kind, name: &str, patch: &Value) -> Result<Option<String>> {
        match kind.api(self.0.clone()).patch(name, &PatchParams::default().dry_run(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(Some(status.message)),
            answer => Ok(answer.map(|_| None)?),
        }
    }

    async fn may(&self, kind: Kind, name: &str, patches: &[Value]) -> Result<()> {
        for patch in patches {
            assert_eq!(self.objection(kind, name, patch).await?, None, "{name}: {patch}");
        }
        Ok(())
    }

    async fn may_not(&self, kind: Kind, name: &str, words: &str, patches: &[Value]) -> Result<()> {
        for patch in patches {
            let objection = self.objection(kind, name, patch).await?;
            assert!(objection.as_ref().is_some_and(|text| text.contains(words)), "{name}: {patch}: {objection:?}");
        }
        Ok(())
    }
}

fn metadata(key: &str, value: Value) -> Value {
    json!({"metadata": {key: value}})
}

fn note(key: &str, value: Option<&str>) -> Value {
    metadata("annotations", json!({key: value}))
}

fn label(key: &str, value: Option<&str>) -> Value {
    metadata("labels", json!({key: value}))
}

fn spec(key: &str, value: Value) -> Value {
    json!({"spec": {key: value}})
}

fn owned_or_held() -> [Value; 2] {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "other", "uid": "other"});
    [metadata("ownerReferences", json!([owner])), metadata("finalizers", json!(["example.com/hold"]))]
}

async fn check_nodes(s: &Scenario, agent: &Token) -> Result<()> {
    s.annotate(Kind::Node, "own", "hook.bootc.dev/smoke", Some("one")).await?;
    agent.may(Kind::Node, "own", &[note("hook.bootc.dev/smoke", None)]).await?;
    agent.may_not(Kind::Node, "own", "this annotation", &[note("hook.bootc.dev/smoke", Some("another"))]).await?;
    let cordon = [spec("unschedulable", json!(true))];
    until("the policies to load", async || Ok(agent.objection(Kind::Node, "other", &cordon[0]).await?.is_some()))
        .await?;
    agent.may_not(Kind::Node, "other", "only its own Node", &cordon).await?;
    Token::of_agent(s, None).await?.may_not(Kind::Node, "own", "only its own Node", &cordon).await?;

    let taint = |key, effect| json!({"key": key, "effect": effect});
    let (gate, theirs) = (taint(GATE_TAINT, "NoSchedule"), taint("dedicated", "NoSchedule"));
    let taints = |list| spec("taints", list);
    let ours = [
        note("bootc.dev/phase", Some("Staged")),
        note("cluster-autoscaler.kubernetes.io/scale-down-disabled", Some("true")),
        label("bootc.dev/managed", Some("")),
        label(EXCLUDED, Some("true")),
        taints(json!([theirs])),
    ];
    agent.may(Kind::Node, "own", &[&cordon[..], &ours].concat()).await?;

    s.annotate(Kind::Node, "own", "bootc.dev/retry", Some("1")).await?;
    let peoples = [
        note("bootc.dev/skip", Some("true")),
        note("bootc.dev/retry", Some("2")),
        note("bootc.dev/retry", None),
        note("hook.bootc.dev/storage", Some("done")),
        note("example.com/note", Some("")),
        metadata("annotations", Value::Null),
    ];
    agent.may_not(Kind::Node, "own", "this annotation", &peoples).await?;
    let labels = [label("role", Some("gpu")), label("role", None), label("bootc.dev/pool", Some(""))];
    agent.may_not(Kind::Node, "own", "this label", &labels).await?;
    let changed = [
        json!([gate]),
        json!([]),
        json!([gate, taint("dedicated", "PreferNoSchedule")]),
        json!([gate, theirs, taint("more", "NoExecute")]),
        json!([taint(GATE_TAINT, "NoExecute"), theirs]),
    ];
    agent.may_not(Kind::Node, "own", "no taint", &changed.map(taints)).await?;
    agent.may_not(Kind::Node, "own", "the spec", &[spec("providerID", json!("cloud:///1"))]).await?;
    agent.may_not(Kind::Node, "own", "this metadata", &owned_or_held()).await?;

    s.taint("own", GATE_TAINT, None).await?;
    agent.may_not(Kind::Node, "own", "no taint", &[taints(json!([gate, theirs]))]).await
}

async fn check_claims(s: &Scenario, agent: &Token) -> Result<()> {
    for name in ["own", "other", "unregistered"] {
        s.create(Kind::Claim, json!({"metadata": {"name": name}, "spec": {"expireAfter": "1h"}})).await?;
    }
    for name in ["own", "other"] {
        s.patch_status(Kind::Claim, name, json!({"nodeName": name})).await?;
    }
    let protection = ["karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-repair", "bootc.dev/claim-record"]
        .map(|key| note(key, Some("true")));
    agent.may(Kind::Claim, "own", &protection).await?;
    for name in ["other", "unregistered"] {
        agent.may_not(Kind::Claim, name, "only its own NodeClaim", &protection).await?;
    }
    // Karpenter would copy these onto the Node.
    agent.may_not(Kind::Claim, "own", "this annotation", &[note("bootc.dev/skip", Some("true"))]).await?;
    agent.may_not(Kind::Claim, "own", "this metadata", &[label("role", Some("gpu"))]).await?;
    agent.may_not(Kind::Claim, "own", "this metadata", &owned_or_held()).await?;
    agent.may_not(Kind::Claim, "own", "the spec", &[spec("expireAfter", json!("Never"))]).await
}

async fn check_slots(s: &Scenario, agent: &Token) -> Result<()> {
    let slot = json!({"bootc.dev/node-uid": "uid"});
    for (name, holder, labels) in [("own", "own", &slot), ("other", "other", &slot), ("leader", "own", &json!({}))] {
        let metadata = json!({"name": name, "labels": labels});
        s.create(Kind::Slot, json!({"metadata": metadata, "spec": {"holderIdentity": holder}})).await?;
    }
    let renewal = [spec("renewTime", json!("2027-01-01T00:00:00.000000Z"))];
    let ours = ["bootc.dev/fenced", "bootc.dev/outcome", "bootc.dev/image"].map(|key| note(key, Some("value")));
    agent.may(Kind::Slot, "own", &[&renewal[..], &ours].concat()).await?;
    for name in ["other", "leader"] {
        agent.may_not(Kind::Slot, name, "names its node", &renewal).await?;
    }
    agent.may_not(Kind::Slot, "other", "names its node", &[spec("holderIdentity", json!("own"))]).await?;
    let terms = [spec("holderIdentity", json!("other")), spec("leaseDurationSeconds", json!(9999))];
    agent.may_not(Kind::Slot, "own", "the spec", &terms).await?;
    agent.may_not(Kind::Slot, "own", "this annotation", &[note("bootc.dev/format-version", Some("9"))]).await?;
    agent.may_not(Kind::Slot, "own", "this metadata", &[label("bootc.dev/node-uid", None)]).await?;
    agent.may_not(Kind::Slot, "own", "this metadata", &owned_or_held()).await?;

    let excuse = [note("bootc.dev/excused", Some("Expired"))];
    agent.may_not(Kind::Slot, "own", "excuse itself", &excuse).await?;
    s.annotate(Kind::Slot, "own", "bootc.dev/excused", Some("Drifted")).await?;
    agent.may_not(Kind::Slot, "own", "excuse itself", &excuse).await?;
    agent.may(Kind::Slot, "own", &[&renewal[..], &[note("bootc.dev/excused", None)]].concat()).await
}

async fn check_evictions(s: &Scenario, agent: &Token) -> Result<()> {
    let post_options = PostParams { dry_run: true, ..PostParams::default() };
    let dry_run = EvictParams { post_options, ..EvictParams::default() };
    let refusal = async |client: &Client, pod: &str| match Api::<Pod>::namespaced(client.clone(), "default")
        .evict(pod, &dry_run)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(Some(status.message)),
        answer => anyhow::Ok(answer.map(|_| None)?),
    };
    for (pod, node) in [("near", "own"), ("far", "other")] {
        s.run_pod(pod, node, json!({})).await?;
    }
    let unbound = Token::of_agent(s, None).await?;
    for (token, pod) in [(agent, "far"), (&unbound, "near")] {
        assert!(
            refusal(&token.0, pod).await?.is_some_and(|text| text.contains("pods of its own node")),
            "P14: {pod} may be evicted"
        );
    }
    assert_eq!([refusal(&agent.0, "near").await?, refusal(&s.client(), "far").await?], [None, None]);
    Ok(())
}

async fn check_roles(agent: &Token) -> Result<()> {
    let forbidden = |error: Option<kube::Error>| matches!(error, Some(kube::Error::Api(status)) if status.code == 403);
    let api = |kind: Kind| kind.api(agent.0.clone());
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "workers-slot-9"}});
    let (create, apply) = (PostParams::default(), PatchParams::apply("agent"));
    assert!(forbidden(api(Kind::Slot).create(&create, &serde_json::from_value(lease.clone())?).await.err()));
    assert!(forbidden(api(Kind::Slot).patch("workers-slot-9", &apply, &Patch::Apply(lease)).await.err()));
    for kind in [Kind::Slot, Kind::Node, Kind::Claim] {
        assert!(forbidden(api(kind).delete("own", &DeleteParams::default()).await.err()), "{kind:?}");
    }
    let ready = Patch::Merge(json!({"status": {"conditions": []}}));
    assert!(forbidden(api(Kind::Node).patch_status("own", &PatchParams::default(), &ready).await.err()));
    assert!(forbidden(api(Kind::Secret).list(&Default::default()).await.err()));
    let edit = [note("example.com/note", Some(""))];
    agent.may_not(Kind::ConfigMap, "bootc-targets", "cannot patch", &edit).await?;
    agent.may_not(Kind::Pool, POOL, "cannot patch", &edit).await
}

async fn check_selector_warning(s: &Scenario) -> Result<()> {
    for (selector, warns) in [
        (json!({"matchLabels": {"bootc.dev/managed": ""}}), true),
        (json!({"matchExpressions": [{"key": EXCLUDED, "operator": "DoesNotExist"}]}), true),
        (json!({"matchLabels": {"role": "worker"}, "matchExpressions": [{"key": "a", "operator": "Exists"}]}), false),
        (json!({}), false),
    ] {
        let spec = json!({"nodeSelector": selector, "image": {"ref": s.registry().tagged("v1")}});
        let pool = json!({
            "apiVersion": "node.bootc.dev/v1alpha1", "kind": "BootcNodePool", "metadata": {"name": POOL}, "spec": spec,
        });
        let shell = Shell::of(s).await?.with_values(&pool)?;
        let output = shell.output("kubectl create --dry-run=server --filename $VALUES").await?;
        let warned = String::from_utf8_lossy(&output.stderr).contains("a label that agents write");
        assert!(output.status.success() && warned == warns, "{selector}: {output:?}");
    }
    Ok(())
}

/// The namespace enforces the restricted level, so a pod that exists has met it.
async fn check_pod_security(s: &Scenario) -> Result<()> {
    let shell = Shell::of(s).await?.with_values(&management_values())?;
    let template = "helm template hosted deploy/chart --namespace hosted --values $VALUES --set namespace.create=true";
    s.apply(&shell.run(template).await?).await?;
    let level = shell.run("kubectl get namespace hosted --show-labels").await?;
    assert!(level.contains("pod-security.kubernetes.io/enforce=restricted"), "{level}");
    let pods = Api::<Pod>::namespaced(s.client(), "hosted");
    until("both coordinators", async || Ok(pods.list(&Default::default()).await?.items.len() == 2)).await?;

    let shipped = std::fs::read_to_string(checkout().join("deploy/manifests/30-coordinator.yaml"))?;
    let spec = &serde_saphyr::from_str::<Value>(&shipped)?["spec"]["template"]["spec"];
    let pod = serde_json::from_value(json!({"metadata": {"name": "shipped"}, "spec": spec}))?;
    Ok(pods.create(&PostParams::default(), &pod).await.map(drop)?)
}

#[test]
fn an_agent_is_confined_to_our_keys_on_its_own_node_and_the_coordinator_is_restricted() {
    let nodes = vec![NodeSpec::new("own").gated().taint("dedicated"), NodeSpec::new("other")];
    scenario(Options { nodes, agents: false, ..Options::default() }, async |s| {
        // Karpenter's own CRD would refuse a change of the spec before our policy saw it.
        crate::autoscalers::written_claims::serve_any_claim(s).await?;
        let agent = Token::of_agent(s, Some("own")).await?;
        check_nodes(s, &agent).await?;
        check_claims(s, &agent).await?;
        check_slots(s, &agent).await?;
        check_evictions(s, &agent).await?;
        check_roles(&agent).await?;
        check_selector_warning(s).await?;
        check_pod_security(s).await
    });
}
