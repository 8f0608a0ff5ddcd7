//! `kubectl bootc status`: pools and their nodes, problems first.

mod render;
pub mod rows;
mod watch;

use self::rows::Status;
use crate::{
    cluster::Cluster,
    find::by_name,
    output::{self, Format},
    survey::Survey,
};

/// Shows pools, their progress and their nodes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl bootc status
  kubectl bootc status workers --watch
  kubectl bootc status -o wide")]
pub struct Flags {
    /// The pool to show [default: all]
    pool: Option<String>,
    /// Keeps showing it until interrupted
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(cluster: &Cluster, flags: &Flags, format: Option<Format>) -> anyhow::Result<()> {
    let (survey, only) = (Survey::take(cluster).await?, flags.pool.as_deref());
    if let Some(name) = only {
        by_name("pool", name, survey.world.pools.iter())?;
    }
    if flags.watch {
        return watch::run(cluster, survey, only, format).await;
    }
    output::print(&output::format(&Status::of(&survey, only), format)?);
    Ok(())
}
