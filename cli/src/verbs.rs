//! The commands that only write an annotation.

use bootc_model::{image::Digest, names};
use jiff::Timestamp;

use crate::{
    annotate::annotate,
    cluster::Cluster,
    find::{Named, by_name, named, node},
    on_digest::{self, OnDigest},
    output::say,
};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Stops a pool from draining or rebooting more nodes; those that are rebooting finish
    #[command(after_help = "Examples:\n  kubectl bootc pause workers")]
    Pause { pool: String },
    /// Ends a pause
    #[command(after_help = "Examples:\n  kubectl bootc resume workers")]
    Resume { pool: String },
    /// Approves a digest for a pool with `approval: Manual`, or a downgrade
    #[command(after_help = "Examples:\n  kubectl bootc approve workers")]
    Approve(OnDigest),
    /// Halts a digest, and sends the nodes that run it back to the last good image
    #[command(after_help = "Examples:\n  kubectl bootc reject workers")]
    Reject(OnDigest),
    /// Takes a rejection back
    #[command(after_help = "Examples:\n  kubectl bootc unreject workers sha256:…")]
    Unreject {
        pool: String,
        /// As sha256:…
        #[arg(value_parser = on_digest::parse_digest)]
        digest: Digest,
    },
    /// Lets a digest skip windows, minimum age, spread and soak; maxUnavailable and disruption budgets still hold
    #[command(after_help = "Examples:\n  kubectl bootc expedite workers")]
    Expedite(OnDigest),
    /// Clears a pool's failures and halt, or one node's failure
    #[command(after_help = "Examples:\n  kubectl bootc retry workers\n  kubectl bootc retry node/node-7")]
    Retry {
        #[arg(value_name = "POOL|NODE")]
        name: String,
    },
    /// Keeps a node out of rollouts, and out of the count of unavailable nodes
    #[command(after_help = "Examples:\n  kubectl bootc skip node-7")]
    Skip { node: String },
    /// Lets a skipped node back in
    #[command(after_help = "Examples:\n  kubectl bootc unskip node-7")]
    Unskip { node: String },
}

pub async fn run(cluster: &Cluster, verb: &Verb) -> anyhow::Result<()> {
    let apis = &cluster.apis;
    let pools = apis.pools.list().await?;
    let pool = |name: &str| by_name("pool", name, &pools);
    let judge = async |flags: &OnDigest, key, done| flags.write(apis, pool(&flags.pool)?, key, done).await;
    match verb {
        Verb::Pause { pool: name } => {
            annotate(&apis.pools, pool(name)?, names::PAUSED, Some("true")).await?;
            say(format!("pool/{name}: paused"));
        }
        Verb::Resume { pool: name } => {
            let still = annotate(&apis.pools, pool(name)?, names::PAUSED, None).await?.paused;
            anyhow::ensure!(!still, "pool {name} is paused by spec.rollout.paused; set that to false");
            say(format!("pool/{name}: resumed"));
        }
        Verb::Approve(flags) => judge(flags, names::APPROVED, "approved").await?,
        Verb::Reject(flags) => judge(flags, names::REJECTED, "rejected").await?,
        Verb::Unreject { pool: name, digest } => on_digest::unreject(&apis.pools, pool(name)?, digest).await?,
        Verb::Expedite(flags) => judge(flags, names::EXPEDITE, "expedited").await?,
        Verb::Retry { name } => {
            let token = Timestamp::now().to_string();
            let nodes = apis.nodes.list().await?;
            let (kind, name) = match named(name, &nodes, &pools)? {
                Named::Node(node) => ("node", annotate(&apis.nodes, node, names::RETRY, Some(&token)).await?.id.name),
                Named::Pool(pool) => ("pool", annotate(&apis.pools, pool, names::RETRY, Some(&token)).await?.id.name),
            };
            say(format!("{kind}/{name}: asked for a retry"));
        }
        Verb::Skip { node: name } | Verb::Unskip { node: name } => {
            let skips = matches!(verb, Verb::Skip { .. });
            annotate(&apis.nodes, &node(cluster, name).await?, names::SKIP, skips.then_some("true")).await?;
            say(format!("node/{name}: {}", if skips { "skipped" } else { "no longer skipped" }));
        }
    }
    Ok(())
}
