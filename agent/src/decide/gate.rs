//! The gate: which nodes joined with our taint, and when it is lifted.

use std::time::Duration;

use bootc_shared::{claim::Ownership, record::Gate, report::Reason, targets::Entry, time::whole_seconds};
use jiff::Timestamp;

use super::Pass;

impl Pass<'_> {
    pub(super) fn follow_gate(&mut self) {
        let (node, claim) = (&self.seen.node, self.seen.ownership.claim());
        let remembered = self.memory.gate.clone().filter(|(uid, _)| *uid == node.id.uid).map(|(_, gate)| gate);
        let known = self.record.gate.take().or(remembered);
        // A young Node need show no sign of Karpenter, which may then claim it and bring the taint.
        let known = known.filter(|gate| *gate != Gate::Admitted { registered: false } || !self.claim_brings_taint());
        // Karpenter initializes a claim only once its startup taints are gone.
        let passed_before = claim.is_some_and(|claim| claim.starts_gated && claim.initialized);
        let unknown = matches!(self.seen.ownership, Ownership::Unknown(_));

        self.record.gate = match known {
            Some(Gate::Admitted { registered: false }) if claim.is_some() && self.is_registered() => {
                Some(self.admitted())
            }
            Some(admitted @ Gate::Admitted { .. }) => Some(admitted),
            _ if !self.ours.tainted && self.is_registered() => Some(self.admitted()),
            Some(Gate::Closed { since }) => Some(Gate::Closed { since: self.by_this_clock(since) }),
            None if passed_before => Some(self.admitted()),
            None if self.ours.tainted && !unknown => Some(Gate::Closed { since: whole_seconds(self.clock.now) }),
            None => None,
        };
    }

    pub(super) fn is_gated(&self) -> bool {
        match self.record.gate {
            Some(Gate::Closed { .. }) => true,
            Some(Gate::Admitted { .. }) => false,
            None => self.ours.tainted || self.seen.node.is_unregistered() || self.claim_brings_taint(),
        }
    }

    /// Until then Karpenter puts a lifted taint back, and copies its claim's annotations over ours.
    pub(super) fn is_registered(&self) -> bool {
        match &self.seen.ownership {
            Ownership::None => !self.seen.node.is_unregistered(),
            Ownership::NoCrd => true,
            Ownership::Claim(claim) => claim.registered,
            Ownership::Missing(_) | Ownership::Unknown(_) => false,
        }
    }

    /// Lifts the taint if the node has earned it, or has waited as long as its pool allows.
    pub(super) fn try_to_admit(&mut self, pool: &Entry) {
        let earned = self.runs_accepted_image(pool) || (pool.policy.admit_on_timeout && self.join_timed_out(pool));
        let node = &self.seen.node;
        // Ready outlives the boot that posted it by most of a minute.
        let ready = node.ready && self.facts().is_none_or(|facts| facts.system.boot.id == node.boot_id);
        if matches!(self.record.gate, Some(Gate::Closed { .. })) && earned && ready && self.is_registered() {
            self.ours.tainted = false;
            self.record.gate = Some(self.admitted());
        }
    }

    pub(super) fn runs_accepted_image(&self, pool: &Entry) -> bool {
        let booted = self.facts().and_then(|facts| facts.status.booted.as_ref());
        booted.is_some_and(|booted| pool.accepted().any(|image| booted.runs(image)))
    }

    /// Puts an expired wait in front of whatever else the node has said.
    pub(super) fn report_join_timeout(&mut self, pool: &Entry) {
        if !self.join_timed_out(pool) {
            return;
        }
        let report = &self.ours.report;
        // The coordinator grants a slot on `WaitingForSlot` alone.
        let reason =
            report.reason.clone().filter(|reason| *reason == Reason::WaitingForSlot).unwrap_or(Reason::JoinTimedOut);
        let why = report.message.as_deref().unwrap_or_default();
        self.say_still(reason.because(format!("The node is still gated after join.timeout. {why}")));
    }

    fn join_timed_out(&mut self, pool: &Entry) -> bool {
        match (&self.record.gate, pool.policy.join_timeout_seconds) {
            (Some(Gate::Closed { since }), Some(seconds)) => {
                self.clock.elapsed(*since, Duration::from_secs(seconds.into()))
            }
            _ => false,
        }
    }

    /// A new machine's clock is often set just after it joins, which must not end its wait.
    fn by_this_clock(&self, since: Timestamp) -> Timestamp {
        let now = self.clock.now;
        let set_later = self.memory.clock_set_at.is_some_and(|set| since < whole_seconds(set) && set <= now);
        if set_later || since > now { whole_seconds(now) } else { since }
    }

    fn claim_brings_taint(&self) -> bool {
        self.seen.ownership.claim().is_some_and(|claim| claim.starts_gated && !claim.initialized)
    }

    fn admitted(&self) -> Gate {
        Gate::Admitted { registered: self.seen.node.claim.is_some() }
    }
}
