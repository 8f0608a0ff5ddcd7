//! The DaemonSets' pods that must come back to the node.

use bootc_model::{
    cause::{Cause, Reason},
    operation::{DaemonPod, Operation},
    pod::Pod,
};
use jiff::Timestamp;

use crate::{context::Context, seen::Seen};

/// Those that are Ready now, and those of `earlier` that are not.
pub fn ready(seen: &Seen, earlier: &[DaemonPod]) -> Vec<DaemonPod> {
    let ready = seen.pods().iter().filter(|pod| pod.serves() && !pod.is_ours());
    let ready = Vec::from_iter(ready.filter_map(|pod| {
        let (owner, container) = (pod.daemon_set()?.uid.clone(), pod.container.as_ref()?.id.clone());
        Some(DaemonPod { owner, revision: revision(pod).to_owned(), container, missing: None })
    }));
    let unready = earlier.iter().filter(|old| ready.iter().all(|new| new.owner != old.owner));
    ready.iter().chain(unready).cloned().collect()
}

pub fn at_commit(cx: Context, operation: &Operation) -> Vec<DaemonPod> {
    // They may need an evicted pod, which has no other node to go to. The coordinator waits for them instead.
    let stranded = operation.evicted > 0 && cx.pool().is_some_and(|pool| pool.alone);
    if stranded { Vec::new() } else { ready(cx.seen, &operation.daemon_pods) }
}

/// The operation's list as it is now, and why the node does not do its work again yet.
pub fn follow(cx: Context, operation: &Operation) -> (Vec<DaemonPod>, Option<Cause>) {
    let (noted, causes): (_, Vec<_>) = operation.daemon_pods.iter().map(|noted| follow_one(cx, noted)).unzip();
    (noted, causes.into_iter().flatten().next())
}

fn follow_one(cx: Context, noted: &DaemonPod) -> (DaemonPod, Option<Cause>) {
    let Some(pods) = &cx.seen.pods else {
        return (noted.clone(), Some(Reason::WaitingForPods.because("The node's pods have not been read yet.")));
    };
    let is_its = |pod: &&Pod| !pod.terminating && pod.daemon_set().is_some_and(|owner| owner.uid == noted.owner);
    let pods = Vec::from_iter(pods.iter().filter(is_its));
    // A shutdown may end a pod, and its DaemonSet makes no other until this taint is lifted.
    let barred = cx.seen.node.taints.iter().any(|taint| taint.key == "node.kubernetes.io/not-ready");
    let missing = (pods.is_empty() && !barred).then(|| noted.missing.unwrap_or(Timestamp::MAX).min(cx.clock.now));
    let cause = match pods.first() {
        None if missing.is_some_and(|since| cx.clock.elapsed(since, 6 * cx.timers.pod_settle)) => None,
        None => Some(Reason::WaitingForPods.because("The node waits for a DaemonSet to replace its pod.")),
        // One from a new template says nothing about the image.
        Some(_) if pods.iter().any(|pod| revision(pod) != noted.revision || works_since_boot(cx, pod, noted)) => None,
        Some(pod) => Some(Reason::WaitingForPods.because(format!(
            "The node waits for pod {pod}, of a DaemonSet, which was Ready before the update and is not yet again."
        )).about(pod.subject())),
    };
    (DaemonPod { missing, ..noted.clone() }, cause)
}

/// A container that has no probe is Ready from its start until it crashes, so it must have run for a while.
fn works_since_boot(cx: Context, pod: &Pod, noted: &DaemonPod) -> bool {
    let restarted = pod.container.as_ref().filter(|container| pod.serves() && container.id != noted.container);
    restarted.is_some_and(|it| it.started > cx.clock.now || cx.clock.elapsed(it.started, cx.timers.pod_settle))
}

fn revision(pod: &Pod) -> &str {
    pod.labels.get("controller-revision-hash").unwrap_or_default()
}
