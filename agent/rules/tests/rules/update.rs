use std::time::Duration;

use bootc_agent_rules::{Memory, host::HostAction};
use bootc_model::{
    cause::Reason,
    claim::{Expiry, Ownership},
    entry::Hold,
    labels::Selector,
    owned::Field,
    report::Phase,
    slot::Outcome,
    stored::Stored,
    time::after,
};

use crate::rig::{Change, Rig, digest, image};

#[test]
fn a_drain_stands_down_and_gives_everything_back() {
    use Reason::*;
    let cases: [(Change, _); _] = [
        (|rig| rig.pool().target.as_mut().unwrap().also_accept.push(digest('a')), RunsTarget),
        (|rig| rig.pool().target = Some(image('c').into()), WaitingForSlot),
        (|rig| rig.pool().uid = "its namesake".into(), WaitingForSlot),
        (|rig| rig.taint("karpenter.sh/disrupted"), AutoscalerSignal),
        (|rig| rig.claim().disruption = Some("Drifted".into()), Other("Drifted".into())),
        (|rig| rig.claim().deleted_at = Some(rig.now), Terminated),
        (|rig| rig.pool().hold = Some(Hold::Paused), Paused),
        (|rig| rig.pool().hold = Some(Hold::Halted), RolloutHalted),
        (|rig| rig.pool().target = Some(image('a').into()), RunsTarget),
        (|rig| rig.seen.node.skip = true, Skipped),
        (|rig| rig.seen.targets = Stored::Absent, TargetsUnreadable),
        (|rig| rig.pod().do_not_disrupt = Some("true".into()), BlockingPod),
        (|rig| rig.seen.node.ours.fields.set(Field::Cordon, None), Uncordoned),
        (|rig| rig.seen.node.ours.fields.set(Field::DoNotDisrupt, None), ProtectionRemoved),
        (|rig| rig.now = after(rig.now, Duration::from_secs(1800)), DrainTimedOut),
    ];
    for (change, reason) in cases {
        let mut rig = Rig::new().with_claim().draining();
        change(&mut rig);
        assert_eq!((rig.settle().says().1, rig.outcome()), (reason.clone(), Some(Outcome::Declined)));
        assert!(rig.is_restored() && rig.reboots_asked() == 0 && rig.record().failures.is_empty(), "{reason}");
    }
}

#[test]
fn a_lost_slot_ends_a_drain_but_not_a_committed_update() {
    let mut rig = Rig::new().draining();
    rig.seen.slots.clear();
    assert!(rig.settle().is_restored());

    let mut rig = Rig::new().rebooting();
    (rig.seen.slots, rig.memory) = (Vec::new(), Memory::default());
    assert_eq!(rig.settle().reboots_asked(), 2);
    assert_eq!(rig.reboot(false).post_ready().settle().says(), (Phase::UpToDate, Reason::RunsTarget));
}

#[test]
fn what_defers_a_staged_node() {
    use Reason::*;
    fn protect(rig: &mut Rig, value: &str, age: u64) {
        (rig.pod().do_not_disrupt, rig.pod().started) = (Some(value.into()), Some(rig.now));
        rig.now = after(rig.now, Duration::from_secs(age));
    }
    let cases: [(Change, _); _] = [
        (|rig| (protect(rig, "true", 0), rig.pod().finished = true).0, WaitingForSlot),
        (|rig| (protect(rig, "true", 0), rig.pod().terminating = true).0, WaitingForSlot),
        (|rig| protect(rig, "10m", 599), BlockingPod),
        (|rig| protect(rig, "10m", 600), WaitingForSlot),
        (|rig| protect(rig, "ten minutes", 0), WaitingForSlot),
        (|rig| rig.pool().policy.blocking_pods = Some(Selector::default()), BlockingPod),
        (|rig| rig.claim().expiry = Expiry::At(after(rig.now, Duration::from_secs(3000))), ExpiresSoon),
        (|rig| rig.claim().expiry = Expiry::At(after(rig.now, Duration::from_secs(3001))), WaitingForSlot),
        (|rig| rig.claim().expiry = Expiry::Malformed("soon".into()), NodeClaimUnknown),
        (|rig| rig.claim().registered = false, WaitingForRegistration),
        (|rig| rig.seen.ownership = Ownership::Missing("claim".into()), NodeClaimMissing),
        (|rig| rig.seen.ownership = Ownership::NoCrd, WaitingForSlot),
    ];
    for (change, reason) in cases {
        let mut rig = Rig::new().with_claim();
        change(rig.settle());
        assert_eq!(rig.settle().says(), (Phase::Staged, reason.clone()));
        assert_eq!(rig.grant().settle().outcome() == Some(Outcome::Declined), reason != WaitingForSlot, "{reason}");
    }
}

