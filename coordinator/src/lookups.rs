//! What pools refer to outside themselves: their Secrets, what their tags point at, and their health queries.

use std::{collections::BTreeMap, time::Duration};

use bootc_coordinator_rules::{Input, Lookup, QueryResult, World};
use bootc_daemon::jitter;
use bootc_k8s::Objects;
use bootc_model::{
    image::{ImageRef, Login, PullSecret},
    pool::{Query, SecretRef},
    secret::Secret,
    time::{after, doubled, whole_seconds},
    watch::Event,
};
use bootc_registry::{Registry, mirrored};
use futures::{
    Stream, StreamExt,
    stream::{AbortHandle, BoxStream, SelectAll},
};
use jiff::Timestamp;
use kube::Client;

use crate::{flags::Flags, prometheus::Prometheus};

const SECRET_KEY: &str = ".dockerconfigjson";
/// The copies of all pools share one Secret of 1 MiB.
const LARGEST_SECRET: usize = 32 << 10;
const FIRST_RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
struct Question {
    image: ImageRef,
    login: Option<Login>,
}

/// One stream of inputs for each Secret and each pool's image.
pub struct Lookups<'a> {
    client: Client,
    flags: &'a Flags,
    registry: Registry,
    prometheus: Prometheus,
    secrets: BTreeMap<SecretRef, AbortHandle>,
    images: BTreeMap<String, (Question, AbortHandle)>,
}

impl<'a> Lookups<'a> {
    pub fn new(client: &Client, flags: &'a Flags) -> Self {
        let registry = Registry::new(flags.registry.registry_timeout, flags.registry.allow_insecure_registry);
        let prometheus = Prometheus::new(flags.timers.health_check_interval);
        Self { client: client.clone(), flags, registry, prometheus, secrets: BTreeMap::new(), images: BTreeMap::new() }
    }

    /// Starts and ends streams to match the pools, and drops answers to questions that have changed.
    pub fn follow(&mut self, world: &mut World, inputs: &mut SelectAll<BoxStream<'static, Input>>) {
        let mut start = |stream: BoxStream<'static, Input>| {
            let (stream, handle) = futures::stream::abortable(stream);
            inputs.push(stream.boxed());
            handle
        };
        let pools = || {
            world
                .pools
                .iter()
                .filter(|pool| !pool.deleting)
                .filter_map(|pool| Some((&pool.id.uid, pool.settings.as_ref().ok()?)))
        };

        let named: Vec<_> = pools().filter_map(|(_, settings)| settings.pull_secret.as_ref()).collect();
        for (secret, handle) in self.secrets.extract_if(.., |secret, _| !named.contains(&secret)) {
            handle.abort();
            world.secrets.remove(&secret);
        }
        for secret in named {
            if !self.secrets.contains_key(secret) {
                self.secrets.insert(secret.clone(), start(self.watch_secret(secret.clone())));
            }
        }

