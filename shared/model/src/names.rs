//! The names that we read and write in the cluster.

pub const GATE_TAINT: &str = "bootc.dev/os-not-ready";
pub const MANAGED_LABEL: &str = "bootc.dev/managed";
pub const POOL_FINALIZER: &str = "bootc.dev/pool-cleanup";
pub const AGENT_POD_SELECTOR: &str = "app.kubernetes.io/name=bootc-agent";

pub const TARGETS_CONFIG_MAP: &str = "bootc-targets";
pub const TARGETS_KEY: &str = "targets.json";
/// On that ConfigMap: how many nodes the cluster had when it was written.
pub const NODE_COUNT: &str = "bootc.dev/node-count";
pub const PULL_SECRETS: &str = "bootc-pull-secrets";
pub const LEADER_LEASE: &str = "bootc-coordinator";

pub const POOL: &str = "bootc.dev/pool";
pub const RECORD: &str = "bootc.dev/record";
/// Not [`RECORD`], because Karpenter copies a claim's annotations onto its Node.
pub const CLAIM_RECORD: &str = "bootc.dev/claim-record";

pub const SKIP: &str = "bootc.dev/skip";
pub const PAUSED: &str = "bootc.dev/paused";
pub const RETRY: &str = "bootc.dev/retry";
pub const APPROVED: &str = "bootc.dev/approved";
pub const REJECTED: &str = "bootc.dev/rejected";
pub const EXPEDITE: &str = "bootc.dev/expedite";
pub const HOOK_PREFIX: &str = "hook.bootc.dev/";

pub const POOL_UID_LABEL: &str = "bootc.dev/pool-uid";
pub const NODE_UID_LABEL: &str = "bootc.dev/node-uid";

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// On a host, below its root: while this file is there, bootc's own update timer does nothing.
pub const IN_POOL_FILE: &str = "var/lib/bootc-rollout-host/in-pool";
/// On a host, below its root: makes it follow its earlier tag again.
pub const UNPIN_SCRIPT: &str = "var/lib/bootc-rollout-host/unpin.sh";

/// On an image: the version of its kubelet.
pub const KUBELET_LABEL: &str = "bootc.dev/kubelet-version";
