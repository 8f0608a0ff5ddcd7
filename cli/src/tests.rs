//! The plugin's words, on a cluster in memory. `make generate` rewrites the snapshots.

use std::time::Duration;

use bootc_coordinator_rules::{Turn, Wait, World, suppose, suppose_answers};
use bootc_model::{
    cause::Reason,
    entry::Hold,
    feature::Feature,
    names,
    pool::{Pool, PoolCondition},
};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::{
    doctor::{checkup::Checkup, extras::Extras},
    exit::Exit,
    find::by_name,
    output::{Page, Render},
    plan::{Preview, Workloads, files},
    status::rows::Status,
    survey::Survey,
    wait,
    why::Asker,
};

fn image(digit: &str) -> String {
    format!("r.example/os@sha256:{}", digit.repeat(64))
}

fn node(name: &str, phase: &str, reason: &str, message: &str) -> Value {
    let (booted, version) = if phase == "UpToDate" { ("b", "v2") } else { ("a", "v1") };
    let record = json!({
        "version": 1, "nodeUid": name, "poolUid": "uid", "gate": {"admitted": {"registered": false}},
        "features": Feature::known(),
    });
    let annotations = json!({
        names::POOL: "workers", names::RECORD: record.to_string(), "bootc.dev/phase": phase, "bootc.dev/reason": reason,
        "bootc.dev/message": message, "bootc.dev/since": "2027-01-01T00:05:00Z", "bootc.dev/desired-image": image("b"),
        "bootc.dev/booted-image": image(booted), "bootc.dev/booted-version": version,
    });
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    json!({"metadata": {"name": name, "uid": name, "annotations": annotations}, "status": status})
}

fn pool(rollout: Value) -> Value {
    let condition = |kind, status| {
        let message =
            "1/6 updated; 0 pending, 1 staging, 2 staged, 1 rebooting, 1 degraded. Deferred: n4 (BlockingPod)";
        json!({
            "type": kind, "status": status, "reason": "RolloutInProgress", "message": message,
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        })
    };
    let status = json!({
        "targetDigest": image("b").split_once('@').unwrap().1, "targetSince": "2027-01-01T00:00:00Z",
        "nodeCount": 6, "updatedCount": 1, "updatingCount": 4,
        "waitingFor": [{"reason": "NodesDeferred", "message": "Deferred: n4 (BlockingPod)"}],
        "conditions": [condition("Ready", "False"), condition("Reconciling", "True")],
    });
    let metadata = json!({"name": "workers", "uid": "uid", "finalizers": [names::POOL_FINALIZER]});
    let spec = json!({"nodeSelector": {}, "image": {"ref": image("b")}, "rollout": rollout});
    json!({"kind": "BootcNodePool", "metadata": metadata, "spec": spec, "status": status})
}

/// A rollout with one node in each of several states, and `more` that only wait.
fn cluster(rollout: Value, more: usize, change: impl FnOnce(&mut Vec<Value>)) -> Survey {
    let mut nodes = vec![
        node("n1", "UpToDate", "RunsTarget", "The node runs its pool's image."),
        node(
            "n2",
            "Draining",
            "PDBBlocked",
            "The drain is held up: cannot evict pod shop/db-0: The disruption budget db needs 1 healthy pods.",
        ),
        node("n3", "Staged", "WaitingForSlot", "It is staged."),
        node(
            "n4",
            "Staged",
            "BlockingPod",
            "The node waits for pod ml/train-1, which has karpenter.sh/do-not-disrupt.",
        ),
        node("n5", "Staging", "StagingFailed", "Cannot stage: \u{1b}[2Junauthorized\u{9b}."),
        node("n6", "Staging", "Pulling", "Step 1 of 2."),
    ];
    nodes[1]["metadata"]["annotations"]["bootc.dev/subject"] = json!("budget/shop/db");
    nodes[3]["metadata"]["annotations"]["bootc.dev/subject"] = json!("pod/ml/train-1");
    nodes.extend(
        (0..more).map(|number| node(&format!("more-{number:04}"), "Staged", "WaitingForSlot", "It is staged.")),
    );
    change(&mut nodes);
    let mut world = World::default();
    world.nodes.replace(serde_json::from_value(json!(nodes)).unwrap());
    world.pools.put(serde_json::from_value(pool(rollout)).unwrap());
    let entry = json!({
        "name": "workers", "uid": "uid", "selector": {}, "policy": {},
        "source": image("b"), "target": {"image": image("b")},
    });
    let targets = json!({"version": 1, "pools": [entry]}).to_string();
    world.targets.put(serde_json::from_value(json!({"metadata": {}, "data": {names::TARGETS_KEY: targets}})).unwrap());
    let metadata =
        json!({"name": "workers-slot-0", "labels": {names::POOL_UID_LABEL: "uid", names::NODE_UID_LABEL: "n2"}});
    world.slots.put(
        serde_json::from_value(
            json!({"metadata": metadata, "spec": {"holderIdentity": "n2", "renewTime": "2027-01-01T00:09:59Z"}}),
        )
        .unwrap(),
    );
    Survey::of(world, "2027-01-01T00:10:00Z".parse().unwrap())
}

