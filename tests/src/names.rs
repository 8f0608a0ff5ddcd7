//! The product's names that the testbed relies on, and names derived by hashing.

use sha2::{Digest, Sha256};

/// Where the manifests install the product.
pub const NAMESPACE: &str = "bootc-system";
/// The startup taint of a gated node.
pub const GATE_TAINT: &str = "bootc.dev/os-not-ready";
/// With "true", a drain may evict a pod that has no controller.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// A pod with this annotation stays terminating until the annotation is removed.
pub const NEVER_TERMINATES: &str = "testbed.bootc.dev/never-terminates";
/// A pod with this annotation runs, but is not Ready.
pub const NEVER_READY: &str = "testbed.bootc.dev/never-ready";

const LONGEST_LABEL_VALUE: usize = 63;

/// The SHA-256 of `data`, in hex.
pub(crate) fn sha256(data: impl AsRef<[u8]>) -> String {
    let hash = Sha256::digest(data);
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A node's name, cut to fit a label value or a file name yet still its own.
pub(crate) fn short(node: &str) -> String {
    if node.len() <= LONGEST_LABEL_VALUE {
        return node.to_owned();
    }
    let start: String = node.chars().take(LONGEST_LABEL_VALUE - 13).collect();
    format!("{start}-{}", &sha256(node)[..12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_at_the_end_stay_apart() {
        let [a, b] = ["a", "b"].map(|last| short(&("n.".repeat(126) + last)));
        assert_ne!(a, b);
        assert_eq!(a.len(), LONGEST_LABEL_VALUE);
        assert_eq!(short("node-1"), "node-1");
    }
}
