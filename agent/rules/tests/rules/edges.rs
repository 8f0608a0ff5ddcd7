//! What the rules hand to the loop besides a decision, and corners that no other table reaches.

use bootc_agent_rules::{
    Decision,
    host::{Arming, AuthFiles, AuthText, HostAction, Status, Unpin},
    rivals_among,
};
use bootc_model::{
    cause::Reason, entry::Hold, pod::Pod, record::Failure, report::Phase, slot::Outcome, stored::Stored,
};
use serde_json::{Value, json};

use crate::rig::{Rig, digest, image};

#[test]
fn another_updater_is_known_by_its_pods_labels() {
    let pod = |key, value| Pod { labels: [(key, value)].into_iter().collect(), ..Pod::default() };
    assert_eq!(rivals_among(&[pod("name", "web"), pod("k8s-app", "kured"), pod("team", "bootc-operator")]), ["kured"]);
}

#[test]
fn an_action_is_logged_in_words_and_never_with_a_login() {
    let action = HostAction::WriteAuth(Some(AuthText("password".into())));
    assert_eq!(action.to_string(), "updating /run/ostree/auth.json");
    assert_eq!(format!("{action:?}"), "WriteAuth(Some(<credentials>))");
}

#[test]
fn only_a_verified_node_has_its_watchdog_removed_even_if_the_write_fails() {
    let disarms = |rig: &Rig| matches!(rig.decide(), Decision::WriteNode(change) if change.disarms_if_refused);
    let writes_that_disarm =
        |rig: &mut Rig| std::iter::from_fn(|| Some(disarms(rig)).filter(|_| rig.step())).filter(|it| *it).count();
    let mut rig = Rig::unhealthy();
    assert_eq!(writes_that_disarm(rig.clone().wait(1200).reboot(false).post_ready()), 0);
    (rig.active_units, rig.seen.active_units) = (vec!["gpu.service".into()], vec!["gpu.service".into()]);
    assert!(disarms(&rig));

    let mut unwatched = Rig::new().rebooting();
    assert_eq!(writes_that_disarm(unwatched.reboot(false).post_ready()), 0);
}

#[test]
fn a_second_slot_is_declined_and_the_first_is_kept() {
    let mut rig = Rig::new().draining();
    let held = rig.seen.slots[0].clone();
    rig.grant().seen.slots.insert(0, held);
    assert_eq!(Vec::from_iter(rig.settle().seen.slots.iter().map(|it| it.outcome)), [None, Some(Outcome::Declined)]);
}

#[test]
fn no_pull_begins_while_a_refused_image_holds_the_pool() {
    let mut rig = Rig::new();
    (rig.pool().hold, rig.pool().hold_reason) = (Some(Hold::Invalid), Some(Reason::ImageRefused));
    assert_eq!((rig.settle().says(), rig.pulls()), ((Phase::Staging, Reason::ImageRefused), 0));
    rig.pool().hold_reason = None;
    assert_eq!(rig.settle().pulls(), 1);
}

fn status(reference: &str, transport: &str, signature: &Value, read_only: [bool; 2]) -> Status {
    let image = json!({"image": reference, "transport": transport, "signature": signature});
    let booted = json!({"image": {"image": image, "imageDigest": digest('a')}, "readOnly": read_only[0]});
    Status::parse(&json!({"status": {"booted": booted, "readOnly": read_only[1]}}).to_string()).unwrap()
}

#[test]
fn only_a_registrys_tag_is_followed_again_and_with_the_check_that_it_had() {
    let (tag, checked) = ("r.example/os:stable", Some("switch --enforce-container-sigpolicy 'r.example/os:stable'"));
    for (reference, transport, signature, command) in [
        (tag, "registry", json!(null), Some("switch 'r.example/os:stable'")),
        (tag, "registry", json!("containerPolicy"), checked),
        (tag, "registry", json!({"ostreeRemote": "os"}), checked),
        (tag, "containers-storage", json!(null), None),
        (&image('a').to_string(), "registry", json!(null), None),
    ] {
        let script = Unpin::to(&status(reference, transport, &signature, [false; 2]).booted.unwrap());
        assert_eq!(script.as_ref().and_then(|it| it.0.split_once("-- bootc ")?.1.lines().next()), command);
    }
}

