//! What pools refer to outside themselves: their Secrets, their images, and their health queries.

use std::{collections::BTreeMap, time::Duration};

use bootc_coordinator_rules::{Comparison, Input, QueryResult, World};
use bootc_k8s::{Objects, release};
use bootc_model::{
    image::PullSecret,
    pool::{Query, SecretRef},
    secret::Secret,
    watch::Event,
};
use futures::{
    StreamExt,
    stream::{AbortHandle, BoxStream, SelectAll},
};
use jiff::Timestamp;
use kube::Client;

use crate::{
    flags::Flags,
    images::{Access, Images, Question},
    prometheus::Prometheus,
};

const SECRET_KEY: &str = ".dockerconfigjson";
/// The copies of all pools share one Secret of 1 MiB.
const LARGEST_SECRET: usize = 32 << 10;
/// Less than a node takes to update, so that no kubelet is held to an API server that has since been upgraded.
const RELEASE_INTERVAL: Duration = Duration::from_secs(30);

/// One stream of inputs for each Secret, each pool's image, and each comparison that is wanted.
pub struct Lookups<'a> {
    client: Client,
    flags: &'a Flags,
    registries: Images<'a>,
    prometheus: Prometheus,
    secrets: BTreeMap<SecretRef, AbortHandle>,
    images: BTreeMap<String, (Question, AbortHandle)>,
    comparisons: BTreeMap<String, ((Comparison, Access), AbortHandle)>,
}

impl<'a> Lookups<'a> {
    pub fn new(client: &Client, flags: &'a Flags) -> Self {
        let (registries, prometheus) =
            (Images::new(&flags.registry), Prometheus::new(flags.timers.health_check_interval));
        let (secrets, images, comparisons) = Default::default();
        Self { client: client.clone(), flags, registries, prometheus, secrets, images, comparisons }
    }

    pub fn api_server(&self) -> BoxStream<'static, Input> {
        let answers = futures::stream::unfold((self.client.clone(), Duration::ZERO), async |(client, wait)| {
            tokio::time::sleep(wait).await;
            let answer = release(&client).await;
            let wait = if answer.is_ok() { RELEASE_INTERVAL } else { RELEASE_INTERVAL / 6 };
            Some((Input::ApiServer(answer), (client, wait)))
        });
        answers.boxed()
    }

    /// Starts and ends streams to match the pools, and drops answers to questions that have changed.
    pub fn follow(&mut self, world: &mut World, inputs: &mut SelectAll<BoxStream<'static, Input>>) {
        let mut start = |stream: BoxStream<'static, Input>| {
            let (stream, handle) = futures::stream::abortable(stream);
            inputs.push(stream.boxed());
            handle
        };
        let pools = world.pools.iter().filter(|pool| !pool.deleting);
        let named = Vec::from_iter(pools.filter_map(|pool| pool.settings.as_ref().ok()?.pull_secret.as_ref()));
        for (secret, handle) in self.secrets.extract_if(.., |secret, _| !named.contains(&secret)) {
            handle.abort();
            world.secrets.remove(&secret);
        }
        for secret in named {
            if !self.secrets.contains_key(secret) {
                self.secrets.insert(secret.clone(), start(self.watch_secret(secret.clone())));
            }
        }

        // A pool whose Secret has not been read asks nothing.
        let asking = world.pools.iter().filter(|pool| !pool.deleting).filter_map(|pool| {
            let settings = pool.settings.as_ref().ok()?;
            let secret = match &settings.pull_secret {
                Some(secret) => Some(world.secrets.get(secret)?.as_ref().ok()?),
                None => None,
            };
            let question =
                Question { access: self.registries.access(&settings.image, secret), signers: settings.signers.clone() };
            let comparison = Comparison::wanted(pool).map(|wanted| (wanted, question.access.clone()));
            Some((&pool.id.uid, (pool, secret, question, comparison)))
        });
        let asking = BTreeMap::from_iter(asking);
        for (uid, (_, handle)) in
            self.images.extract_if(.., |uid, (asked, _)| asking.get(uid).is_none_or(|now| now.2 != *asked))
        {
            handle.abort();
            world.lookups.remove(&uid);
        }
        let is_over =
            |uid: &String, (asked, _): &mut (_, _)| asking.get(uid).and_then(|now| now.3.as_ref()) != Some(asked);
        for (uid, (_, handle)) in self.comparisons.extract_if(.., is_over) {
            handle.abort();
            world.changes.remove(&uid);
        }
        for (uid, (pool, secret, question, comparison)) in asking {
            if !self.images.contains_key(uid) {
                let (answers, pool) = (self.registries.follow(question.clone()), uid.clone());
                let handle = start(answers.map(move |lookup| Input::Lookup(pool.clone(), lookup)).boxed());
                self.images.insert(uid.clone(), (question, handle));
            }
            if let Some(asked) = comparison.filter(|_| !self.comparisons.contains_key(uid)) {
                let (answer, pool) = (
                    self.registries.compare(&asked.0, asked.0.on_nodes(pool, world.nodes.iter()), secret),
                    uid.clone(),
                );
                let input = async move { Some(Input::Compared(pool, Box::new(answer.await?))) };
                let handle = start(futures::stream::once(input).filter_map(std::future::ready).boxed());
                self.comparisons.insert(uid.clone(), (asked, handle));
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
}

fn credentials(secret: Option<Secret>) -> Result<PullSecret, String> {
    let secret = secret.ok_or("does not exist")?;
    let config = secret.data.get(SECRET_KEY).ok_or(format!("has no {SECRET_KEY} key"))?;
    if config.0.len() > LARGEST_SECRET {
        return Err(format!("is larger than {} KiB; keep only the OS registry's login in it", LARGEST_SECRET >> 10));
    }
    PullSecret::parse(&config.0).map_err(|problem| format!("has a {SECRET_KEY} that {problem}"))
}
