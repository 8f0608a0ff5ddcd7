//! Which images are known to work. That is the agents' word, so one alone is believed only where there is no other.

use std::collections::BTreeMap;

use bootc_model::{
    entry::Entry,
    image::{Digest, PinnedImage, Platform, Target},
    pool::PoolStatus,
    slot::Slot,
};

use crate::{
    context::Context,
    fleet::Fleet,
    member::Member,
    memory::Poll,
    rollout::RolloutState,
    step::{Step, Trial, Work},
};

/// How far a target is from having run a pod that is not ours.
#[derive(Default)]
pub struct Proof {
    /// The answer is a moment away.
    pub pending: bool,
    /// Why it is not good yet.
    pub doubt: Option<String>,
    pub read: Option<Step>,
    /// For the next round's memory.
    pub poll: Option<(Trial, Poll<Work>)>,
}

/// Good images that were lost with the ConfigMap come back from the status.
pub fn restored(entry: Entry, status: &PoolStatus) -> Entry {
    let stored = |image: &Option<String>| Some(Target::from(image.as_ref()?.parse::<PinnedImage>().ok()?));
    match entry.last_good {
        Some(_) => entry,
        None => Entry {
            last_good: stored(&status.last_good_image),
            previous_good: stored(&status.previous_good_image),
            ..entry
        },
    }
}

/// Moves the entry's good images on, or back from a bad one. The target is `cleared` if nothing in `holds` objects.
pub fn follow(cx: Context, fleet: Fleet, rollout: &RolloutState, cleared: bool) -> (Entry, Proof) {
    let (Fleet { members, .. }, mut entry) = (fleet, fleet.entry.clone());
    let Some(target) = fleet.target() else { return (entry, Proof::default()) };
    let is_bad = |digest: &Digest| {
        fleet.pool.rejected.contains(digest)
            || rollout.was_halted(digest)
            || (rollout.halt.is_some() && digest == target.digest())
    };
    entry.previous_good.take_if(|image| is_bad(image.digest()));
    if entry.last_good.as_ref().is_some_and(|image| is_bad(image.digest())) {
        entry.last_good = entry.previous_good.take();
    }
    // Joining nodes are sent to the good image, so one stray node must not carry an image past its holds.
    let everywhere = members.iter().all(|it| it.skip || (it.runs_target && !is_recovering(it)));
    let vouched = members.iter().filter(|member| is_witness(member)).count() >= if everywhere { 1 } else { 2 };
    let is_good = entry.last_good.as_ref().is_some_and(|good| good.digest() == target.digest());
    let is_candidate =
        !is_good && !is_bad(target.digest()) && (cleared || everywhere) && rollout.trial().is_none() && vouched;
    let (works, proof) = if is_candidate { does_work(cx, fleet, target.digest()) } else { (false, Proof::default()) };
    if works {
        entry.previous_good = entry.last_good.take();
    }
    if works || is_good {
        entry.last_good = Some(target.clone());
    }

    // A pool that began with a new image has a good one all the same: what its nodes were running.
    // It can only ever name the pool's own repository.
    if entry.last_good.as_ref().is_none_or(Target::is_inferred) {
        let is_usable =
            |image: &PinnedImage| !is_bad(&image.digest) && target.image.with_digest(image.digest.clone()) == *image;
        entry.last_good = inferred(entry.last_good, members, is_usable);
    }
    (entry, proof)
}

/// Whether a pod that is not ours is Ready on the digest, or the pool has none.
fn does_work(cx: Context, Fleet { pool, members, .. }: Fleet, digest: &Digest) -> (bool, Proof) {
    let trial = Trial { digest: digest.clone(), everywhere: members.iter().all(|it| is_witness(it) || it.skip) };
    let last = cx.memory.work.get(&pool.id.uid).filter(|(last, _)| *last == trial);
    let poll = last.map(|(_, poll)| poll);
    if poll.is_some_and(|poll| poll.is_steady() || poll.found == Ok(Work::NoPods)) {
        return (true, Proof { poll: last.cloned(), ..Proof::default() });
    }
    let doubt = poll.and_then(|poll| match &poll.found {
        Ok(Work::Ready | Work::NoPods) => None,
        Ok(Work::NoneReady) => Some("no pod but ours is Ready on it".to_owned()),
        Err(error) => Some(error.clone()),
    });
    let read = cx.is_due(poll).then(|| {
        let names = |nodes: Vec<&Member>| nodes.iter().map(|member| member.node.id.name.clone()).collect();
        let (updated, others) = members.iter().partition(|member| is_witness(member));
        Step::PollWork { pool: pool.id.uid.clone(), trial, updated: names(updated), others: names(others) }
    });
    (false, Proof { pending: poll.is_none_or(|poll| poll.streak > 0), doubt, read, poll: last.cloned() })
}

fn is_recovering(member: &Member) -> bool {
    member.slot.is_some_and(Slot::awaits_recovery)
}

/// The pods that a node has moved may yet crash, and its own may still show a status from before the reboot.
fn is_witness(member: &Member) -> bool {
    member.vouches_for_target() && !is_recovering(member)
}

fn architecture<'a>(member: &'a Member) -> &'a str {
    member.node.architecture().unwrap_or("amd64")
}

/// Adds the commonest image of each architecture that `good` has none for.
fn inferred(mut good: Option<Target>, members: &[Member], is_usable: impl Fn(&PinnedImage) -> bool) -> Option<Target> {
    let admitted = || members.iter().filter(|member| !member.gated && !member.contested);
    let mut counts = BTreeMap::<_, usize>::new();
    for member in admitted().filter(|member| member.ready && !member.has_operation && !member.runs_target) {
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
    good
}
