//! Whether the digest that a pool's ref points at may enter the targets. Each check is one function.

use std::{cmp::Ordering, collections::BTreeSet};

use bootc_model::{
    entry::Entry,
    image::{Config, Digest, Target, digest_in},
    names::{APPROVED, KUBELET_LABEL},
    node::Node,
    pool::{Ground, Pool, Refusal, Settings, Verified, fingerprint},
    skew::Minor,
    text::some_of,
};

use crate::world::{Lookup, World};

#[derive(Clone, Copy)]
pub struct Vetting<'a> {
    pub world: &'a World,
    pub pool: &'a Pool,
    pub settings: &'a Settings,
    /// As it was published.
    pub entry: &'a Entry,
}

#[derive(Default)]
pub struct Finding {
    pub refusal: Option<Refusal>,
    /// An answer that it needs is on its way.
    pub pending: bool,
}

impl<'a> Vetting<'a> {
    pub fn of(self, wanted: Option<&Target>) -> Finding {
        let (lookup, Settings { source, signers, .. }) = (self.lookup(), self.settings);
        let resolved = lookup.and_then(|lookup| lookup.resolved.as_ref());
        // A refusal stands until the registry has been heard again.
        let stands = |it: &&Refusal| it.source == *source && !(it.check == Ground::Signature && signers.is_empty());
        let is_unheard = resolved.is_none_or(|it| it.configs.is_empty() && lookup.is_some_and(|it| it.error.is_some()));
        if let Some(refusal) = self.pool.status.refused.as_ref().filter(stands).filter(|_| is_unheard) {
            return Finding { refusal: Some(refusal.clone()), pending: lookup.is_none() };
        }
        let Some(wanted) = wanted.filter(|wanted| !self.is_run(wanted.digest())) else { return Finding::default() };
        let configs = resolved.map_or(&[][..], |resolved| &resolved.configs);
        let names_kubelet = configs.iter().any(|config| config.kubelet.is_some());
        if (lookup.is_none() && !self.is_trusted(wanted.digest())) || (names_kubelet && self.world.api_server.is_none())
        {
            return Finding { refusal: None, pending: true };
        }
        let unfit = unbootable(configs).or_else(|| self.foreign(wanted)).or_else(|| self.skewed(configs));
        // Nothing else of an image that nobody vouches for is worth reading.
        let failed = self.unsigned(wanted).or(unfit.filter(|_| !self.is_begun(wanted))).or_else(|| self.older(wanted));
        let digest = wanted.digest().to_string();
        let refusal = failed.map(|(check, why)| Refusal {
            message: format!("The image {digest} is refused: {why}"),
            source: source.clone(),
            digest,
            check,
        });
        Finding { refusal, pending: false }
    }

    /// What the status remembers for the present signers, with what the lookup has found.
    pub fn verified(self) -> Option<Verified> {
        let signers = Some(&self.settings.signers).filter(|it| !it.is_empty()).map(|it| fingerprint(it))?;
        let remembered = self.pool.status.verified.clone().filter(|it| it.signers == signers).unwrap_or_default();
        let signed = self.lookup().filter(|lookup| lookup.signature == Some(Ok(())));
        let found = signed.and_then(|lookup| Some(lookup.resolved.as_ref()?.digest.to_string()));
        let digests = BTreeSet::from_iter(remembered.digests.into_iter().chain(found));
        Some(Verified { signers, digests: digests.into_iter().collect() })
    }

    /// Whether `image.verify`, if there is one, lets nodes go to it.
    pub fn is_trusted(self, digest: &Digest) -> bool {
        self.verified().is_none_or(|verified| verified.digests.contains(&digest.to_string())) || self.is_run(digest)
    }

    /// Joining nodes and the way back depend on these, so they are never refused.
    fn is_run(self, digest: &Digest) -> bool {
        let names_it = |image: &Option<String>| image.as_deref().and_then(digest_in).as_ref() == Some(digest);
        // An inferred image has passed no check, so two stray nodes must not make it everyone's.
        let is_stray = || {
            let running = self.nodes().filter(|node| node.ours.report.booted_digest().as_ref() == Some(digest));
            self.entry.last_good.as_ref().is_some_and(Target::is_inferred)
                && running.count() * 2 <= self.nodes().count()
        };
        names_it(&self.pool.status.deployed_digest) || (names_it(&self.pool.status.last_good_image) && !is_stray())
    }