#[test]
fn a_host_is_read_only_wherever_bootc_says_so() {
    let is = |places| status("r.example/os", "registry", &json!(null), places).read_only;
    assert_eq!([[false, false], [true, false], [false, true]].map(is), [false, true, true]);
}

#[test]
fn a_report_says_what_its_cause_is_about() {
    let mut rig = Rig::new().draining();
    assert_eq!(rig.seen.node.ours.report.subject.clone(), rig.pod().subject());
}

#[test]
fn a_node_in_no_pool_gets_no_record_while_the_targets_are_missing() {
    let mut rig = Rig::new();
    rig.seen.targets = Stored::Absent;
    assert_eq!(rig.settle().seen.node.ours, Default::default());
}

#[test]
fn nothing_is_run_on_a_host_that_bootc_did_not_boot() {
    let mut rig = Rig::new();
    rig.facts().status.booted = None;
    assert_eq!((rig.settle().says().1, rig.ran(|_| true)), (Reason::NotBootcHost, 0));
}

#[test]
fn a_first_record_names_its_node() {
    let mut rig = Rig::new();
    rig.until(|rig| rig.seen.node.record().is_some());
    assert_eq!(rig.record().node_uid, "n1-uid");
}

#[test]
fn a_node_has_not_arrived_from_the_image_that_it_runs() {
    let mut rig = Rig::new();
    rig.pool().target = Some(image('a').into());
    rig.facts().status.rollback = rig.facts().status.booted.clone();
    assert_eq!(rig.settle().record().arrived, None);
}

#[test]
fn a_node_whose_image_has_lost_its_lock_leaves_the_queue_until_it_has_one() {
    let mut rig = Rig::new();
    rig.settle().commands_fail = true;
    rig.facts().status.staged.as_mut().unwrap().locked = Some(false);
    assert_eq!(rig.settle().says().0, Phase::Staging);
}

#[test]
fn a_taint_that_was_put_back_is_called_someone_elses() {
    let mut rig = Rig::new();
    rig.settle().seen.node.ours.tainted = true;
    assert!(rig.settle().message().contains("Someone has put the taint"), "{}", rig.message());
}

#[test]
fn a_watchdog_that_has_fired_or_has_no_way_back_is_not_armed_again() {
    let changes: [fn(&mut Rig); _] =
        [|rig| rig.seen.host.watchdog.armed = Some(Arming::spent()), |rig| rig.facts().status.rollback = None];
    for change in changes {
        let mut rig = Rig::unhealthy();
        change(&mut rig);
        (rig.actions, rig.pool().policy.reboot_timeout_seconds) = (Vec::new(), 3600);
        assert_eq!(rig.settle().ran(|action| matches!(action, HostAction::Arm(_))), 0);
    }
}

#[test]
fn a_login_for_another_registry_leaves_the_hosts_helper_alone() {
    let text = |json: Value| AuthText(json.to_string());
    let persistent = Some(text(json!({"credHelpers": {"r.example": "ecr"}})));
    let ours = text(json!({"auths": {"other.example": {"auth": "YTpi"}}}));
    let wanted = AuthFiles { persistent, ..AuthFiles::default() }.wanted(Some(&ours), &[&image('b')]);
    let merged: Value = serde_json::from_str(&wanted.unwrap().unwrap().0).unwrap();
    assert_eq!((&merged["credHelpers"]["r.example"], &merged["auths"]["r.example"]), (&json!("ecr"), &json!(null)));
}

#[test]
fn a_host_runs_the_digest_that_it_booted_and_the_one_that_it_asked_for() {
    let booted = status(&image('b').to_string(), "registry", &json!(null), [false; 2]).booted.unwrap();
    assert_eq!(['a', 'b', 'c'].map(|name| booted.runs(&image(name).into())), [true, true, false]);
}

#[test]
fn a_broken_node_does_not_mend_itself_with_an_image_that_it_has_failed_on() {
    let mut rig = Rig::broken();
    let Stored::Present(record) = &mut rig.seen.node.ours.record else { panic!("no record") };
    record.failures.push(Failure { digest: digest('c'), ..record.failures[0].clone() });
    (rig.pool().target, rig.pool().last_good) = (Some(image('c').into()), Some(image('b').into()));
    assert_eq!((rig.settle().says().0, rig.pulls()), (Phase::Failed, 1));
}