fn asker(survey: &Survey) -> Asker<'_> {
    Asker { survey, namespace: "bootc-system" }
}

fn text(report: &impl Render, width: usize) -> String {
    let mut page = Page::new(Some(width), false, false);
    report.render(&mut page);
    assert!(page.text.chars().all(|c| c == '\n' || !c.is_control()), "{:?}", page.text);
    page.text
}

fn assert_snapshot(name: &str, text: &str) {
    let path = format!("{}/snapshots/{name}.txt", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("REGENERATE").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == text,
        "{name} has changed; if that is right, run `make generate`:\n{text}"
    );
}

#[test]
fn the_shipped_status_views() {
    let small = cluster(json!({}), 0, |_| {});
    for (name, survey, width) in [
        ("status-80", &small, 80),
        ("status-160", &small, 160),
        ("status-5000-nodes", &cluster(json!({}), 4994, |_| {}), 80),
    ] {
        let text = text(&Status::of(survey, None), width);
        assert!(text.lines().count() < 20 && text.lines().all(|line| line.chars().count() <= width), "{text}");
        assert_snapshot(name, &text);
    }
    assert_snapshot("status-json", &format!("{:#}\n", json!(Status::of(&small, None))));
}

#[test]
fn the_shipped_answers_to_why() {
    let window = json!([{"start": "22:00", "end": "23:00"}]);
    let cases = [
        (cluster(json!({}), 0, |_| {}), "n3"),
        (cluster(json!({}), 0, |_| {}), "n1"),
        (cluster(json!({"maxUnavailable": 2}), 0, |nodes| nodes[0]["spec"]["unschedulable"] = json!(true)), "n3"),
        (cluster(json!({"paused": true, "approval": "Manual", "windows": window}), 0, |_| {}), "n4"),
    ];
    let mut answers = cases
        .iter()
        .map(|(survey, name)| text(&asker(survey).about_node(survey.world.nodes.get(name).unwrap()), 80))
        .collect::<Vec<_>>();
    answers.push(text(&asker(&cases[0].0).about_pool(cases[0].0.world.pools.get("uid").unwrap()), 80));
    assert_snapshot("why", &answers.join("\n-----\n"));
}

#[test]
fn the_shipped_advice_and_the_reference_cover_every_reason() {
    let mut lines = String::new();
    for reason in reasons() {
        let is_documented = include_str!("../../docs/reference.md").contains(&format!("`{reason}`"));
        assert!(is_documented || reason == "Drifted", "{reason} is not in the reference");
        let mut commands = Vec::from(SUBJECTS.map(|subject| {
            let survey = saying(&reason, subject, "A sentence.");
            let answer = asker(&survey).about_node(survey.world.nodes.get("n3").unwrap());
            let hold = answer.holds.iter().find(|hold| hold.reason == reason);
            let is_told = hold.is_some_and(|hold| hold.message == "A sentence.");
            assert!(is_told || ["RunsTarget", "WaitingForSlot"].contains(&&*reason), "{reason}: {answer:?}");
            hold.and_then(|hold| hold.command.clone()).unwrap_or("-".into())
        }));
        let plain = commands.remove(0);
        let others = SUBJECTS[1..].iter().zip(commands).filter(|(_, command)| *command != plain);
        lines += &format!("{reason}: {plain}\n");
        lines.extend(others.map(|(subject, command)| format!("{reason} for {subject}: {command}\n")));
    }
    assert_snapshot("advice", &lines);
}

const SUBJECTS: [&str; 4] = ["", "pod/shop/db-0", "budget/shop/db", "hook/smoke"];

fn reasons() -> impl Iterator<Item = String> {
    Reason::iter().map(|reason| if let Reason::Other(_) = reason { "Drifted".to_owned() } else { reason.to_string() })
}

fn saying(reason: &str, subject: &str, message: &str) -> Survey {
    cluster(json!({}), 0, |nodes| {
        nodes[2] = node("n3", "Staged", reason, message);
        nodes[2]["metadata"]["annotations"]["bootc.dev/subject"] = json!(subject);
    })
}

