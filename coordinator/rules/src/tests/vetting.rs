use bootc_model::{
    cause::Reason,
    entry::Hold,
    image::{Change as Difference, Config, Platform, PullSecret, Release, Resolved},
    pool::Ground,
    report::Phase,
    skew::Minor,
    slot::Outcome,
};
use serde_json::{Value, json};

use super::rig::{Change, Rig, digest, image};
use crate::{Comparison, Input, Lookup, Memory, Transition, World, of_pool, suppose_answers};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

type Start = fn() -> Rig;

/// The tag points at a bootable amd64 image of this version, which `change` may spoil.
fn offer<'a>(rig: &'a mut Rig, name: char, version: &str, change: fn(&mut Config)) -> &'a mut Rig {
    let release = Release { version: Some(version.into()), created: None };
    let mut config = Config { architecture: Some("amd64".into()), bootable: true, release, kubelet: None };
    change(&mut config);
    let resolved = Some(Resolved { configs: vec![config], ..digest(name).into() });
    rig.world.lookups.insert("workers".into(), Lookup { resolved, ..Lookup::default() });
    rig
}

fn good<'a>(rig: &'a mut Rig, name: char, version: &str) -> &'a mut Rig {
    offer(rig, name, version, |_| {})
}

fn lookup(rig: &mut Rig, change: impl FnOnce(&mut Lookup)) -> &mut Rig {
    change(rig.world.lookups.entry("workers".into()).or_default());
    rig
}

fn signed(rig: &mut Rig, is: bool) -> &mut Rig {
    lookup(rig, |it| it.signature = Some(if is { Ok(()) } else { Err("it is unsigned".into()) }))
}

/// A new leader, whose registry is down.
fn blind(rig: &mut Rig) -> &mut Rig {
    rig.memory = Memory::default();
    lookup(rig, |it| *it = Lookup { error: Some("502".into()), ..Lookup::default() })
}

fn verifying(reference: &str, who: &str) -> Value {
    json!({"image": {"ref": reference, "verify": [{"keyless": {"issuer": who, "subjectRegExp": "^"}}]}})
}

/// Three amd64 nodes have staged `b`, version 5.
fn rolling() -> Rig {
    let mut rig = Rig::new(3, json!({}));
    ["n1", "n2", "n3"].iter().for_each(|node| _ = rig.label(node, "kubernetes.io/arch", "amd64"));
    rig.world.api_server = Some(Ok(Minor(34)));
    good(&mut rig, 'b', "5").settle();
    rig
}

fn roll_out(rig: &mut Rig, name: char) -> &mut Rig {
    ["n1", "n2", "n3"].iter().for_each(|node| _ = rig.stage(node, name));
    ["n1", "n2", "n3"].iter().fold(rig, |rig, node| rig.update(node, Outcome::Updated))
}

fn deployed() -> Rig {
    let mut rig = rolling();
    assert_eq!(roll_out(&mut rig, 'b').status().deployed_digest, Some(digest('b').to_string()));
    rig
}

fn outcome(rig: &mut Rig) -> (char, Option<Ground>, Option<Hold>) {
    let refusal = rig.wait(1).status().refused.as_ref().map(|refused| refused.check);
    assert_eq!(refusal.is_some(), rig.condition("Degraded").reason == "ImageRefused");
    let entry = rig.entry();
    assert_eq!(entry.hold_reason == Some(Reason::ImageRefused), refusal.is_some() && entry.hold.is_some());
    (entry.target.as_ref().and_then(|it| it.digest().to_string().pop()).unwrap_or('-'), refusal, entry.hold)
}

