//! The promises about pods, and about verdicts on an image.

use promises::Actor::{Coordinator, Other};
use promises::Kind;
use promises::Promise::{P11, P12, P13, P14};
use serde_json::{Value, json};

use crate::story::{NEW, SLOT, Story, condition};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

impl Story {
    /// A pod of a controller of this `kind`, or of none.
    fn pod(&mut self, name: &str, node: &str, kind: Option<&str>, ready: bool) -> &mut Self {
        let owners = Vec::from_iter(kind.map(|kind| json!({"kind": kind, "uid": "owner", "controller": true})));
        let pod = json!({"metadata": {"namespace": "default", "ownerReferences": owners}, "spec": {"nodeName": node}});
        self.write(Kind::Pod, name, Other, pod).write(
            Kind::Pod,
            name,
            Other,
            condition("Ready", if ready { "True" } else { "False" }),
        )
    }

    fn status(&mut self, status: Value) -> &mut Self {
        self.pool(Coordinator, json!({"status": status}))
    }
}

#[test]
fn p11_a_bare_or_marked_pod_is_neither_evicted_nor_rebooted_over() {
    Story::new().pod("web", "n1", None, true).wait(5).drain(SLOT, "n1").breaks(P11, "evicted default/web");
    Story::new().pod("db", "n1", None, true).wait(5).drain(SLOT, "n1").commit(SLOT, "n1").breaks(P11, "default/db");
    for (drain, mark, kept) in [
        (json!({}), "true", true),
        (json!({"unmanagedPods": "Evict"}), "", true),
        (json!({"unmanagedPods": "Evict"}), "false", false),
        (json!({"onTimeout": "Force"}), "false", true),
    ] {
        let mut story = Story::new();
        story.pool(Other, json!({"spec": {"drain": drain}})).pod("web", "n1", None, true);
        story.write(Kind::Pod, "web", Other, json!({"metadata": {"annotations": {SAFE_TO_EVICT: mark}}}));
        story.wait(5).drain(SLOT, "n1");
        if kept { story.keeps_all() } else { story.breaks(P11, "spared") }
    }
}

#[test]
fn p12_a_slot_waits_for_a_moved_pod_or_reports_it() {
    let finish = |change: fn(&mut Story) -> &mut Story| {
        let mut story = Story::new();
        story.pod("web", "n1", Some("ReplicaSet"), true).wait(5).drain(SLOT, "n1").delete(Kind::Pod, "web", Other);
        story.pod("next", "n2", Some("ReplicaSet"), false).commit(SLOT, "n1").reboot("n1", NEW);
        change(&mut story).finish(SLOT, "n1", "UpToDate", "Updated");
        story
    };
    finish(|story| story).breaks(P12, "default/next");
    finish(|story| story.pod("next", "n2", Some("ReplicaSet"), true)).keeps_all();
    finish(|story| story.status(json!({"degradedWorkloads": [{"controller": "owner"}]}))).keeps_all();
}

#[test]
fn p12_a_slot_waits_for_the_daemon_pods() {
    for ready in [true, false] {
        let mut story = Story::new();
        story.pod("cni", "n1", Some("DaemonSet"), true).wait(5).drain(SLOT, "n1").commit(SLOT, "n1").reboot("n1", NEW);
        story.write(Kind::Pod, "cni", Other, condition("Ready", if ready { "True" } else { "False" }));
        story.finish(SLOT, "n1", "UpToDate", "Updated");
        if ready { story.keeps_all() } else { story.breaks(P12, "default/cni") }
    }
}

#[test]
fn p13_a_verdict_stands_until_it_is_lifted() {
    Story::new()
        .drain(SLOT, "n1")
        .targets(json!({"hold": "Halted"}))
        .wait(5)
        .commit(SLOT, "n1")
        .breaks(P13, "was halted");
    let rejection = json!({"metadata": {"annotations": {"bootc.dev/rejected": "sha256:other,sha256:new"}}});
    Story::new().pool(Other, rejection).wait(5).grant(SLOT, "n1").breaks(P13, "was rejected");
    for halt in [None, Some("it failed")] {
        let mut story = Story::new();
        story.status(json!({"targetDigest": "a", "haltReason": "it failed"}));
        story
            .status(json!({"targetDigest": "b", "haltReason": null}))
            .status(json!({"targetDigest": "a", "haltReason": halt}));
        if halt.is_some() { story.keeps_all() } else { story.breaks(P13, "forgot") }
    }
}

#[test]
fn p14_an_agent_evicts_no_pod_of_another_node() {
    Story::new().pod("web", "n2", Some("ReplicaSet"), true).wait(5).drain(SLOT, "n1").breaks(P14, "another node");
}
