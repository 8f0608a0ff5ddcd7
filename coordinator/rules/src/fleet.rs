//! One pool with its nodes and slots, as each step of the pipeline sees it.

use bootc_model::{
    entry::{Entry, Who},
    image::Target,
    pool::{Pool, Settings},
    slot::Lane,
};

use crate::{holders::Holder, member::Member, rollout::RolloutState};

#[derive(Clone, Copy)]
pub struct Fleet<'a> {
    pub pool: &'a Pool,
    /// `None` if they are unusable, or we have yet to hear what they mean.
    pub settings: Option<&'a Settings>,
    pub entry: &'a Entry,
    /// In the order of their names.
    pub members: &'a [Member<'a>],
    pub holders: &'a [Holder<'a>],
}

impl<'a> Fleet<'a> {
    pub fn with(self, entry: &'a Entry) -> Self {
        Self { entry, ..self }
    }

    pub fn target(self) -> Option<&'a Target> {
        self.entry.target.as_ref()
    }

    pub fn member(self, name: &str) -> Option<&'a Member<'a>> {
        self.members.get(self.members.binary_search_by(|member| member.node.id.name.as_str().cmp(name)).ok()?)
    }

    /// Whether the target is the last digest that every node ran.
    pub fn is_deployed(self) -> bool {
        self.target().is_some_and(|target| self.pool.status.deployed_digest == Some(target.digest().to_string()))
    }

    /// The whole pool has run it, and it is past its canary.
    pub fn is_established(self, rollout: &RolloutState) -> bool {
        self.is_deployed() && rollout.trial().is_none()
    }

    /// Whether joining nodes are sent to the last good image.
    pub fn joins_on_good_image(self) -> bool {
        self.entry.goal(Who::JOINER).map(Target::digest) == self.entry.last_good.as_ref().map(Target::digest)
    }

    /// As opposed to the last good image.
    pub fn is_bound_for_target(self, member: &Member) -> bool {
        self.entry.goal(member.who()).map(Target::digest) == self.target().map(Target::digest)
    }

    /// How many slots a lane has.
    pub fn cap(self, lane: Lane, settings: &Settings) -> usize {
        match lane {
            // Gated nodes are not capacity, so a burst of them must not raise a percentage.
            Lane::Update => settings.max_unavailable.of(self.members.iter().filter(|member| !member.gated).count()),
            Lane::Join => {
                let tried = || self.entry.hold.is_none() && self.members.iter().any(Member::vouches_for_target);
                settings.max_joining.of(self.members.len()).min(if self.joins_on_good_image() || tried() {
                    usize::MAX
                } else {
                    1
                })
            }
        }
    }
}
