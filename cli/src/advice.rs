//! For every reason, the command that would clear it. The match has no catch-all, so a new reason must get its advice.

use bootc_model::{cause::Reason, names::HOOK_PREFIX, node::Node, subject::Subject};

/// `None` for what clears by itself, or needs no clearing.
pub fn remedy(
    reason: &Reason,
    subject: Option<&Subject>,
    pool: &str,
    node: Option<&Node>,
    namespace: &str,
) -> Option<String> {
    use Reason::*;
    let name = node.map_or("NODE", |node| &node.id.name);
    let claim = node.and_then(|node| node.claim.as_ref()).map_or("", |claim| &claim.name);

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
        | ImageUnverified
        | Other(_) => return None,

        Paused => format!("kubectl bootc resume {pool}"),
        WaitingForApproval => format!("kubectl bootc approve {pool}"),
        ImageTooYoung | OutsideWindow | WaitingForSpread | WaitingForCanary => format!("kubectl bootc expedite {pool}"),
        RolloutHalted | NodeLost | CanaryUnhealthy | WorkloadsNotRecovered | KubeletSkew => {
            format!("kubectl bootc retry pool/{pool}")
        }
        BootedOldImage | BootedOtherImage | RolledBack | VerificationTimedOut | DrainTimedOut | Uncordoned
        | ProtectionRemoved => {
            format!("kubectl bootc retry node/{name}")
        }
        RebootTimedOut => format!("kubectl bootc release {name}"),
        ImageRefused => format!("kubectl bootc diff {pool}"),
        Skipped => format!("kubectl bootc unskip {name}"),
        NotBootcHost | LayeredPackages | BootcTooOld | PlatformMissing => format!("kubectl bootc skip {name}"),
        WaitingForPools | BudgetUsed | ControlPlaneBusy | NodeDegraded | NodesDeferred | NodesDown | SlotOverdue => {
            "kubectl bootc status".to_owned()
        }
        NoTarget | JoinTimedOut => format!("kubectl bootc why pool/{pool}"),
        NoReport | AgentTooOld | TargetsUnreadable | WaitingForCredentials => {
            format!("kubectl bootc doctor --namespace {namespace}")
        }

        PoolInvalid | InvalidSpec | SecretError | TagResolutionError | UnknownPool | StagingFailed
        | HealthCheckFailed => format!("kubectl edit bnp {pool}"),
        StatusUnreadable => format!("kubectl edit bnp {pool} --subresource=status"),
        NoPool | NodeConflict => {
            "kubectl get bnp -o custom-columns=POOL:.metadata.name,SELECTOR:.spec.nodeSelector".to_owned()
        }
        DrainImpossible | PdbBlocked | WaitingForBudget if let Some(Subject::Pod { namespace, .. }) = subject => {
            format!("kubectl get pdb -n {namespace}")
        }
        DrainImpossible => {
            format!(r#"kubectl patch bnp {pool} --type=merge -p '{{"spec":{{"drain":{{"mode":"Skip"}}}}}}'"#)
        }
        PdbBlocked | WaitingForBudget if let Some(Subject::Budget { namespace, name }) = subject => {
            format!("kubectl describe pdb -n {namespace} {name}")
        }
        PdbBlocked | WaitingForBudget => "kubectl get pdb -A".to_owned(),
        BlockingPod if let Some(Subject::Pod { namespace, name }) = subject => {
            format!("kubectl delete pod -n {namespace} {name}")
        }
        // Nothing brings such a pod back, so the command only shows it.
        UnmanagedPod | WaitingForJobs | WaitingForPods if let Some(Subject::Pod { namespace, name }) = subject => {
            format!("kubectl describe pod -n {namespace} {name}")
        }
        BlockingPod | UnmanagedPod | WaitingForJobs | WaitingForPods | Evicting => {
            format!("kubectl get pods -A --field-selector spec.nodeName={name}")
        }
        WaitingForRecovery | WorkloadDegraded => "kubectl get pods -A -o wide".to_owned(),
        WaitingForVolumes => "kubectl get volumeattachments".to_owned(),
        WaitingForHook => {
            let hook = if let Some(Subject::Hook { name }) = subject { name } else { "NAME" };
            let digest = node.and_then(Node::operation).map_or("DIGEST".to_owned(), |it| it.image.digest.to_string());
            format!("kubectl annotate --overwrite node {name} {HOOK_PREFIX}{hook}={digest}")
        }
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
