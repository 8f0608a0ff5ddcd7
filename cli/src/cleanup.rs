//! `kubectl bootc cleanup`: undoing what the daemons were removed too early to undo.

use anyhow::{bail, ensure};
use bootc_k8s::{ApiError, Objects};
use bootc_model::{
    claim::Claim,
    lease::LeaderLease,
    names::{IN_POOL_FILE, LEADER_LEASE, POOL_FINALIZER, UNPIN_SCRIPT},
    node::Node,
    object::View,
    owned::Field,
    pool::Pool,
    stored::Stored,
    text::some_of,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    advice::on_host,
    cluster::{Cluster, DAEMON_PODS, list_if_served},
    output::say,
};

/// How often an object is read again because someone else wrote to it first.
const TRIES: usize = 10;

/// Undoes what is left after bootc-rollout was removed
///
/// Restores Nodes and NodeClaims, deletes slots, the targets and copied credentials, and takes our
/// finalizer off pools. Pools themselves and the startup taint are yours, and stay. Hosts that were
/// updated stay pinned to their digest.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl bootc cleanup --dry-run\n  kubectl bootc cleanup\n  kubectl bootc cleanup --show-unpin"
)]
pub struct Flags {
    /// Only prints what would be done
    #[arg(long)]
    dry_run: bool,
    /// Goes ahead although a coordinator or an agent seems to be running
    #[arg(long)]
    force: bool,
    /// Only prints each host's command to follow its earlier tag again
    #[arg(long, conflicts_with_all = ["dry_run", "force"])]
    show_unpin: bool,
}

pub async fn run(cluster: &Cluster, flags: &Flags) -> anyhow::Result<()> {
    let apis = &cluster.apis;
    let nodes = apis.nodes.list().await?;
    if flags.show_unpin {
        show_unpin(&nodes);
        return Ok(());
    }
    let leases = Objects::<LeaderLease>::within(&apis.client, &cluster.namespace).named(LEADER_LEASE);
    if let Some(rival) = running(cluster, &nodes, &leases).await?.filter(|_| !flags.force) {
        ensure!(
            flags.dry_run,
            "{rival}, and would race this; delete the pools instead, remove bootc-rollout first, or pass --force"
        );
        say(format!("Note: {rival}, so a real run would refuse without --force."));
    }

    let mut sweep = Sweep { dry_run: flags.dry_run, done: 0 };
    for node in &nodes {
        let ours = node.ours.erased();
        let uncordons = node.ours.fields.is_on(Field::Cordon) && !ours.fields.is_on(Field::Cordon);
        let what = if uncordons { "uncordon and restore" } else { "restore" };
        sweep.change(&apis.nodes, node, what, |node: &Node| node.patch(&node.ours.erased())).await?;
    }
    let claims = list_if_served(&apis.claims).await?;
    for claim in &claims {
        sweep.change(&apis.claims, claim, "restore", Claim::release).await?;
    }
    sweep.delete(&apis.slots).await?;
    sweep.delete(&apis.targets).await?;
    sweep.delete(&apis.copies).await?;
    sweep.delete(&leases).await?;
    for pool in list_if_served(&apis.pools).await? {
        sweep.change(&apis.pools, &pool, "remove our finalizer from", without_finalizer).await?;
    }

    say(format!(
        "Hosts that bootc-rollout updated stay pinned to their digest, and will not update again by themselves. \
         `kubectl bootc cleanup --show-unpin` gives each one's command to follow its earlier tag. Where no agent \
         saw the node leave its pool, bootc's own update timer stays held until /{IN_POOL_FILE} is removed."
    ));

    let unreadable_nodes =
        nodes.iter().filter(|node| matches!(node.ours.record, Stored::Unreadable(_))).map(|node| &node.id.name);
    let unreadable_claims =
        claims.iter().filter(|claim| matches!(claim.record, Stored::Unreadable(_))).map(|claim| &claim.id.name);
    let unreadable = some_of(unreadable_nodes.chain(unreadable_claims));
    if !unreadable.is_empty() {
        bail!(
            "the records on {unreadable} are damaged or from a newer release, and were kept; use a newer plugin, or \
             check the cordon and annotations and delete the record by hand"
        );
    }
    let is_guarded = |node: &&Node| node.operation().is_some_and(|operation| operation.policy.watchdog);
    for node in nodes.iter().filter(is_guarded) {
        say(format!(
            "Warning: the watchdog of {} may be armed, and would roll it back and reboot it. \
             To disarm it, run there: rm /var/lib/bootc-rollout/armed",
            node.id.name
        ));
    }
    if sweep.done == 0 {
        say("Nothing of bootc-rollout's is left to undo.");
    } else if nodes.iter().any(|node| node.record().is_some()) {
        say("Hosts cannot be reached from here. \
             A locked image and copied credentials go with a host's next full reboot.");
    }
    Ok(())
}

