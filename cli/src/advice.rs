//! For every reason, the command that would clear it. The match has no catch-all, so a new reason must get its advice.

use bootc_shared::{node::Node, report::Reason};

/// `None` for what clears by itself, or needs no clearing.
pub fn remedy(reason: &Reason, pool: &str, node: Option<&Node>, namespace: &str) -> Option<String> {
    use Reason::*;
    let name = node.map_or("NODE", |node| &node.id.name);
    let claim = node.and_then(|node| node.claim.as_ref()).map_or("", |claim| &claim.name);
    let message = node.and_then(|node| node.ours.report.message.as_deref()).unwrap_or_default();
    // The agent names its culprit as `namespace/name`, and a hook by its annotation.
    let word_after = |marker: &str| {
        let word = message.split_once(marker)?.1.split_whitespace().next()?.trim_end_matches([',', ':', '.']);
        word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=".contains(c)).then_some(word)
    };
    let pod = word_after(" pod ").and_then(|pod| pod.split_once('/'));

    Some(match reason {
        RunsTarget
        | RunsLastGoodImage
        | Pulling
        | Protecting
        | RebootRequested
        | RollingBack
        | LeavingPool
        | WaitingForLoadBalancers
        | WaitingForSlot
        | NoFreeSlot
        | OtherDomain
        | BackingOff
        | SlotLost
        | TargetChanged
        | StagedImageLost
        | HostBusy
        | AutoscalerSignal
        | Expired
        | Terminated
        | ExpiresSoon
        | Other(_) => return None,

        Paused => format!("kubectl bootc resume {pool}"),
        WaitingForApproval => format!("kubectl bootc approve {pool}"),
        ImageTooYoung | OutsideWindow | WaitingForSpread | WaitingForCanary => format!("kubectl bootc expedite {pool}"),
        RolloutHalted | NodeLost | CanaryUnhealthy | WorkloadsNotRecovered => {
            format!("kubectl bootc retry pool/{pool}")
        }
        BootedOldImage | BootedOtherImage | RolledBack | VerificationTimedOut | DrainTimedOut | Uncordoned
        | ProtectionRemoved => {
            format!("kubectl bootc retry node/{name}")
        }
        RebootTimedOut => format!("kubectl bootc release {name}"),
        Skipped => format!("kubectl bootc unskip {name}"),
        NotBootcHost | LayeredPackages | BootcTooOld | PlatformMissing => format!("kubectl bootc skip {name}"),
        WaitingForPools | BudgetUsed | ControlPlaneBusy => "kubectl bootc status".to_owned(),
        NoTarget | JoinTimedOut => format!("kubectl bootc why pool/{pool}"),
        NoReport | TargetsUnreadable | WaitingForCredentials => format!("kubectl bootc doctor --namespace {namespace}"),

        PoolInvalid | StagingFailed | HealthCheckFailed => format!("kubectl edit bnp {pool}"),
        NoPool | NodeConflict => {
            "kubectl get bnp -o custom-columns=POOL:.metadata.name,SELECTOR:.spec.nodeSelector".to_owned()
        }
        DrainImpossible if let Some(((namespace, _), _)) = pod.zip(word_after("The disruption budgets ")) => {
            format!("kubectl get pdb -n {namespace}")
        }
        DrainImpossible => {
            format!(r#"kubectl patch bnp {pool} --type=merge -p '{{"spec":{{"drain":{{"mode":"Skip"}}}}}}'"#)
        }
        PdbBlocked | WaitingForBudget
            if let Some(((namespace, _), budget)) = pod.zip(word_after("The disruption budget ")) =>
        {
            format!("kubectl describe pdb -n {namespace} {budget}")
        }
        PdbBlocked | WaitingForBudget => {
            format!("kubectl get pdb {}", pod.map_or("-A".to_owned(), |(namespace, _)| format!("-n {namespace}")))
        }
        BlockingPod if let Some((namespace, pod)) = pod => format!("kubectl delete pod -n {namespace} {pod}"),
        // Nothing brings such a pod back, so the command only shows it.
        UnmanagedPod | WaitingForJobs | WaitingForPods if let Some((namespace, pod)) = pod => {
            format!("kubectl describe pod -n {namespace} {pod}")
        }
        BlockingPod | UnmanagedPod | WaitingForJobs | WaitingForPods | Evicting => {
            format!("kubectl get pods -A --field-selector spec.nodeName={name}")
        }
        WaitingForRecovery | WorkloadDegraded => "kubectl get pods -A -o wide".to_owned(),
        WaitingForVolumes => "kubectl get volumeattachments".to_owned(),
        WaitingForHook => format!(
            "kubectl annotate --overwrite node {name} {}",
            word_after("annotate it with ").unwrap_or("hook.bootc.dev/NAME=DIGEST")
        ),
        WaitingForReady | WaitingForHealth | RecordUnreadable => format!("kubectl describe node {name}"),
        WaitingForRegistration | NodeClaimMissing | NodeClaimUnknown => {
            format!("kubectl describe nodeclaim {claim}").trim_end().to_owned()
        }
        RollbackQueued => on_host(name, "bootc rollback"),
        HostUnreadable | HostCommandFailed => on_host(name, "bootc status"),
    })
}

pub fn on_host(node: &str, command: &str) -> String {
    format!("kubectl debug node/{node} -it --profile=sysadmin --image=busybox -- chroot /host {command}")
}