#[test]
fn on_karpenter_the_protection_settles_before_the_reboot() {
    let mut rig = Rig::new().with_claim();
    assert_eq!(rig.settle().grant().settle().wait(4).reboots_asked(), 0);
    assert_eq!(rig.wait(1).reboots_asked(), 1);
}

#[test]
fn only_a_ready_from_the_new_boot_verifies() {
    for soft in [false, true] {
        let mut rig = Rig::new().with_claim().rebooting();
        assert_eq!(rig.reboot(soft).settle().says(), (Phase::Verifying, Reason::WaitingForReady));
        assert!(rig.seen.node.ready && rig.is_on(Field::Cordon));
        assert_eq!(rig.post_ready().settle().outcome(), Some(Outcome::Updated));
        assert!(rig.is_restored());
    }
}

#[test]
fn a_node_that_falls_back_is_restored_and_tries_again_only_when_asked() {
    let cases: [(Change, _); 4] = [
        (|_| {}, Phase::Failed),
        (|rig| rig.seen.node.retry = Some("1".into()), Phase::Staged),
        (|rig| rig.pool().retry = Some("1".into()), Phase::Staged),
        (|rig| rig.pool().target = Some(image('c').into()), Phase::Staged),
    ];
    for (change, phase) in cases {
        let mut rig = Rig::new().rebooting();
        rig.facts().status.staged = None;
        assert_eq!(rig.reboot(false).post_ready().settle().says(), (Phase::Failed, Reason::BootedOldImage));
        assert!(rig.is_restored() && rig.outcome() == Some(Outcome::Failed) && rig.message().contains("no space left"));
        change(&mut rig);
        assert_eq!(rig.reboot(false).post_ready().wait(86_400).says().0, phase);
    }
}

#[test]
fn a_broken_node_keeps_cordon_and_slot_but_loses_its_protection() {
    let mut rig = Rig::new().with_claim().rebooting();
    assert_eq!(rig.reboot(false).settle().wait(1200).says(), (Phase::Failed, Reason::VerificationTimedOut));
    assert!(rig.wait(599).is_on(Field::DoNotRepair));
    assert!(!rig.wait(1).is_on(Field::DoNotRepair) && rig.claim().release().is_none());
    assert!(rig.is_on(Field::Cordon) && rig.outcome().is_none());

    rig.pool().target = Some(image('c').into());
    assert_eq!(rig.settle().wait(5).reboots_asked(), 2);
    assert_eq!(rig.reboot(false).post_ready().settle().outcome(), Some(Outcome::Updated));
    assert!(rig.is_restored());
}

#[test]
fn a_signal_is_reported_with_the_pods_that_we_had_evicted() {
    let mut rig = Rig::new().with_claim();
    rig.settle().grant().settle().claim().disruption = Some("Unhealthy".into());
    assert!(rig.settle().message().ends_with("Unhealthy. We had evicted 1 pod from it."), "{}", rig.message());
}

#[test]
fn a_signal_that_arrives_during_the_unlock_stops_the_reboot() {
    let mut rig = Rig::new();
    rig.settle().grant().until(|rig| rig.memory.unlocked);
    rig.taint("ToBeDeletedByClusterAutoscaler");
    assert_eq!(rig.settle().reboots_asked(), 0);
}