    /// It is the target already, and a node has booted it.
    fn is_begun(self, wanted: &Target) -> bool {
        self.entry.target.as_ref().is_some_and(|target| target.digest() == wanted.digest())
            && self.nodes().any(|node| node.ours.report.booted_digest().is_some_and(|booted| wanted.includes(&booted)))
    }

    fn lookup(self) -> Option<&'a Lookup> {
        self.world.lookups.get(&self.pool.id.uid)
    }

    fn nodes(self) -> impl Iterator<Item = &'a Node> {
        self.world.nodes.iter().filter(move |node| self.settings.selector.matches(&node.labels))
    }

    fn unsigned(self, wanted: &Target) -> Option<(Ground, String)> {
        let lookup = self.lookup().filter(|_| !self.is_trusted(wanted.digest()))?;
        let why = match (&lookup.signature, &lookup.error) {
            (Some(Err(why)), _) => why.clone(),
            (_, error) => format!("its signatures cannot be read: {}", error.as_deref().unwrap_or("no answer yet")),
        };
        Some((Ground::Signature, format!("{why}. It goes out once it has a signature that image.verify accepts.")))
    }

    /// A node that does not say what it is may be of any architecture.
    fn foreign(self, wanted: &Target) -> Option<(Ground, String)> {
        let mut needed = BTreeSet::new();
        // Once it is the target, nodes say so themselves, and no round has to look at them all.
        for node in self.nodes().take_while(|_| self.entry.target.as_ref() != Some(wanted)) {
            needed.insert(node.architecture().filter(|architecture| wanted.lacks(architecture))?);
        }
        let (has, needed) = (some_of(wanted.architectures()), Some(some_of(needed)).filter(|it| !it.is_empty())?);
        Some((Ground::Architecture, format!("it is for {has}, and the pool's nodes are {needed}. Build it for them.")))
    }

    fn skewed(self, configs: &[Config]) -> Option<(Ground, String)> {
        let problem = |label: &String| match (Minor::parse(label), self.world.api_server.as_ref()?) {
            (None, _) => Some(format!("its label {KUBELET_LABEL} is {label:?}. Build it with one like 1.34.3.")),
            (_, Err(error)) => Some(format!("its kubelet cannot be checked until the API server answers: {error}.")),
            (Some(kubelet), Ok(api_server)) => kubelet.skew_from(*api_server).map(|skew| {
                format!("its kubelet {skew}. Bring the control plane within Kubernetes' skew policy, or use another.")
            }),
        };
        configs.iter().find_map(|config| problem(config.kubelet.as_ref()?)).map(|why| (Ground::Kubelet, why))
    }

    /// Only a tag can move. A ref that was edited is its author's own word.
    fn older(self, wanted: &Target) -> Option<(Ground, String)> {
        let Self { pool, entry, settings, .. } = self;
        let (new, digest) = (&wanted.release, wanted.digest());
        let has_run = pool.status.good_digests.iter().filter_map(|it| digest_in(it)).any(|it| wanted.includes(&it));
        if has_run || pool.approved.as_ref() == Some(digest) {
            return None;
        }
        let why = |old: &str| {
            let why = format!(
                "the tag has moved back, to an image ({new}) that is older than {old}. To go back, run \
                 `kubectl bootc approve {}`, or annotate the pool with {APPROVED}={digest}",
                pool.id.name
            );
            (Ground::Downgrade, why)
        };
        // What it was compared with can be lost with the ConfigMap.
        let Some(before) = &entry.target else {
            let stands = pool.status.refused.as_ref()?.source == settings.source && pool.status.downgrade()? == *digest;
            return stands.then(|| why("the last target"));
        };
        let has_moved = entry.source == settings.source && before.digest() != digest;
        // The good image has the first word: a step back from a target that never became good takes no node backwards.
        let order = |old: &Target| new.compare(&old.release).filter(|order| order.is_ne());
        let (old, order) = entry.last_good.iter().chain([before]).find_map(|old| Some((&old.release, order(old)?)))?;
        (has_moved && order == Ordering::Less).then(|| why(&format!("the pool's ({old})")))
    }
}

fn unbootable(configs: &[Config]) -> Option<(Ground, String)> {
    let platform = configs.iter().find(|config| !config.bootable)?.architecture.as_ref();
    let why = format!(
        "it is not a bootc image{}: it has neither the label containers.bootc nor ostree.bootable. Point the ref at \
         one that is built from a bootc base image.",
        platform.map_or(String::new(), |architecture| format!(" for {architecture}"))
    );
    Some((Ground::Bootable, why))
}