#[test]
fn what_is_refused_and_what_becomes_of_the_last_target() {
    use Ground::*;
    fn arm(rig: &mut Rig) -> &mut Rig {
        offer(rig, 'c', "6", |it| it.architecture = Some("arm64".into()))
    }
    fn ahead(rig: &mut Rig) -> &mut Rig {
        offer(rig, 'c', "6", |it| it.kubelet = Some("1.35.0".into()))
    }
    fn api_server(rig: &mut Rig, answer: Result<Minor, String>) -> &mut Rig {
        rig.world.apply(Input::ApiServer(answer));
        rig
    }
    fn lose_targets(rig: &mut Rig) -> &mut Rig {
        (rig.world.targets, rig.memory) = (World::default().targets, Memory::default());
        rig
    }
    fn without_configs(rig: &mut Rig) -> &mut Rig {
        lookup(blind(rig), |it| it.resolved = Some(digest('c').into()))
    }
    fn unasked(rig: &mut Rig) -> &mut Rig {
        rig.world.api_server = None;
        rig
    }
    let (refused, held) = (|check| ('b', Some(check), None), |check| ('b', Some(check), Some(Hold::Invalid)));
    let (stays, moves) = (('b', None, None), ('c', None, None));
    let cases: [(Start, Change, _); _] = [
        (rolling, |rig| good(rig, 'c', "6"), moves),
        (rolling, |rig| offer(rig, 'c', "6", |it| it.bootable = false), refused(Bootable)),
        (rolling, |rig| good(offer(rig, 'c', "6", |it| it.bootable = false).settle(), 'b', "5"), stays),
        (rolling, |rig| blind(offer(rig, 'c', "6", |it| it.bootable = false).settle()), refused(Bootable)),
        (
            rolling,
            |rig| offer(rig.set_spec(json!({"image": {"ref": "r.example/app"}})), 'c', "6", |it| it.bootable = false),
            held(Bootable),
        ),
        // The target itself is read late: it is held, unless a node has booted it.
        (rolling, |rig| offer(rig, 'b', "5", |it| it.bootable = false), held(Bootable)),
        (rolling, |rig| offer(rig.boot("n1", 'b'), 'b', "5", |it| it.bootable = false), stays),
        (rolling, |rig| offer(rig.boot("n1", 'c'), 'c', "6", |it| it.bootable = false), refused(Bootable)),
        (deployed, |rig| offer(rig, 'b', "5", |it| it.kubelet = Some("1.99".into())), stays),
        (rolling, arm, refused(Architecture)),
        (rolling, |rig| arm(rig.label("n3", "kubernetes.io/arch", "arm64")), moves),
        (rolling, |rig| arm(rig.label("n3", "no", "architecture")), moves),
        (rolling, ahead, refused(Kubelet)),
        (rolling, |rig| api_server(ahead(rig).settle(), Ok(Minor(35))), moves),
        (rolling, |rig| ahead(api_server(api_server(rig, Ok(Minor(35))), Err("500".into()))), moves),
        (rolling, |rig| ahead(unasked(rig)), stays),
        (rolling, |rig| good(unasked(rig), 'c', "6"), moves),
        (rolling, |rig| ahead(api_server(unasked(rig), Err("403".into()))), refused(Kubelet)),
        (rolling, |rig| offer(rig, 'c', "6", |it| it.kubelet = Some("latest".into())), refused(Kubelet)),
        (rolling, |rig| good(rig, 'c', "4"), held(Downgrade)),
        (deployed, |rig| good(rig, 'c', "4"), refused(Downgrade)),
        (deployed, |rig| good(rig, 'c', "4").pool(|pool| pool.approved = Some(digest('c'))), moves),
        (deployed, |rig| good(rig, 'c', "4").pool(|pool| pool.approved = Some(digest('b'))), refused(Downgrade)),
        (deployed, |rig| good(rig, 'c', "4").pool(|pool| pool.expedited = Some(digest('c'))), refused(Downgrade)),
        (deployed, |rig| good(rig, 'c', "5"), moves),
        (deployed, |rig| good(rig, 'c', "unstable"), moves),
        (deployed, |rig| good(rig, 'a', "4"), ('a', None, None)),
        (deployed, |rig| good(rig.set_spec(json!({"image": {"ref": "r.example/os:old"}})), 'c', "4"), moves),
        (deployed, |rig| good(good(rig, 'd', "9").settle(), 'c', "6"), moves),
        (deployed, |rig| good(good(rig, 'd', "odd").settle(), 'c', "4"), ('d', Some(Downgrade), Some(Hold::Invalid))),
        (deployed, |rig| lose_targets(good(rig, 'c', "4").settle()), ('-', Some(Downgrade), Some(Hold::Invalid))),
        (deployed, |rig| lose_targets(good(rig, 'c', "6")), moves),
        (deployed, |rig| good(lose_targets(good(rig, 'd', "4").settle()), 'c', "6"), moves),
        (rolling, |rig| without_configs(offer(rig, 'c', "6", |it| it.bootable = false).settle()), refused(Bootable)),
        (deployed, |rig| good(good(rig, 'd', "9").settle(), 'c', "4"), ('d', Some(Downgrade), Some(Hold::Invalid))),
    ];
    for (index, (start, change, expected)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(change(&mut start())), expected, "case {index}");
    }
}

