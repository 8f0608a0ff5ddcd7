//! Every sign that an autoscaler is taking a node, met at every point before the commit.

use futures::future::try_join_all;

use crate::{autoscalers::autoscaling::*, autoscalers::written_claims::*, support::*};

#[derive(Clone, Copy, Debug)]
enum Sign {
    Taint(&'static str),
    Condition { kind: &'static str, reason: &'static str },
    OwnerMissing,
    OwnerOfOtherUid,
    NodeDeleted,
    ClaimDeleted,
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    Queued,
    Offered,
    Draining,
}

const MOMENTS: [Moment; 3] = [Moment::Queued, Moment::Offered, Moment::Draining];

/// A node in a pool of its own, whose drain never ends by itself.
struct Subject<'a> {
    s: &'a Scenario,
    node: &'a str,
    claim: Option<Object>,
}

impl<'a> Subject<'a> {
    async fn new(s: &'a Scenario, node: &'a str, claim: Option<Object>, image: &Image) -> Result<Self> {
        s.block_drain(node).await?;
        let (labels, closed) = (json!({"kubernetes.io/hostname": node}), json!({"rollout": {"maxUnavailable": 0}}));
        s.create_named_pool(node, labels, &image.reference(), closed).await?;
        s.wait_node(node, "Staged", "WaitingForSlot").await?;
        Ok(Self { s, node, claim })
    }

    fn claim(&self) -> Result<&Object> {
        self.claim.as_ref().context("the node has no claim")
    }

    async fn raise(&self, sign: Sign) -> Result<()> {
        let Self { s, node, .. } = *self;
        match sign {
            Sign::Taint(key) => s.taint(node, key, Some("NoSchedule")).await,
            Sign::Condition { kind, reason } => set_condition(s, self.claim()?.name(), kind, "True", reason).await,
            Sign::OwnerMissing => set_owner(s, node, "no-such-claim", "no-such-uid").await,
            Sign::OwnerOfOtherUid => set_owner(s, node, self.claim()?.name(), "no-such-uid").await,
            Sign::NodeDeleted => s.delete(Kind::Node, node).await,
            Sign::ClaimDeleted => s.delete(Kind::Claim, self.claim()?.name()).await,
        }
    }

    async fn withdraw(&self, sign: Sign) -> Result<()> {
        let Self { s, node, .. } = *self;
        match sign {
            Sign::Taint(key) => s.taint(node, key, None).await,
            Sign::Condition { kind, reason } => set_condition(s, self.claim()?.name(), kind, "False", reason).await,
            Sign::OwnerMissing | Sign::OwnerOfOtherUid => {
                set_owner(s, node, self.claim()?.name(), self.claim()?.uid()).await
            }
            Sign::NodeDeleted | Sign::ClaimDeleted => anyhow::bail!("a deletion is final"),
        }
    }

    /// Takes a queued node in a pool with no slots to `moment`, raises the sign, and sees it deferred.
    async fn meet(&self, sign: Sign, moment: Moment, reason: &str) -> Result<()> {
        let Self { s, node, .. } = *self;
        let before = s.history().await?;
        match moment {
            Moment::Queued => {
                self.raise(sign).await?;
                s.wait_node(node, "Staged", reason).await?;
                set_cap(s, node, 1).await?;
            }
            Moment::Offered => {
                let agent = s.machine(node)?.agent().context("no agent runs")?;
                agent.signal(Signal::SIGSTOP);
                set_cap(s, node, 1).await?;
                eventually("an offer", async || slot_of(s, node).await).await?;
                self.raise(sign).await?;
                agent.signal(Signal::SIGCONT);
            }
            Moment::Draining => {
                set_cap(s, node, 1).await?;
                s.wait_node(node, "Draining", "PDBBlocked").await?;
                self.raise(sign).await?;
            }
        }
        let deferred = wait_deferred(s, node, reason).await?;
        if let Sign::Taint(key) = sign {
            ensure!(deferred.has_taint(key), "the taint is not ours to remove");
            ensure_says(&deferred, key)?;
        }
        // A claim that the Node no longer names is out of the agent's reach.
        if !matches!(sign, Sign::OwnerMissing | Sign::OwnerOfOtherUid) && self.claim.is_some() {
            ensure!(claim_of(s, node).await?.traces().is_empty(), "the claim is still protected");
        }

        let after = s.history().await?;
        let offers = grants(&after, node) - grants(&before, node);
        ensure!(offers == usize::from(!matches!(moment, Moment::Queued)), "there were {offers} offers");
        ensure!(matches!(moment, Moment::Draining) || after.phases(node) == before.phases(node), "an update began");
        ensure!(after.reboots(node) == 0 && blamed(&after).is_empty());
        Ok(())
    }