        let questions = pools().filter_map(|(uid, settings)| {
            let image = mirrored(&settings.image, &self.flags.registry.registry_mirrors);
            let login = match &settings.pull_secret {
                Some(secret) => world.secrets.get(secret)?.as_ref().ok()?.login_for(&image).cloned(),
                None => None,
            };
            Some((uid, Question { image, login }))
        });
        let questions: BTreeMap<_, _> = questions.collect();
        for (uid, (_, handle)) in self.images.extract_if(.., |uid, (asked, _)| questions.get(uid) != Some(asked)) {
            handle.abort();
            world.lookups.remove(&uid);
        }
        for (uid, question) in questions {
            if !self.images.contains_key(uid) {
                let handle = start(self.resolve(uid.clone(), question.clone()).boxed());
                self.images.insert(uid.clone(), (question, handle));
            }
        }
    }

    pub fn ask(&self, pool_uid: String, query: Query, asked: Timestamp) -> BoxStream<'static, Input> {
        let (prometheus, question) = (self.prometheus.clone(), query.clone());
        let answer = tokio::spawn(async move { prometheus.problem(&question).await });
        let input = async move {
            let problem = answer.await.unwrap_or_else(|error| Some(error.to_string()));
            let problem = problem.map(|problem| format!("The health.prometheus query {problem}"));
            Input::Query(pool_uid, QueryResult { query, asked, problem })
        };
        futures::stream::once(input).boxed()
    }

    fn watch_secret(&self, secret: SecretRef) -> BoxStream<'static, Input> {
        let allowed = secret.namespace == self.flags.common.namespace
            || self.flags.pull_secret_namespaces.contains(&secret.namespace);
        let contents = if allowed {
            let mut listed = None;
            let events = Objects::<Secret>::within(&self.client, &secret.namespace)
                .named(&secret.name)
                .renewed_every(self.flags.watch_timeout)
                .watch();
            let contents = events.map(move |event| match event {
                Ok(Event::Init) => listed.take().and(None),
                Ok(Event::InitApply(found)) => listed.replace(found).and(None),
                Ok(Event::InitDone) => Some(credentials(listed.take())),
                Ok(Event::Apply(found)) => Some(credentials(Some(found))),
                Ok(Event::Delete(_)) => Some(credentials(None)),
                // Any other error is an outage, which must not look like a missing Secret.
                Err(error) => (error.code == Some(403))
                    .then(|| Err(format!("cannot be read; the coordinator needs a Role there: {error}"))),
            });
            contents.filter_map(std::future::ready).boxed()
        } else {
            futures::stream::iter([Err(
                "is in a namespace that is not in the coordinator's --pull-secret-namespaces".to_owned()
            )])
            .boxed()
        };
        let to_input = move |content: Result<PullSecret, String>| -> Input {
            let (content, secret) =
                (content.map_err(|problem| format!("The Secret {secret} {problem}.")), secret.clone());
            Input::Secret(secret, content)
        };
        contents.map(to_input).boxed()
    }

    /// Asks at once, and then on schedule. What a digest holds cannot change, so one answer is enough for it.
    fn resolve(&self, pool_uid: String, question: Question) -> impl Stream<Item = Input> + use<> {
        let interval = self.flags.registry.tag_resolution_interval;
        let state = (self.registry.clone(), question, Lookup::default(), 0_u32, Some(Duration::ZERO));
        let lookups = futures::stream::unfold(state, move |(registry, question, last, failures, wait)| async move {
            tokio::time::sleep(wait?).await;
            // A task of its own, so that its deadline is not spent while the loop is busy writing.
            let asking = (registry.clone(), question.clone(), last.resolved.clone());
            let answer = tokio::spawn(async move {
                asking.0.resolve(&asking.1.image, asking.1.login.as_ref(), asking.2.as_ref()).await
            });
            let (resolved, error, failures, wait) =
                match answer.await.unwrap_or_else(|error| Err(error.to_string().into())) {
                    Ok(resolved) => (Some(resolved), None, 0, question.image.digest.is_none().then_some(interval)),
                    Err(error) => {
                        let failures = failures.saturating_add(1);
                        let wait = jitter(doubled(FIRST_RETRY, failures).min(interval))
                            .max(error.retry_after.unwrap_or_default());
                        (last.resolved, Some(error.message), failures, Some(wait))
                    }
                };
            if let Some(error) = error.as_ref().filter(|_| error != last.error) {
                tracing::warn!(
                    registry = question.image.registry,
                    repository = question.image.path,
                    "lookup failed: {error}"
                );
            }
            let lookup =
                Lookup { resolved, error, next: wait.map(|wait| whole_seconds(after(Timestamp::now(), wait))) };
            Some((lookup.clone(), (registry, question, lookup, failures, wait)))
        });
        lookups.map(move |lookup| Input::Lookup(pool_uid.clone(), lookup))
    }
}

fn credentials(secret: Option<Secret>) -> Result<PullSecret, String> {
    let secret = secret.ok_or("does not exist")?;
    let config = secret.data.get(SECRET_KEY).ok_or(format!("has no {SECRET_KEY} key"))?;
    if config.0.len() > LARGEST_SECRET {
        return Err(format!("is larger than {} KiB; keep only the OS registry's login in it", LARGEST_SECRET >> 10));
    }
    PullSecret::parse(&config.0).map_err(|problem| format!("has a {SECRET_KEY} that {problem}"))
}