#[test]
fn no_unverified_digest_is_started_on_unless_the_pool_runs_it() {
    fn verify(rig: &mut Rig) -> &mut Rig {
        rig.set_spec(verifying("r.example/os:stable", "ops"))
    }
    fn five() -> Rig {
        let mut rig = Rig::new(5, json!({}));
        rig.settle();
        rig
    }
    fn pin(rig: &mut Rig, name: char) -> &mut Rig {
        rig.set_spec(verifying(&image(name).to_string(), "ops"))
    }
    let (refused, held) = (('b', Some(Ground::Signature), None), ('b', Some(Ground::Signature), Some(Hold::Invalid)));
    let (stays, moves) = (('b', None, None), ('c', None, None));
    let cases: [(Start, Change, _); _] = [
        (deployed, |rig| signed(verify(rig), false), stays),
        (deployed, |rig| blind(pin(rig, 'b')), stays),
        (deployed, |rig| signed(good(verify(rig), 'c', "6"), true), moves),
        (deployed, |rig| good(verify(rig), 'c', "6"), refused),
        (deployed, |rig| signed(signed(good(verify(rig), 'c', "6"), false).settle(), true), moves),
        (
            deployed,
            |rig| signed(good(verify(rig), 'c', "6"), false).pool(|pool| pool.approved = Some(digest('c'))),
            refused,
        ),
        (deployed, |rig| signed(good(verify(rig), 'a', "4"), false), refused),
        (deployed, |rig| blind(pin(rig, 'c')), held),
        (deployed, |rig| blind(pin(rig, 'c')).settle().set_spec(json!({"image": {"ref": image('c')}})), moves),
        (rolling, |rig| signed(verify(rig), false), held),
        (rolling, |rig| signed(good(verify(rig), 'c', "6"), false), held),
        (rolling, |rig| signed(good(signed(verify(rig), true).settle(), 'c', "6"), false), refused),
        (rolling, |rig| signed(verify(rig), false).settle().boot("n1", 'b').boot("n2", 'b'), held),
        // The image that the pool began with counts only while most nodes run it.
        (rolling, |rig| signed(good(verify(rig), 'a', "6"), false), ('a', None, None)),
        (rolling, |rig| signed(good(verify(rig.boot("n1", 'e').boot("n2", 'e')), 'a', "6"), false), held),
        (five, |rig| signed(good(verify(rig.boot("n1", 'e').boot("n2", 'e')), 'a', "6"), false), ('a', None, None)),
        (five, |rig| signed(good(verify(rig.boot("n1", 'e').boot("n2", 'e').boot("n3", 'e')), 'a', "6"), false), held),
        // A verdict is remembered, for those signers alone.
        (rolling, |rig| blind(signed(pin(rig, 'b'), true).settle()), stays),
        (
            rolling,
            |rig| blind(signed(pin(rig, 'b'), true).settle().set_spec(verifying(&image('b').to_string(), "dev"))),
            held,
        ),
    ];
    for (index, (start, change, expected)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(change(&mut start())), expected, "case {index}");
    }

    let mut rig = rolling();
    verify(rig.delete_slot("n1")).world.lookups.clear();
    assert!(rig.settle().holders().is_empty(), "a slot was granted before the verdict");
    assert_eq!(signed(good(&mut rig, 'b', "5"), true).settle().holders(), ["n1"]);
    let unverified = |rig: &Rig| rig.status().waiting_for.iter().any(|it| it.reason == Reason::ImageUnverified);
    assert!(unverified(&rig), "the last good image is not reported");
    assert!(!unverified(roll_out(&mut rig, 'b').wait(1)));
}

#[test]
fn each_refused_digest_has_one_event() {
    let mut rig = deployed();
    let mut told = |name| {
        let before = rig.status().clone();
        offer(&mut rig, name, "6", |it| it.bootable = false).wait(1);
        let pool = rig.world.pools.get("workers").unwrap();
        let events = of_pool(&pool.id, &before, &pool.status).into_iter();
        Vec::from_iter(events.filter_map(|it| if let Transition::Event(event) = it { Some(event) } else { None }))
    };
    let (first, again, second) = (told('c'), told('c'), told('d'));
    assert_eq!((first.len(), again.len(), second.len(), &*first[0].reason), (1, 0, 1, "ImageRefused"));
    assert_ne!(first[0].occasion, second[0].occasion);
}