/// The tag is in a script on each host, since a Node keeps nothing of ours once it has left its pool.
fn show_unpin(nodes: &[Node]) {
    say("# Warning: each command stages the image that the host's earlier tag points at now. Its next reboot applies");
    say("# that, and bootc-fetch-apply-updates.timer, where it is enabled, will reboot the node without a drain.");
    say("# Take a node out of its pool first. On a pinned host without the script, run: bootc switch REPOSITORY:TAG");
    for node in nodes {
        say(on_host(&node.id.name, &format!("sh /{UNPIN_SCRIPT}")));
    }
}

/// Which of our daemons seems to be alive.
async fn running(cluster: &Cluster, nodes: &[Node], leases: &Objects<LeaderLease>) -> Result<Option<String>, ApiError> {
    if leases.list().await?.iter().any(|lease| lease.is_held_at(Timestamp::now())) {
        return Ok(Some("a coordinator holds the leader Lease".to_owned()));
    }
    let pods = cluster.apis.agents.clone().with_labels(DAEMON_PODS).list().await?;
    // A pod on a dead node stays for ever. One that is not Ready on a live node may be about to be.
    let live = pods.iter().filter(|pod| nodes.iter().any(|node| node.id.name == pod.node && node.ready));
    let live = some_of(live.map(|pod| &pod.id.name));
    Ok((!live.is_empty()).then(|| format!("bootc-rollout is still running ({live})")))
}

fn without_finalizer(pool: &Pool) -> Option<Value> {
    let others: Vec<_> = pool.finalizers.iter().filter(|finalizer| *finalizer != POOL_FINALIZER).collect();
    (others.len() < pool.finalizers.len()).then(|| json!({"metadata": {"finalizers": others}}))
}

struct Sweep {
    dry_run: bool,
    done: usize,
}

impl Sweep {
    async fn change<T: View>(
        &mut self,
        objects: &Objects<T>,
        object: &T,
        what: &str,
        patch: impl Fn(&T) -> Option<Value>,
    ) -> Result<(), ApiError> {
        let mut object = object.clone();
        for tries_left in (0..TRIES).rev() {
            let Some(patch) = patch(&object) else { break };
            let written = if self.dry_run { Ok(()) } else { objects.patch(object.id(), patch).await.map(drop) };
            match written {
                Err(error) if error.is_outdated() && tries_left > 0 => match objects.get(&object.id().name).await? {
                    Some(newer) => object = newer,
                    None => break,
                },
                written => return written.map(|()| self.tell(what, &object)),
            }
        }
        Ok(())
    }

    async fn delete<T: View>(&mut self, objects: &Objects<T>) -> Result<(), ApiError> {
        for object in objects.list().await? {
            if !self.dry_run {
                objects.delete(object.id()).await?;
            }
            self.tell("delete", &object);
        }
        Ok(())
    }

    fn tell<T: View>(&mut self, what: &str, object: &T) {
        self.done += 1;
        say(format!("{what} {}/{}{}", T::PLURAL, object.id().name, if self.dry_run { " (dry run)" } else { "" }));
    }
}