#[test]
fn no_advice_exit_code_or_finding_rests_on_a_message() {
    fn blank(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(key, it)| if key == "message" { *it = json!("x") } else { blank(it) })
            }
            Value::Array(items) => items.iter_mut().for_each(blank),
            _ => {}
        }
    }
    let misleading = "It waits for pod kube-system/etcd. The disruption budget etcd is also managed by kured; \
        annotate it with a=b \
                      1/6 updated; 0 degraded. bootc.dev/rejected";
    for (reason, subject) in reasons().flat_map(|reason| SUBJECTS.map(|subject| (reason.clone(), subject))) {
        let [worded, wordless] = [misleading, "x"].map(|message| {
            let Survey { mut world, now, .. } = saying(&reason, subject, message);
            let mut pool = world.pools.get("uid").unwrap().clone();
            let degraded = PoolCondition {
                kind: "Degraded".into(),
                status: "True".into(),
                reason: reason.clone(),
                ..pool.status.conditions[0].clone()
            };
            pool.status.conditions.push(degraded);
            pool.status.conditions.iter_mut().for_each(|it| it.message = message.into());
            pool.status.waiting_for.iter_mut().for_each(|it| it.message = message.into());
            world.pools.put(pool.clone());
            let survey = Survey::of(world, now);
            let extras = Extras { crds: Ok(vec![]), pods: Ok(vec![]), bindings: Ok(vec![]), node_pools: Ok(vec![]) };
            let mut told = json!([
                asker(&survey).about_node(survey.world.nodes.get("n3").unwrap()),
                asker(&survey).about_pool(&pool),
                Status::of(&survey, None),
                Checkup::of(&survey, &extras),
                format!("{:?}", wait::outcome(&pool)),
            ]);
            blank(&mut told);
            told
        });
        assert_eq!(worded, wordless);
    }
}