#[test]
fn a_first_node_with_a_skewed_kubelet_fails_the_image() {
    let cases: [(Change, _, _); _] = [
        (|rig| rig, 35, true),
        (|rig| rig, 30, true),
        (|rig| rig, 31, false),
        (|rig| rig.node("n3", |node| node.kubelet = Some(Minor(30))), 30, false),
        (|rig| rig.node("n3", |node| node.kubelet = Some(Minor(30))), 35, true),
        (|rig| rig.boot("n3", 'b').node("n3", |node| node.kubelet = Some(Minor(35))), 35, true),
        (|rig| rig.boot("n2", 'b').boot("n3", 'b').node("n3", |node| node.kubelet = Some(Minor(30))), 30, false),
        (|rig| rig.node("n3", |node| (node.kubelet, node.skip) = (Some(Minor(30)), true)), 30, true),
        (|rig| rig.label("n3", CONTROL_PLANE, "").node("n3", |node| node.kubelet = Some(Minor(30))), 30, true),
        (|rig| rig.label("n1", CONTROL_PLANE, ""), 35, false),
        (|rig| rig.pool(|pool| pool.status.deployed_digest = Some(digest('b').to_string())), 35, false),
    ];
    for (index, (change, minor, fails)) in cases.into_iter().enumerate() {
        let mut rig = rolling();
        change(&mut rig).accept("n1").node("n1", |node| node.kubelet = Some(Minor(minor)));
        assert_eq!(rig.reboot("n1").boot("n1", 'b').settle().status().halt_reason, None, "case {index}");
        rig.finish("n1", Outcome::Updated).wait(1);
        let sent_back = if fails { vec!["n1".to_owned()] } else { Vec::new() };
        assert_eq!((rig.status().halt_reason.is_some(), &rig.entry().retreating), (fails, &sent_back), "case {index}");
        assert_eq!(rig.status().degraded_count > 0, fails, "case {index}");
    }
}

#[test]
fn nodes_that_the_image_is_not_built_for_are_named_at_once() {
    let mut rig = rolling();
    rig.label("n2", "kubernetes.io/arch", "arm64").label("n3", "kubernetes.io/arch", "s390x");
    let platforms = ["amd64", "s390x"].map(|it| Platform { digest: digest('e'), architecture: it.into() }).into();
    lookup(good(&mut rig, 'c', "6"), |it| it.resolved.as_mut().unwrap().platforms = platforms).round();
    assert!(rig.condition("UpToDate").message.contains("no platform for: n2"), "{:?}", rig.status());
    assert!(!rig.node("n2", |node| node.skip = true).wait(1).condition("UpToDate").message.contains("no platform"));
}

#[test]
fn a_change_is_asked_for_once_and_counts_only_layers_that_all_nodes_have() {
    let mut rig = rolling();
    let pool = |rig: &Rig| rig.world.pools.get("workers").unwrap().clone();
    let wanted = Comparison::wanted(&pool(&rig)).unwrap();
    assert_eq!((wanted.from.clone().unwrap().digest, &wanted.to.digest), (Some(digest('a')), &Some(digest('b'))));

    let kept = |rig: &Rig| wanted.on_nodes(&pool(rig), rig.world.nodes.iter()).1.and_then(|it| it.digest);
    let elsewhere = format!("elsewhere.example/os@{}", digest('e'));
    for node in ["n1", "n2"] {
        rig.node(node, |node| node.ours.report.rollback_image = Some(elsewhere.clone()));
    }
    assert_eq!((kept(&rig), kept(rig.boot("n3", 'b'))), (None, Some(digest('e'))));
    let (architecture, image) =
        wanted.on_nodes(&pool(rig.label("n3", "kubernetes.io/arch", "arm64")), rig.world.nodes.iter());
    assert_eq!((architecture.as_deref(), &*image.unwrap().registry), (Some("amd64"), "r.example"));

    let change = Difference {
        from_digest: Some(digest('a').to_string()),
        to_digest: digest('b').to_string(),
        ..Default::default()
    };
    let other = Some(digest('e').to_string());
    assert!(!wanted.is_answered_by(&Difference { from_digest: other, ..change.clone() }));
    assert!(!wanted.is_answered_by(&Difference { to_digest: digest('e').to_string(), ..change.clone() }));
    assert_eq!(Comparison::wanted(&pool(&deployed())), None);
    let mostly_arm = pool(rig.label("n2", "kubernetes.io/arch", "arm64"));
    assert_eq!(wanted.on_nodes(&mostly_arm, rig.world.nodes.iter()).0.as_deref(), Some("arm64"));
    rig.label("n2", "kubernetes.io/arch", "amd64");
    rig.boot("n3", 'a').world.apply(Input::Compared("workers".into(), Box::new(change.clone())));
    rig.settle().world.changes.clear();
    assert_eq!(
        (Comparison::wanted(&pool(rig.settle())), &roll_out(&mut rig, 'b').status().change),
        (None, &Some(change))
    );
    assert_eq!(good(&mut rig, 'c', "4").settle().status().change, None);
    assert_eq!(Comparison::wanted(&pool(&rig)).unwrap().to.digest, Some(digest('c')));
}

