//! The loop: looks at every claim in turn, and starts the jobs that are due.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use super::holds::{Holds, Point};
use super::instance::{ClaimSpec, Instance};
use super::objects::{self, is_deleting, is_true};
use super::settings::Settings;
use super::snapshot::{Cache, Snapshot};
use super::{disrupt, launch, lifecycle, terminate};
use crate::Machines;
use crate::sync::lock;

/// A failed job is due again at once, and must not spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub(super) struct Controller {
    pub client: Client,
    pub machines: Machines,
    pub cache: Cache,
    pub holds: Holds,
    pub settings: Mutex<Settings>,
    /// Every claim ever launched, oldest first. Claims that others made are left alone.
    pub instances: Mutex<Vec<Arc<Instance>>>,
    /// By NodePool: how many claims to keep, and their pattern.
    pub replicas: tokio::sync::Mutex<BTreeMap<String, (usize, ClaimSpec)>>,
    /// While set, disruptions are decided from this.
    pub frozen: Mutex<Option<Arc<Snapshot>>>,
    pub restarts: Notify,
    /// Numbers the nodes that the stand-in names itself.
    pub names: AtomicUsize,
}

/// Each runs in a task of its own, so that one which is held stops no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Job {
    Launch,
    Register,
    Initialize,
    Provision,
    MarkEmptiness(bool),
    Disrupt(disrupt::Method),
    Delete,
    CheckNodePool,
    Terminate,
}

impl Controller {
    pub(super) fn settings(&self) -> Settings {
        lock(&self.settings).clone()
    }

    pub(super) async fn pass(&self, point: Point, instance: &Instance) {
        self.holds.pass(point, instance.node_name()).await;
    }

    /// The claims that are not yet gone.
    pub(super) fn live(&self) -> Vec<Arc<Instance>> {
        let instances = lock(&self.instances);
        instances.iter().filter(|instance| !lock(&instance.notes).terminated).cloned().collect()
    }

    /// What disruptions are decided from.
    pub(super) fn view(&self) -> Arc<Snapshot> {
        let frozen = lock(&self.frozen).clone();
        frozen.unwrap_or_else(|| Arc::new(self.cache.snapshot()))
    }

    /// Waits for one pass; jobs poll at this pace.
    pub(super) async fn pause(&self) {
        tokio::time::sleep(self.settings().pass_interval).await;
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut tasks = JoinSet::new();
        let mut running: HashMap<(String, Job), AbortHandle> = HashMap::new();
        loop {
            while tasks.try_join_next().is_some() {}
            running.retain(|_, task| !task.is_finished());
            let (now, view) = (self.cache.snapshot(), self.view());
            for instance in self.live() {
                let mut jobs = self.due(&instance, &now);
                let disrupting =
                    running.keys().any(|(claim, job)| *claim == instance.claim_name && matches!(job, Job::Disrupt(_)));
                if !disrupting && jobs.is_empty() {
                    jobs.extend(disrupt::choose(&self, &instance, &view).map(Job::Disrupt));
                }
                for job in jobs {
                    let start = || tasks.spawn(self.clone().work(instance.clone(), job));
                    running.entry((instance.claim_name.clone(), job)).or_insert_with(start);
                }
            }
            if let Err(error) = launch::top_up(&self).await {
                tracing::warn!("Karpenter cannot keep its replicas: {error:#}");
            }
            self.pause().await;
        }
    }

    fn due(&self, instance: &Instance, now: &Snapshot) -> Vec<Job> {
        let (claim, node) = (now.claim(instance), now.node(instance));
        let notes = lock(&instance.notes).clone();
        if notes.terminating || claim.is_some_and(is_deleting) || node.is_some_and(is_deleting) {
            return vec![Job::Terminate];
        }
        let Some(claim) = claim else {
            return Vec::new();
        };
        let registered = is_true(claim, "Registered");
        let expiry = objects::duration(claim, "expireAfter").zip(claim.metadata.creation_timestamp.as_ref());
        let expired = expiry.is_some_and(|(age, created)| objects::has_passed(age, created.0));
        let overdue = !registered && instance.created.elapsed() > self.settings().registration_timeout;
        let starting = node.filter(|_| !is_true(claim, "Initialized") && !is_true(claim, "Rebooting"));
        let empty = disrupt::is_consolidatable(self, instance, now);

        let jobs = [
            (Job::Launch, !notes.launched),
            (Job::Register, node.is_some() && !registered),
            (Job::Initialize, registered && starting.is_some_and(|n| lifecycle::has_started(instance, n))),
            (Job::Provision, !notes.provisioned && starting.is_some_and(|n| launch::misleads(instance, n, now))),
            (Job::MarkEmptiness(empty), empty != is_true(claim, "Consolidatable")),
            (Job::Delete, expired || overdue),
            (Job::CheckNodePool, now.node_pool(&instance.spec.node_pool).is_none_or(is_deleting)),
        ];
        jobs.into_iter().filter_map(|(job, due)| due.then_some(job)).collect()
    }

    async fn work(self: Arc<Self>, instance: Arc<Instance>, job: Job) {
        if let Err(error) = self.attempt(&instance, job).await {
            tracing::warn!(node = instance.node_name(), ?job, "Karpenter failed: {error:#}");
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    async fn attempt(&self, instance: &Instance, job: Job) -> Result<()> {
        match job {
            Job::Launch => launch::start_machine(self, instance).await,
            Job::Register => lifecycle::register(self, instance).await,
            Job::Initialize => lifecycle::initialize(self, instance).await,
            Job::Provision => launch::provision(self, instance).await,
            Job::MarkEmptiness(true) => instance.set_true("Consolidatable", "Consolidatable").await,
            Job::MarkEmptiness(false) => {
                instance.edit_status(|claim| objects::clear_condition(claim, "Consolidatable")).await
            }
            Job::Disrupt(method) => disrupt::carry_out(self, instance, method).await,
            Job::Delete => instance.delete_claim().await,
            // The garbage collector would do this, but takes half a minute to learn of a new kind.
            Job::CheckNodePool if launch::has_node_pool(self, &instance.spec).await? => Ok(()),
            Job::CheckNodePool => instance.delete_claim().await,
            Job::Terminate => terminate::run(self, instance).await,
        }
    }
}
