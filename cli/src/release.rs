//! `kubectl bootc release`: freeing a stuck slot by hand.

use std::io::IsTerminal;

use anyhow::{Context, ensure};
use bootc_model::names;

use crate::{
    annotate::annotate,
    cluster::Cluster,
    find::node,
    output::{print, say},
};

/// Frees a node's stuck slot, and marks the node `skip` so that it stops counting
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kubectl bootc release node-7\n  kubectl bootc release node-7 --yes")]
pub struct Flags {
    node: String,
    /// Does not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(cluster: &Cluster, flags: &Flags) -> anyhow::Result<()> {
    let (apis, name) = (&cluster.apis, &flags.node);
    let node = node(cluster, name).await?;
    let slots = apis.slots.clone().with_labels(&format!("{}={}", names::NODE_UID_LABEL, node.id.uid));
    let slot =
        slots.list().await?.pop().with_context(|| {
            format!("node {name} holds no slot; `kubectl bootc skip {name}` stops it from counting")
        })?;
    let pool = node.ours.report.pool.as_deref().unwrap_or("POOL");

    say(format!("This frees {} and marks {name} as skipped.", slot.id.name));
    say(format!("The risk: if {name} is down, the next node goes down as well, one more than maxUnavailable allows."));
    say(format!("Its agent lifts the cordon, once it runs. A halt stays until `kubectl bootc retry pool/{pool}`."));
    if !flags.yes {
        ensure!(std::io::stdin().is_terminal(), "nothing was changed; pass --yes to go ahead without being asked");
        print("Go ahead? [y/N] ");
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    }

    // The mark comes first, or the node could be given the slot again.
    annotate(&apis.nodes, &node, names::SKIP, Some("true")).await?;
    while let Some(current) = slots.list().await?.into_iter().find(|current| current.id.uid == slot.id.uid) {
        match slots.delete(&current.id).await {
            Err(error) if !error.is_outdated() => return Err(error.into()),
            _ => {}
        }
    }
    say(format!("node/{name}: released; `kubectl bootc unskip {name}` lets it back in"));
    Ok(())
}