#[test]
fn a_refusal_does_not_hide_a_halt() {
    let mut rig = rolling();
    offer(&mut rig, 'c', "6", |it| it.bootable = false).pool(|pool| pool.rejected = vec![digest('b')]).settle();
    let degraded = rig.condition("Degraded");
    assert!(degraded.reason == "RolloutHalted" && degraded.message.contains("is refused"), "{degraded:?}");
}

fn with_secret(rig: &mut Rig, mut spec: Value, user: Option<&str>) {
    spec["pullSecretRef"] = json!({"name": "pull", "namespace": "ns"});
    let config = |user| json!({"auths": {"r.example": {"username": user, "password": "p"}}}).to_string();
    let secret = user.map_or(Err("missing".into()), |user| PullSecret::parse(config(user).as_bytes()));
    rig.world.secrets.insert(serde_json::from_value(spec["pullSecretRef"].clone()).unwrap(), secret);
    rig.set_spec(spec).settle();
}

#[test]
fn a_missing_secret_does_not_make_a_refused_target_good() {
    let cases: [(Change, _, _); _] = [
        (|rig| signed(rig, false), None, 'a'),
        (|rig| (rig.world.lookups.clear(), rig).1, None, 'a'),
        (|rig| signed(rig, true), Some("robot"), 'b'),
    ];
    for (change, login, good) in cases {
        let mut rig = rolling();
        with_secret(change(&mut rig), verifying("r.example/os:stable", "ops"), login);
        for node in ["n1", "n2"] {
            rig.boot(node, 'b').say(node, Phase::UpToDate, Reason::RunsTarget);
        }
        assert_eq!(rig.wait(10).wait(10).status().last_good_image, Some(image(good).to_string()));
    }
}

#[test]
fn hosts_get_a_refreshed_login_while_a_new_ref_is_refused() {
    let mut rig = deployed();
    with_secret(&mut rig, json!({}), Some("old"));
    offer(&mut rig, 'c', "6", |it| it.bootable = false);
    with_secret(&mut rig, json!({"image": {"ref": "r.example/app"}}), Some("new"));
    assert_eq!(rig.condition("Degraded").reason, "ImageRefused");
    assert!(blind(&mut rig).settle().condition("Degraded").message.ends_with("The last lookup failed: 502."));
    with_secret(&mut rig, json!({"image": {"ref": "r.example/app"}}), None);
    let copy = &rig.world.copies.only().unwrap().data["workers"].0;
    assert_eq!(PullSecret::parse(copy).unwrap().login_for(&"r.example/os".parse().unwrap()).unwrap().user, "new");
}

#[test]
fn a_forecast_keeps_a_refusal_only_for_the_signers_that_it_was_for() {
    for (who, refused) in [("ops", true), ("dev", false)] {
        let mut rig = deployed();
        signed(good(rig.set_spec(verifying("r.example/os:stable", "ops")), 'c', "6"), false).settle();
        rig.set_spec(verifying("r.example/os:stable", who)).world.lookups.clear();
        suppose_answers(&mut rig.world, &[("workers".to_owned(), digest('c').into())].into(), rig.now);
        assert_eq!(rig.report().refusal.is_some(), refused, "{who}");
    }
}
