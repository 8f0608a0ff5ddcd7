//! From a pool's spec, its Secret and its lookup to its entry in the targets.

use bootc_model::{
    cause::{Cause, Reason},
    entry::{Entry, Hold, Retreat},
    image::Target,
    names::POOL_FINALIZER,
    pool::{Ground, Pool, Refusal, Settings, Verified},
    stored,
    targets::Targets,
};
use jiff::Timestamp;
use k8s_openapi::ByteString;

use crate::{
    after::cycle,
    vetting::{Finding, Vetting},
    world::{Lookup, World},
};

/// A ConfigMap holds 1 MiB. The rest is room for the good images, which are added later.
const TARGETS_LIMIT: usize = 300 << 10;

pub struct PoolDraft<'a> {
    pub pool: &'a Pool,
    pub entry: Option<Entry>,
    pub credentials: Option<ByteString>,
    pub trouble: Option<Trouble>,
    /// Whether we are still waiting to hear what this generation of the spec means.
    pub pending: bool,
    pub next_lookup: Option<Timestamp>,
    pub refusal: Option<Refusal>,
    pub verified: Option<Verified>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    InvalidSpec(String),
    Secret(String),
    Status(String),
    /// With `stale`, the target is from this same ref, and the rollout goes on.
    Lookup {
        message: String,
        stale: bool,
    },
    /// Unless it `holds`, the rollout of the last target goes on.
    Refused {
        message: String,
        holds: bool,
    },
}

impl Trouble {
    pub fn cause(&self) -> Cause {
        match self {
            Self::InvalidSpec(message) => Reason::InvalidSpec.at_length(message),
            Self::Secret(message) => Reason::SecretError.at_length(message),
            Self::Lookup { message, .. } => Reason::TagResolutionError.at_length(message),
            Self::Refused { message, .. } => Reason::ImageRefused.at_length(message),
            Self::Status(problem) => Reason::StatusUnreadable.at_length(format!(
                "The pool's status cannot be read ({problem}). It may hold a halt, so the pool is held. Upgrade the \
                 coordinator, or mend the status with `kubectl edit --subresource=status`."
            )),
        }
    }
}

/// A pool that cannot be used keeps its last entry, held: its nodes stay in it, and those in mid-update finish.
pub fn draft<'a>(pool: &'a Pool, previous: Option<&Entry>, world: &World) -> PoolDraft<'a> {
    let (refusal, verified) = (pool.status.refused.clone(), pool.status.verified.clone());
    let mut draft = PoolDraft {
        pool,
        entry: None,
        credentials: None,
        trouble: None,
        pending: false,
        next_lookup: None,
        refusal,
        verified,
    };
    let guarded = pool.finalizers.iter().any(|finalizer| finalizer == POOL_FINALIZER);
    if pool.deleting || (!guarded && previous.is_none()) {
        return draft;
    }
    draft.entry = previous.map(understood);
    draft.credentials = world.copies.only().and_then(|copies| copies.data.get(&pool.id.uid)).cloned();
    if let Some(problem) = &pool.unreadable_status {
        // With no entry at all, its nodes would leave it.
        let is_lost = previous.is_none_or(|entry| entry.target.is_none());
        if let Some(settings) = pool.settings.as_ref().ok().filter(|_| is_lost) {
            draft.follow_spec(settings, world);
        }
        let entry = draft.entry.map(|entry| frozen(entry, pool, is_lost));
        return PoolDraft { entry, trouble: Some(Trouble::Status(problem.clone())), ..draft };
    }
    match &pool.settings {
        Ok(_) if let Some(cycle) = cycle(pool, world) => {
            draft.trouble = Some(Trouble::InvalidSpec(format!(
                "rollout.after: these pools wait for each other: {}; take one out",
                cycle.join(" → ")
            )));
        }
        Ok(settings) => draft.follow_spec(settings, world),
        Err(problem) => draft.trouble = Some(Trouble::InvalidSpec(problem.clone())),
    }
    draft.set_hold();
    draft
}

