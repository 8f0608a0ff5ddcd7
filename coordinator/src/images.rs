//! What registries say about the pools' images, as streams of answers.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bootc_coordinator_rules::{Comparison, Lookup};
use bootc_daemon::jitter;
use bootc_model::{
    image::{Change, Digest, ImageRef, PullSecret},
    pool::Signer,
    time::{after, doubled, whole_seconds},
};
use bootc_registry::{
    Credentials, LookupError, Registry, Repository, compare, find_signature, locate, mirrored, resolve,
};
use futures::Stream;
use jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::{flags::RegistryFlags, verify};

const FIRST_RETRY: Duration = Duration::from_secs(2);

/// Where an image is asked for, and as whom.
#[derive(Clone, PartialEq)]
pub struct Access {
    image: ImageRef,
    credentials: Credentials,
}

#[derive(Clone, PartialEq)]
pub struct Question {
    pub access: Access,
    pub signers: Vec<Signer>,
}

pub struct Images<'a> {
    flags: &'a RegistryFlags,
    registry: Registry,
    /// One comparison runs at a time, since each holds two lists of packages.
    comparing: Arc<Semaphore>,
}

impl<'a> Images<'a> {
    pub fn new(flags: &'a RegistryFlags) -> Self {
        let registry = Registry::new(flags.registry_timeout, flags.allow_insecure_registry);
        Self { flags, registry, comparing: Arc::new(Semaphore::new(1)) }
    }

    /// Helpers come from our flags alone. Whoever writes a Secret must not get to run a program.
    pub fn access(&self, image: &ImageRef, secret: Option<&PullSecret>) -> Access {
        let image = mirrored(image, &self.flags.registry_mirrors);
        let login = secret.and_then(|secret| secret.login_for(&image)).cloned().map(Credentials::Login);
        let helper = || self.flags.credential_helpers.iter().find(|helper| helper.serves(&image.registry)).cloned();
        Access { credentials: login.or_else(|| helper().map(Credentials::Helper)).unwrap_or_default(), image }
    }

    /// Asks at once, and then on schedule. What a digest holds cannot change, so a good answer is the last for it.
    pub fn follow(&self, Question { access, signers }: Question) -> impl Stream<Item = Lookup> + use<> {
        let follower = Follower {
            repository: self.registry.open(access.image, access.credentials),
            signers,
            root: self.flags.sigstore_trusted_root.clone(),
            interval: self.flags.tag_resolution_interval,
            last: Lookup::default(),
            failures: 0,
            wait: Some(Duration::ZERO),
        };
        futures::stream::unfold(follower, async |follower| {
            tokio::time::sleep(follower.wait?).await;
            let follower = apart(follower.ask()).await?;
            Some((follower.last.clone(), follower))
        })
    }

    /// Tries until it has an answer.
    pub fn compare(
        &self,
        comparison: &Comparison,
        (architecture, kept): (Option<String>, Option<ImageRef>),
        secret: Option<&PullSecret>,
    ) -> impl Future<Output = Option<Change>> + use<> {
        let access = |image: &ImageRef| self.access(image, secret);
        let (from, to, kept) =
            (comparison.from.as_ref().map(access), access(&comparison.to), kept.as_ref().map(access));
        let (registry, comparing, interval) =
            (self.registry.clone(), self.comparing.clone(), self.flags.tag_resolution_interval);
        apart(async move {
            let open = |access: &Access| registry.open(access.image.clone(), access.credentials.clone());
            let mut failures = 0_u32;
            loop {
                let turn = comparing.acquire().await;
                let answer = compare(
                    from.as_ref().map(open),
                    open(&to),
                    kept.as_ref().map(open),
                    architecture.as_deref(),
                    failures >= 4,
                )
                .await;
                drop(turn);
                let error = match answer {
                    Ok(change) => return change.abridged(),
                    Err(error) => error,
                };
                failures = failures.saturating_add(1);
                if failures == 1 {
                    tracing::warn!(repository = to.image.path, "cannot tell what an image changes: {}", error.message);
                }
                // Nothing waits for this, so it is not worth a place in a rate limit.
                tokio::time::sleep(retry(failures, interval.max(Duration::from_secs(60)), error.retry_after)).await;
            }
        })
    }
}

/// A task of its own, so that its deadline is not spent while the loop is busy writing.
async fn apart<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    AbortOnDropHandle::new(tokio::spawn(work)).await.ok()
}

fn retry(failures: u32, longest: Duration, asked: Option<Duration>) -> Duration {
    jitter(doubled(FIRST_RETRY, failures).min(longest)).max(asked.unwrap_or_default())
}

struct Follower {
    repository: Repository,
    signers: Vec<Signer>,
    root: Option<PathBuf>,
    interval: Duration,
    last: Lookup,
    failures: u32,
    wait: Option<Duration>,
}

impl Follower {
    async fn ask(mut self) -> Self {
        let answer = async {
            // A digest goes out even if its configs cannot be read, and without its platforms current nodes would look stale.
            if self.repository.image.digest.is_some() && self.last.resolved.is_none() {
                self.last.resolved = Some(locate(&mut self.repository).await?);
            }
            resolve(&mut self.repository, self.last.resolved.as_ref()).await
        };
        let (error, retry_after) = match answer.await {
            Ok(resolved) => {
                if self.last.resolved.as_ref() != Some(&resolved) {
                    (self.last.signature, self.failures) = Default::default();
                }
                let digest = self.last.resolved.insert(resolved).digest.clone();
                (None, self.verify(&digest).await)
            }
            Err(error) => (Some(error.message), error.retry_after),
        };
        if let Some(error) = error.as_ref().filter(|_| error != self.last.error) {
            let ImageRef { registry, path, .. } = &self.repository.image;
            tracing::warn!(registry, repository = path, "lookup failed: {error}");
        }
        // A signature mostly follows its image within seconds.
        let is_settled = error.is_none() && !matches!(self.last.signature, Some(Err(_)));
        self.failures = if is_settled { 0 } else { self.failures.saturating_add(1) };
        self.wait = match is_settled {
            true => self.repository.image.digest.is_none().then_some(self.interval),
            false => Some(retry(self.failures, self.interval, retry_after)),
        };
        (self.last.error, self.last.next) = (error, self.wait.map(|wait| whole_seconds(after(Timestamp::now(), wait))));
        self
    }

    /// Returns how long the registry asks us to stay away.
    async fn verify(&mut self, digest: &Digest) -> Option<Duration> {
        if self.signers.is_empty() || self.last.signature == Some(Ok(())) {
            return None;
        }
        let mut problem = None;
        let found = find_signature(&mut self.repository, digest, |signature| {
            let verdict = verify::check(&signature, digest, &self.signers, self.root.as_deref());
            verdict.map_err(|why| problem = problem.take().or(why)).is_ok()
        });
        let found = found.await;
        self.last.signature = Some(match (&found, problem) {
            (Ok(true), _) => Ok(()),
            (Ok(false), Some(problem)) => Err(format!("its signature {problem}")),
            (Ok(false), None) => Err("it has no cosign signature".to_owned()),
            (Err(LookupError { message, .. }), _) => Err(format!("its signatures cannot be read: {message}")),
        });
        found.err()?.retry_after
    }
}