#[test]
fn the_shipped_words_for_every_turn_of_the_planner() {
    let survey = cluster(json!({}), 0, |nodes| {
        nodes[0]["spec"]["unschedulable"] = json!(true);
        nodes[1]["metadata"]["labels"] = json!({"node-role.kubernetes.io/control-plane": ""});
        nodes[2]["spec"]["taints"] = json!([{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]);
    });
    let (node, pool) = (survey.world.nodes.get("n3").unwrap(), survey.world.pools.get("uid").unwrap());
    let waits = [
        Wait::Updating,
        Wait::Recovering,
        Wait::WorkloadDegraded,
        Wait::UpToDate,
        Wait::Skipped,
        Wait::Contested,
        Wait::Failed,
        Wait::Held(Hold::Paused),
        Wait::Signalled,
        Wait::NotStaged,
        Wait::AgentTooOld,
        Wait::Deferred(Reason::BlockingPod),
        Wait::BackingOff,
        Wait::NoFreeSlot,
        Wait::BudgetUsed,
        Wait::OutsideWindow,
        Wait::Canary,
        Wait::OtherDomain,
        Wait::ControlPlane,
        Wait::HealthCheck,
    ];
    let line = |turn: Turn| {
        let words = asker(&survey).planned(node, pool, &survey.reports[0], &turn);
        let words =
            words.map(|hold| format!("{}: {} [{}]", hold.reason, hold.message, hold.command.unwrap_or_default()));
        format!("{turn:?} => {}\n", words.unwrap_or("(the agent or the pool says it)".into()))
    };
    assert_snapshot(
        "turns",
        &waits.map(Turn::Wait).into_iter().chain([Turn::Grant("slot".into())]).map(line).collect::<String>(),
    );
}

#[test]
fn the_shipped_plan_and_checkup() {
    let draft: Pool = serde_json::from_value(pool(json!({"maxUnavailable": 2, "canary": {"soak": "1h"}}))).unwrap();
    let unreported = |nodes: &mut Vec<Value>| nodes[5]["metadata"]["annotations"] = json!({});
    let Survey { mut world, now, .. } = cluster(json!({}), 0, unreported);
    suppose(&mut world, draft.clone());
    assert!(suppose_answers(&mut world, &Default::default(), now).is_empty());
    let mut preview = Preview::new(&draft);
    preview.foresee(world, true, Duration::from_secs(300), now);
    assert_eq!(preview.waves, [&["n2"][..], &["n3", "n4"], &["n5", "n6"]]);
    let on = |node: &str| bootc_model::pod::Pod { node: node.into(), namespace: node.into(), ..Default::default() };
    let mut pods = Vec::from(["n1", "n3", "n4"].map(on));
    pods.iter_mut().for_each(|pod| (pod.id.name, pod.has_empty_dir) = ("cache".into(), true));
    (pods[0].safe_to_evict, pods[1].safe_to_evict) = (Some(false), Some(false));
    preview.look_at(Ok(&Workloads { pods, budgets: Vec::new() }), &draft, now);
    assert_snapshot("plan", &text(&preview, 80));

    let pod = |image| json!({"spec": {"containers": [{"image": image}]}});
    let node_pool =
        json!({"metadata": {"name": "spot"}, "spec": {"template": {"spec": {"taints": [{"key": names::GATE_TAINT}]}}}});
    let extras = Extras {
        crds: Ok(vec![json!({"metadata": {"name": "theirs"}})]),
        pods: Ok(vec![pod("a:1"), pod("a:2")]),
        bindings: Ok(Vec::new()),
        node_pools: Ok(vec![node_pool]),
    };
    let survey = Survey {
        has_leader: Some(false),
        sees_agents: true,
        ..cluster(json!({}), 0, |nodes| {
            let record = json!({"version": 1, "nodeUid": "n1", "poolUid": "uid", "rivals": ["kured"]});
            nodes[0]["metadata"]["annotations"][names::RECORD] = json!(record.to_string());
        })
    };
    assert_snapshot("doctor", &text(&Checkup::of(&survey, &extras), 80));
}

#[test]
fn a_pool_file_is_read_however_it_was_saved() {
    let yaml = "---\nkind: Other\n---\n---\napiVersion: node.bootc.dev/v1alpha1\nkind: BootcNodePool\n\
                metadata: {name: w, annotations: null}\n\
                spec:\n  nodeSelector: {matchLabels: {}}\n  image: {ref: r.example/os}\n  rollout:\n";
    let clean = files::parse(yaml.as_bytes()).unwrap();
    assert!(matches!(&clean[..], [draft] if draft.pool.settings.is_ok()), "{clean:?}");
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(windows.encode_utf16().flat_map(bytes));
    for bytes in [windows.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(files::parse(&bytes[..]).unwrap(), clean);
    }
    let error = files::parse(yaml.replace("v1alpha1", "v1").as_bytes()).unwrap_err().to_string();
    assert!(error.ends_with(r#"node.bootc.dev/v1alpha1, not "node.bootc.dev/v1""#), "{error}");
    for odd in ["1", "text", "[1]", "items: [null, 2]"] {
        assert_eq!(files::parse(odd.as_bytes()).unwrap(), [], "{odd}");
    }
}

#[test]
fn wait_believes_only_a_status_of_the_latest_change() {
    let halted = json!({"observedGeneration": 2, "haltReason": "why"});
    let up_to_date = json!([{
        "type": "UpToDate", "status": "True", "reason": "", "message": "", "lastTransitionTime": "2027-01-01T00:00:00Z",
    }]);
    let digest = image("b").split_once('@').unwrap().1.to_owned();
    let done = json!({"observedGeneration": 2, "targetDigest": digest, "conditions": up_to_date});
    for (annotations, status, exit) in [
        (json!({}), done.clone(), Some(Exit::Done)),
        (json!({}), json!({"observedGeneration": 1, "conditions": up_to_date}), None),
        (json!({}), halted.clone(), Some(Exit::Trouble)),
        (json!({names::RETRY: "1"}), halted, None),
        (json!({names::REJECTED: digest}), done, None),
        (
            json!({}),
            json!({"observedGeneration": 2, "haltReason": "its digest is in the annotation bootc.dev/rejected"}),
            None,
        ),
    ] {
        let pool = json!({"metadata": {"generation": 2, "annotations": annotations}, "status": status});
        assert_eq!(wait::outcome(&serde_json::from_value(pool).unwrap()), exit);
    }
}

#[test]
fn why_names_a_taint_that_was_put_back_and_a_holder_that_is_long_gone() {
    let mut survey = cluster(json!({}), 0, |nodes| {
        nodes[0]["spec"]["taints"] = json!([{"key": names::GATE_TAINT, "effect": "NoSchedule"}]);
        nodes[1] = node("n2", "Rebooting", "RebootRequested", "The node is rebooting.");
    });
    survey.now += Duration::from_secs(3600);
    for (name, command) in
        [("n1", "kubectl taint node n1 bootc.dev/os-not-ready:NoSchedule-"), ("n2", "kubectl bootc release n2")]
    {
        let answer = asker(&survey).about_node(survey.world.nodes.get(name).unwrap());
        assert_eq!(answer.holds[0].command.as_deref(), Some(command));
    }
}

#[test]
fn a_wrong_name_suggests_the_nearest() {
    let pools: [Pool; 1] = [serde_json::from_value(pool(json!({}))).unwrap()];
    let error = |name| by_name("pool", name, pools.iter()).unwrap_err().to_string();
    assert_eq!(error("wrokers"), r#"there is no pool "wrokers"; did you mean "workers"?"#);
    assert_eq!(error("gpu"), r#"there is no pool "gpu""#);
}