#[test]
fn an_image_with_a_broken_bootc_fails_and_does_not_outlast_its_pool() {
    let mut rig = Rig::new().rebooting();
    rig.reboot(false).post_ready().seen.host.facts = Err(Reason::NotBootcHost.because("No bootc."));
    assert_eq!(rig.settle().wait(1200).says(), (Phase::Failed, Reason::VerificationTimedOut));
    rig.seen.targets = Stored::Present(Default::default());
    assert!(rig.settle().is_restored() && rig.outcome() == Some(Outcome::Failed));
}

#[test]
fn a_claim_that_turns_unreadable_in_a_drain_does_not_keep_the_slot() {
    let mut rig = Rig::new().with_claim().draining();
    rig.seen.ownership = Ownership::Unknown("forbidden".into());
    assert_eq!((rig.settle().says().1, rig.outcome()), (Reason::NodeClaimUnknown, Some(Outcome::Declined)));
}

#[test]
fn a_clock_that_is_set_back_does_not_stretch_a_timeout() {
    let mut rig = Rig::new().draining();
    rig.now -= Duration::from_secs(3600);
    assert!(rig.settle().wait(1799).is_on(Field::Cordon));
    assert_eq!(rig.wait(1).says().1, Reason::DrainTimedOut);

    let mut rig = Rig::new().rebooting();
    rig.reboot(false).settle().now -= Duration::from_secs(3600);
    assert_eq!(rig.settle().wait(1199).says().0, Phase::Verifying);
    assert_eq!(rig.wait(1).says(), (Phase::Failed, Reason::VerificationTimedOut));
}

#[test]
fn a_clock_that_is_set_forward_fires_no_timeout() {
    let mut rig = Rig::new().draining();
    rig.now += Duration::from_secs(3600);
    rig.memory.note_clock_step(rig.now);
    assert!(rig.settle().wait(1799).is_on(Field::Cordon));
    assert_eq!(rig.wait(1).says().1, Reason::DrainTimedOut);

    let mut rig = Rig::new().draining();
    (rig.now, rig.evictions_refused) = (rig.now - Duration::from_secs(3600), false);
    rig.memory.note_clock_step(rig.now);
    assert_eq!((rig.wait(4).reboots_asked(), rig.wait(1).reboots_asked()), (0, 1));
}

#[test]
fn a_drain_that_timed_out_says_why_and_waits_longer_each_time() {
    let mut rig = Rig::new();
    rig.pod().terminating = true;
    for backoff in [300, 600] {
        assert!(rig.settle().grant().settle().wait(1800).message().contains("had not ended: default/web."));
        assert_eq!(rig.record().waiting_since, Some(rig.now + Duration::from_secs(backoff)));
        assert_eq!(
            (rig.wait(backoff - 1).says().1, rig.wait(1).says().1),
            (Reason::DrainTimedOut, Reason::WaitingForSlot)
        );
    }

    let mut rig = Rig::new().draining();
    rig.memory
        .evictions
        .refusals
        .values_mut()
        .for_each(|refusal| *refusal = Reason::Evicting.because("A webhook is down."));
    assert!(rig.wait(1800).message().contains("A webhook is down."));
}

#[test]
fn any_other_stand_down_keeps_the_place_in_the_queue() {
    let mut rig = Rig::new().draining();
    let place = rig.wait(100).record().waiting_since;
    rig.pool().hold = Some(Hold::Paused);
    rig.settle().pool().hold = None;
    assert_eq!((rig.settle().says().1, rig.record().waiting_since), (Reason::WaitingForSlot, place));
    assert!(rig.memory.evictions.refusals.is_empty());
}