/// An entry from a newer release is held until the spec has replaced it.
fn understood(entry: &Entry) -> Entry {
    match entry.unsupported {
        Some(_) => Entry {
            unsupported: None,
            needs: entry.policy.needs(),
            hold: entry.hold.or(Some(Hold::Invalid)),
            ..entry.clone()
        },
        None => entry.clone(),
    }
}

/// Without the status, nothing tells which digests are halted but the entry itself. If that `was_lost`, any may be.
fn frozen(entry: Entry, pool: &Pool, was_lost: bool) -> Entry {
    let rejected = entry.target.as_ref().is_some_and(|target| pool.rejected.contains(target.digest()));
    let hold = if was_lost || rejected || entry.hold == Some(Hold::Halted) { Hold::Halted } else { Hold::Invalid };
    let retreat = entry.retreat.map(|_| Retreat::Paused);
    Entry { hold: Some(hold), hold_reason: Some(Reason::StatusUnreadable), retreat, ..entry }
}

impl<'a> PoolDraft<'a> {
    /// The pool's settings, unless they are unusable or we have yet to hear what they mean.
    pub fn settings(&self) -> Option<&'a Settings> {
        self.pool
            .settings
            .as_ref()
            .ok()
            .filter(|_| !self.pending && !matches!(self.trouble, Some(Trouble::InvalidSpec(_) | Trouble::Status(_))))
    }

    pub fn is_unusable(&self) -> bool {
        !matches!(
            self.trouble,
            None | Some(Trouble::Lookup { stale: true, .. } | Trouble::Refused { holds: false, .. })
        )
    }

    /// Whether the target may be one that the checks would not pass. Trouble with the Secret hides their verdict.
    pub fn is_in_doubt(&self) -> bool {
        self.is_unusable() && (self.refusal.is_some() || self.verified.is_some())
    }

    fn follow_spec(&mut self, settings: &Settings, world: &World) {
        let entry = self.entry.get_or_insert_default();
        (entry.name, entry.uid) = (self.pool.id.name.clone(), self.pool.id.uid.clone());
        entry.alone = world.nodes.count() <= 1;
        let lookup = world.lookups.get(&self.pool.id.uid);
        let secret = settings.pull_secret.as_ref().map(|secret| world.secrets.get(secret));
        let known = entry.target.as_ref().filter(|_| entry.source == settings.source);
        let (wanted, vetting) = (target(settings, lookup, known), Vetting { world, pool: self.pool, settings, entry });
        let Finding { refusal, pending } = vetting.of(wanted.as_ref());
        let target = if refusal.is_some() || pending { known.cloned() } else { wanted };

        self.next_lookup = lookup.and_then(|lookup| lookup.next).filter(|_| settings.image.digest.is_none());
        self.trouble = match (secret, lookup.and_then(|lookup| lookup.error.as_ref())) {
            (Some(Some(Err(problem))), _) => Some(Trouble::Secret(problem.clone())),
            (_, error) if let Some(refusal) = &refusal => Some(refused(vetting, refusal, known, error)),
            // A digest needs no lookup; hosts may have a mirror that we cannot reach.
            (_, Some(error)) if settings.image.digest.is_none() => {
                let credentials = settings
                    .pull_secret
                    .as_ref()
                    .map_or("no pull secret".to_owned(), |secret| format!("the Secret {secret}"));
                let message = format!(
                    "Cannot resolve {} at {} with {credentials}: {error}.",
                    settings.source, settings.image.registry
                );
                Some(Trouble::Lookup { message, stale: target.is_some() })
            }
            _ => None,
        };
        self.pending = match self.trouble {
            None => pending || target.is_none() || matches!(secret, Some(None)),
            Some(Trouble::Secret(_)) => false,
            Some(_) => pending,
        };
        (self.refusal, self.verified) = (refusal, vetting.verified());

        let secret_name = settings.pull_secret.as_ref().map(ToString::to_string);
        // A new selector must not bring new nodes to the old image.
        let usable = target.is_some() && !self.pending && !matches!(self.trouble, Some(Trouble::Secret(_)));
        if usable || entry.target.is_none() {
            (entry.selector, entry.policy) = (settings.selector.clone(), settings.policy.clone());
            entry.needs = settings.policy.needs();
        }
        if usable {
            if entry.target.as_ref().map(Target::digest) != target.as_ref().map(Target::digest) {
                entry.excused.clear();
            }
            (entry.target, entry.source) = (target, settings.source.clone());
            entry.pull_secret = secret_name.clone();
        }
        // A login expires while a new ref waits, too, and joining nodes need it for the last good image.
        let login = secret.flatten().and_then(|secret| secret.as_ref().ok());
        if usable || (login.is_some() && entry.pull_secret == secret_name) {
            self.credentials = login.map(|secret| ByteString(secret.bytes.clone()));
        }
    }

    fn set_hold(&mut self) {
        let (unusable, refused) =
            (self.is_unusable(), matches!(self.trouble, Some(Trouble::Refused { holds: true, .. })));
        let Some(entry) = &mut self.entry else { return };
        entry.retry = self.pool.retry.clone().or(self.pool.status.observed_retry.clone());
        entry.expedited = self.pool.expedited.clone();
        entry.hold_reason.take_if(|_| !self.pending || self.pool.paused);
        if refused {
            entry.hold_reason = Some(Reason::ImageRefused);
        }
        entry.hold = match entry.hold {
            _ if unusable => Some(Hold::Invalid),
            _ if self.pool.paused => Some(Hold::Paused),
            // Until the edit is understood, what held the old target still does.
            before if self.pending => before,
            _ => None,
        };
    }
}

