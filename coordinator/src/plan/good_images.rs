//! Which images are known to work. That is the agents' word, so one alone is believed only where there is no other.

use std::collections::BTreeMap;

use bootc_shared::{
    image::{Digest, PinnedImage, Platform, Target},
    slot::Slot,
    targets::Entry,
};

use super::{
    Pass, Step,
    ledger::Ledger,
    member::Member,
    memory::{Trial, Work},
};

/// How far a target is from having run a pod that is not ours.
#[derive(Default)]
pub struct Proof {
    pub look: Option<Step>,
    /// The answer is a moment away.
    pub pending: bool,
    /// Why it is not good yet.
    pub doubt: Option<String>,
}

impl Pass<'_> {
    /// Whether a pod that is not ours is Ready on the digest, or the pool has none.
    pub(super) fn does_work(&mut self, pool_uid: &str, digest: &Digest, members: &[Member], proof: &mut Proof) -> bool {
        let trial = Trial { digest: digest.clone(), everywhere: members.iter().all(|it| is_witness(it) || it.skip) };
        let last = self.before.work.get(pool_uid).filter(|(last, _)| *last == trial);
        self.memory.work.extend(last.map(|last| (pool_uid.to_owned(), last.clone())));
        let look = last.map(|(_, look)| look);
        if look.is_some_and(|look| look.is_steady() || look.found == Ok(Work::NoPods)) {
            return true;
        }
        proof.pending = look.is_none_or(|look| look.streak > 0);
        proof.doubt = look.and_then(|look| match &look.found {
            Ok(Work::Ready | Work::NoPods) => None,
            Ok(Work::NoneReady) => Some("no pod but ours is Ready on it".to_owned()),
            Err(error) => Some(error.clone()),
        });
        proof.look = self.is_due(look).then(|| {
            let names = |nodes: Vec<&Member>| nodes.iter().map(|member| member.node.id.name.clone()).collect();
            let (updated, others) = members.iter().partition(|member| is_witness(member));
            Step::LookForWork { pool: pool_uid.to_owned(), trial, updated: names(updated), others: names(others) }
        });
        false
    }
}

/// Whether the node has been verified on the target, and is well.
pub fn vouches_for_target(member: &Member) -> bool {
    member.runs_target && member.ready && !member.has_update && !member.contested
}

fn is_recovering(member: &Member) -> bool {
    member.slot.is_some_and(Slot::awaits_recovery)
}

/// The pods that a node has moved may yet crash, and its own may still show a status from before the reboot.
fn is_witness(member: &Member) -> bool {
    vouches_for_target(member) && !is_recovering(member)
}

/// Moves the entry's good images on, or back from a bad one. The target is `cleared` if nothing in `holds` objects.
pub fn follow(
    entry: &mut Entry,
    members: &[Member],
    ledger: &Ledger,
    rejected: &[Digest],
    cleared: bool,
    does_work: impl FnOnce(&Digest) -> bool,
) {
    let Some(target) = &entry.target else { return };
    let is_bad = |digest: &Digest| {
        rejected.contains(digest) || ledger.was_halted(digest) || (ledger.halt.is_some() && digest == target.digest())
    };

    entry.previous_good.take_if(|image| is_bad(image.digest()));
    if entry.last_good.take_if(|image| is_bad(image.digest())).is_some() {
        entry.last_good = entry.previous_good.take();
    }
    // Joining nodes are sent to the good image, so one stray node must not carry an image past its holds.
    let everywhere = members.iter().all(|it| it.skip || (it.runs_target && !is_recovering(it)));
    let vouched = members.iter().filter(|member| is_witness(member)).count() >= if everywhere { 1 } else { 2 };
    let passed = ledger.canary.as_ref().is_none_or(|canary| canary.passed);
    if entry.last_good.as_ref().is_some_and(|good| good.digest() == target.digest()) {
        entry.last_good = Some(target.clone());
    } else if !is_bad(target.digest()) && (cleared || everywhere) && passed && vouched && does_work(target.digest()) {
        entry.previous_good = entry.last_good.replace(target.clone());
    }

    // A pool that began with a new image has a good one all the same: what its nodes were running.
    // It can only ever name the pool's own repository.
    if entry.last_good.as_ref().is_none_or(Target::is_inferred) {
        let is_usable =
            |image: &PinnedImage| !is_bad(&image.digest) && target.image.with_digest(image.digest.clone()) == *image;
        infer(&mut entry.last_good, members, is_usable);
    }
}

fn architecture<'a>(member: &'a Member) -> &'a str {
    member.node.labels.get("kubernetes.io/arch").unwrap_or("amd64")
}

/// Adds the commonest image of each architecture that `good` has none for.
fn infer(good: &mut Option<Target>, members: &[Member], is_usable: impl Fn(&PinnedImage) -> bool) {
    let admitted = || members.iter().filter(|member| !member.gated && !member.contested);
    let mut counts = BTreeMap::<_, usize>::new();
    for member in admitted().filter(|member| member.ready && !member.has_update && !member.runs_target) {
        if good.as_ref().is_none_or(|good| good.lacks(architecture(member))) {
            *counts.entry((architecture(member), &member.node.ours.report.booted_image)).or_default() += 1;
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for ((wanted, booted), count) in counts {
        let peers = || admitted().filter(|member| architecture(member) == wanted);
        // A node that is leaving the image, or has left it, is a witness too.
        let knows_it = |member: &&Member| {
            let report = &member.node.ours.report;
            report.booted_image == *booted || report.rollback_image == *booted
        };
        let image = booted.as_ref().and_then(|image| image.parse::<PinnedImage>().ok()).filter(&is_usable);
        let Some(image) = image.filter(|_| count > 1 || peers().count() == 1 || peers().filter(knows_it).count() > 1)
        else {
            continue;
        };
        let good = good.get_or_insert_with(|| image.clone().into());
        if good.platforms.is_empty() || good.lacks(wanted) {
            good.platforms.push(Platform { digest: image.digest, architecture: wanted.to_owned() });
        }
    }
}
