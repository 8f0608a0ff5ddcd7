//! Which two images a pool's `status.change` compares.

use std::collections::BTreeMap;

use bootc_model::{
    image::{Change, Digest, ImageRef, digest_in},
    node::Node,
    pool::Pool,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub from: Option<ImageRef>,
    pub to: ImageRef,
}

impl Comparison {
    /// From the newest good image that is not `to` itself, so it stays the same once `to` is good.
    pub fn of(pool: &Pool, to: &Digest) -> Option<Self> {
        let good = [&pool.status.last_good_image, &pool.status.previous_good_image].into_iter().flatten();
        let from = good.filter_map(|image| image.parse::<ImageRef>().ok()).find(|it| it.digest.as_ref() != Some(to));
        Some(Self { from, to: ImageRef { digest: Some(to.clone()), ..pool.settings.as_ref().ok()?.image.clone() } })
    }

    /// The one that the pool's status still lacks.
    pub fn wanted(pool: &Pool) -> Option<Self> {
        let status = &pool.status;
        let has_news = status.update_available || status.refused.is_some();
        let newest = status.newest_digest().filter(|_| has_news && status.observed_generation == pool.generation)?;
        Self::of(pool, &newest).filter(|it| !status.change.as_ref().is_some_and(|change| it.is_answered_by(change)))
    }

    pub fn is_answered_by(&self, change: &Change) -> bool {
        let digest = |image: &ImageRef| image.digest.as_ref().map(Digest::to_string);
        change.from_digest == self.from.as_ref().and_then(digest)
            && Some(&change.to_digest) == digest(&self.to).as_ref()
    }

    /// The commonest architecture of the pool's nodes, and the rollback image if those that have yet to update all have
    /// the same. A node's word only ever picks a digest in `from`'s repository.
    pub fn on_nodes<'a>(
        &self,
        pool: &Pool,
        nodes: impl Iterator<Item = &'a Node>,
    ) -> (Option<String>, Option<ImageRef>) {
        let is_selected = |node: &&Node| pool.settings.as_ref().is_ok_and(|it| it.selector.matches(&node.labels));
        let (nodes, mut counts) = (Vec::from_iter(nodes.filter(is_selected)), BTreeMap::<_, usize>::new());
        nodes.iter().filter_map(|node| node.architecture()).for_each(|it| *counts.entry(it).or_default() += 1);
        let architecture = counts.into_iter().rev().max_by_key(|(_, count)| *count).map(|(it, _)| it);

        let waiting = nodes.iter().filter(|node| node.architecture() == architecture).map(|node| &node.ours.report);
        let waiting = waiting.filter(|report| report.booted_digest() != self.to.digest);
        let mut rollbacks = waiting.map(|report| digest_in(report.rollback_image.as_ref()?));
        let shared = rollbacks.next().flatten().filter(|first| rollbacks.all(|other| other.as_ref() == Some(first)));
        let kept = self.from.clone().zip(shared).map(|(from, digest)| ImageRef { digest: Some(digest), ..from });
        (architecture.map(str::to_owned), kept)
    }
}