/// The last target goes on only while the same ref stands, and nothing speaks against that target itself.
fn refused(vetting: Vetting, refusal: &Refusal, known: Option<&Target>, error: Option<&String>) -> Trouble {
    let goes_on = known.map(Target::digest).is_some_and(|known| {
        let is_deployed = vetting.pool.status.deployed_digest == Some(known.to_string());
        // A tag is moved back to get away from something.
        let is_fled = refusal.check == Ground::Downgrade && !is_deployed;
        known.to_string() != refusal.digest && vetting.is_trusted(known) && !is_fled
    });
    let failing = error.filter(|error| !refusal.message.contains(*error));
    let failing = failing.map_or(String::new(), |error| format!(" The last lookup failed: {error}."));
    Trouble::Refused { message: format!("{}{failing}", refusal.message), holds: !goes_on }
}

/// `known` is the published target, if it came from the same ref.
fn target(settings: &Settings, lookup: Option<&Lookup>, known: Option<&Target>) -> Option<Target> {
    let target = match (lookup.and_then(|lookup| lookup.resolved.as_ref()), known) {
        (Some(resolved), _) => resolved.target(&settings.image, known),
        (None, Some(known)) => known.clone(),
        // Not before the first lookup has ended: without an index's platforms, current nodes would look stale.
        (None, None) => settings.image.pinned_to(lookup.and(settings.image.digest.clone())?).into(),
    };
    Some(Target { also_accept: settings.also_accept.clone(), ..target })
}

/// Refuses the edits that would overfill the targets, so that the other pools go on.
pub fn keep_within_limit(drafts: &mut [PoolDraft], previous: Option<&Targets>) {
    let size = |entry: Option<&Entry>| {
        entry.map_or(0, |entry| stored::to_json(&Entry { last_good: None, previous_good: None, ..entry.clone() }).len())
    };
    let mut total = None;
    for draft in drafts {
        let before = previous.and_then(|targets| targets.pool(&draft.pool.id.uid));
        if draft.entry.as_ref() == before || draft.pool.unreadable_status.is_some() {
            continue;
        }
        let entries = previous.iter().flat_map(|targets| &targets.pools);
        let total: &mut usize = total.get_or_insert_with(|| entries.map(|entry| size(Some(entry))).sum());
        let grown = *total + size(draft.entry.as_ref()) - size(before);
        if grown <= TARGETS_LIMIT.max(*total) {
            *total = grown;
            continue;
        }
        let limit = TARGETS_LIMIT >> 10;
        draft.trouble = Some(Trouble::InvalidSpec(format!(
            "spec: all pools together would take more than {limit} KiB of the ConfigMap bootc-targets; \
             use shorter selectors or fewer pools"
        )));
        draft.entry = before.map(understood);
        draft.set_hold();
    }
}