#[test]
fn a_node_that_is_made_from_a_copy_inherits_only_the_undo() {
    let mut rig = Rig::new().draining();
    (rig.seen.node.id.uid, rig.seen.slots) = ("another".into(), Vec::new());
    assert!(rig.settle().is_restored() && rig.record().ended.is_none());
}

#[test]
fn an_image_that_was_locked_again_is_unlocked_again() {
    let unlocks = |rig: &Rig| rig.ran(|action| matches!(action, HostAction::Unlock { .. }));
    let mut rig = Rig::new();
    rig.settle().grant().until(|rig| rig.memory.unlocked).facts().status.staged.as_mut().unwrap().locked = Some(true);
    assert_eq!((unlocks(rig.settle()), rig.reboots_asked()), (2, 1));
}

#[test]
fn a_joining_node_that_is_let_in_by_hand_is_drained_before_its_reboot() {
    let mut rig = Rig::new();
    rig.seen.node.ours.tainted = true;
    rig.settle().grant().until(|rig| rig.memory.unlocked).seen.node.ours.tainted = false;
    rig.seen.pods.as_mut().unwrap().push(Default::default());
    assert!(rig.settle().is_on(Field::Cordon) && rig.seen.pods.as_ref().unwrap().is_empty());
}

#[test]
fn the_phase_while_a_node_is_given_back() {
    let cases: [(Change, _); _] = [
        (|rig| _ = rig.reboot(false).post_ready(), Phase::Verifying),
        (|rig| (rig.facts().status.staged, rig.memory) = Default::default(), Phase::Rebooting),
    ];
    for (change, phase) in cases {
        let mut rig = Rig::new().rebooting();
        change(&mut rig);
        assert_eq!(rig.until(|rig| !rig.is_on(Field::Cordon)).says().0, phase);
    }
}

#[test]
fn a_host_that_is_already_shutting_down_is_not_committed() {
    let mut rig = Rig::new();
    rig.settle().grant().facts().system.stopping = true;
    rig.settle().reboot(false).post_ready().settle();
    assert_eq!((rig.outcome(), &rig.record().failures), (Some(Outcome::Declined), &Vec::new()));
}

#[test]
fn an_edited_timeout_reaches_the_update_in_progress() {
    let mut rig = Rig::new().draining();
    rig.pool().policy.drain_timeout_seconds = 5;
    assert_eq!(rig.wait(5).says().1, Reason::DrainTimedOut);
}

#[test]
fn a_pod_that_arrives_after_the_commit_is_forced_only_if_the_pool_says_so_and_uses_up_no_reboot_timeout() {
    use bootc_model::pool::OnDrainTimeout::{Force, Retry};
    for (on_timeout, reboots) in [(Force, 2), (Retry, 1)] {
        let mut rig = Rig::new();
        rig.pool().policy.on_drain_timeout = on_timeout;
        let pods = rig.seen.pods.clone();
        let mut rig = rig.rebooting();
        (rig.seen.pods, rig.evictions_refused) = (pods, true);
        assert_eq!(rig.wait(60).says(), (Phase::Rebooting, Reason::PdbBlocked));
        assert_eq!(rig.wait(1800).reboots_asked(), reboots);
        rig.evictions_refused = false;
        assert_eq!(rig.wait(30).reboot(false).wait(60).wait(60).says(), (Phase::Verifying, Reason::WaitingForReady));
    }
}

#[test]
fn a_broken_node_keeps_its_cordon_when_its_second_update_stands_down() {
    let mut rig = Rig::broken();
    (rig.pool().target, rig.pool().policy.before_drain) = (Some(image('c').into()), vec!["storage".into()]);
    assert_eq!(rig.settle().says(), (Phase::Draining, Reason::WaitingForHook));
    rig.pool().hold = Some(Hold::Paused);
    assert_eq!((rig.settle().says().0, rig.is_on(Field::Cordon), rig.outcome()), (Phase::Failed, true, None));
    rig.pool().hold = None;
    assert_eq!(rig.settle().says(), (Phase::Draining, Reason::WaitingForHook));
}