    async fn meet_and_resume(&self, signs: &[(Sign, &str)], image: &Image) -> Result<()> {
        let Self { s, node, .. } = *self;
        for &(sign, reason) in signs {
            for moment in MOMENTS {
                self.meet(sign, moment, reason).await.with_context(|| format!("{sign:?} when {moment:?}"))?;
                set_cap(s, node, 0).await?;
                self.withdraw(sign).await?;
                s.wait_node(node, "Staged", "WaitingForSlot").await?;
            }
        }
        s.unblock_drain(node).await?;
        set_cap(s, node, 1).await?;
        s.wait_rolled_out(node, image).await.map(drop)
    }
}

/// An offer outlasts a frozen agent, and a node that declines again and again is still asked soon.
fn patient(nodes: &[&str]) -> Options {
    let coordinator_args = strings(&["--offer-timeout=10m", "--decline-backoff=1ms"]);
    Options { coordinator_args, ..with_crds(nodes) }
}

#[test]
fn a_signal_defers_a_node_until_it_is_withdrawn() {
    let taint = |key| (Sign::Taint(key), "AutoscalerSignal");
    let condition = |kind, reason| Sign::Condition { kind, reason };
    let disruption = |reason| (condition("DisruptionReason", reason), reason);
    let on_karpenters = [
        taint("karpenter.sh/disrupted"),
        taint("karpenter.sh/rebooting"),
        disruption("Unhealthy"),
        disruption("Expired"),
        disruption("GarbageCollected"),
        (condition("Rebooting", "RebootRequested"), "AutoscalerSignal"),
        (condition("InstanceTerminating", "InstanceTerminating"), "Terminated"),
        (Sign::OwnerMissing, "NodeClaimMissing"),
        (Sign::OwnerOfOtherUid, "NodeClaimMissing"),
    ];
    let on_others = [
        taint("aws-node-termination-handler/spot-itn"),
        taint("ToBeDeletedByClusterAutoscaler"),
        taint("aws-node-termination-handler/asg-lifecycle-termination"),
        taint("aws-node-termination-handler/scheduled-maintenance"),
        taint("aws-node-termination-handler/rebalance-recommendation"),
    ];
    let nodes = ["a", "b", "c", "d", "e"];
    scenario(patient(&nodes), async |s| {
        let v2 = s.push("v2").await?;
        let run = async |(node, (signs, is_karpenters))| {
            // These only look like signals, and stay throughout.
            s.taint(node, "DeletionCandidateOfClusterAutoscaler", Some("PreferNoSchedule")).await?;
            let mut claim = None;
            if is_karpenters {
                let claim = claim.insert(adopt(s, node, json!({})).await?);
                for kind in ["Drifted", "Consolidatable"] {
                    set_condition(s, claim.name(), kind, "True", kind).await?;
                }
            }
            Subject::new(s, node, claim, &v2).await?.meet_and_resume(signs, &v2).await
        };
        let shares = on_karpenters.chunks(3).map(|signs| (signs, true));
        let shares = shares.chain(on_others.chunks(3).map(|signs| (signs, false)));
        try_join_all(nodes.into_iter().zip(shares).map(run)).await?;
        ensure_claims_are_clean(s).await
    });
}

#[test]
fn the_deletion_of_either_object_defers_a_node_for_good() {
    let nodes = ["a", "b", "c", "d", "e", "f"];
    let cases = [Sign::NodeDeleted, Sign::ClaimDeleted].into_iter().flat_map(|sign| MOMENTS.map(|at| (sign, at)));
    scenario(patient(&nodes), async |s| {
        let v2 = s.push("v2").await?;
        let lingering = json!({"metadata": {"finalizers": [TERMINATION_FINALIZER]}});
        let run = async |(node, (sign, moment))| {
            s.patch(Kind::Node, node, lingering.clone()).await?;
            let claim = adopt(s, node, lingering.clone()).await?;
            let subject = Subject::new(s, node, Some(claim), &v2).await?;
            subject.meet(sign, moment, "Terminated").await.with_context(|| format!("{sign:?} when {moment:?}"))
        };
        try_join_all(nodes.into_iter().zip(cases).map(run)).await.map(drop)
    });
}
