//! One node through one update, and out of its pool.

use crate::support::*;

#[test]
fn a_node_goes_through_every_phase_and_leaves_no_trace() {
    scenario(Options::with_nodes(1), async |s| {
        s.block_drain("node-1").await?;
        let v2 = s.push("v2").await?;
        s.create_pool(&v2.reference(), json!({})).await?;
        let node = s.wait_node("node-1", "Draining", "PDBBlocked").await?;
        assert!(node.is_cordoned() && node.ours("message").contains("default/pinned-node-1"), "{node:?}");

        s.unblock_drain("node-1").await?;
        s.wait_rolled_out(POOL, &v2).await?;
        assert_eq!(s.booted("node-1")?, "v2");
        let history = s.history().await?;
        assert_eq!(history.phases("node-1"), ["Staging", "Staged", "Draining", "Rebooting", "Verifying", "UpToDate"]);
        assert_eq!(history.reboots("node-1"), 1);

        s.delete(Kind::Pool, POOL).await?;
        s.wait_gone(Kind::Pool, POOL).await?;
        s.ensure_no_trace().await
    });
}
