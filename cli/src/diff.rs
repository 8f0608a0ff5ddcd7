//! `kubectl bootc diff`: what an update changes. No layer is pulled.

use std::time::Duration;

use anyhow::{Context, anyhow};
use bootc_coordinator_rules::Comparison;
use bootc_model::{
    image::{Change, Digest, ImageRef, PackageChange},
    node::Node,
    pool::Pool,
};

use crate::{
    cluster::{Cluster, ClusterFlags},
    find::by_name,
    output::{self, Format, Page, Render, Tone},
    registry,
};

/// This is all that the user asked for, so it is worth a longer wait than the other commands' lookups.
const PATIENCE: Duration = Duration::from_secs(30);

pub const UNKNOWN: &str = "What it changes is not known; `kubectl bootc diff` waits longer, and says why";

/// Shows what a pool's new image changes, or what differs between two images
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl bootc diff workers\n  kubectl bootc diff r.example/os:41 r.example/os:42 -o json"
)]
pub struct Flags {
    /// A pool, or the old image
    #[arg(value_name = "POOL|REF")]
    first: String,
    /// The new image; no cluster is needed for two images
    #[arg(value_name = "REF")]
    second: Option<ImageRef>,
    /// The platform to compare [default: that of most of the pool's nodes, or amd64]
    #[arg(long, value_name = "ARCH")]
    arch: Option<String>,
}

pub async fn run(cluster: &ClusterFlags, flags: &Flags, format: Option<Format>) -> anyhow::Result<()> {
    let change = match &flags.second {
        Some(to) => {
            let comparison = Comparison { from: Some(flags.first.parse()?), to: to.clone() };
            let change = registry::compare(&comparison, (flags.arch.clone(), None), PATIENCE).await;
            let change = change.map_err(|error| anyhow!("cannot compare the images: {}", error.message))?;
            // A pool's old image may well be gone, but one that was typed is a mistake.
            if let Some(image) = comparison.from.filter(|from| from.digest.is_some() && change.packages.is_none()) {
                registry::locate(&image).await.map_err(|error| anyhow!("{}: {}", flags.first, error.message))?;
            }
            change
        }
        None => of_pool(&cluster.connect().await?, flags).await?,
    };
    if let Some(wanted) = flags.arch.as_ref().filter(|wanted| change.architecture.as_ref() != Some(wanted)) {
        anyhow::bail!("the new image has no platform {wanted}");
    }
    output::print(&output::format(&change, format)?);
    Ok(())
}

async fn of_pool(cluster: &Cluster, flags: &Flags) -> anyhow::Result<Change> {
    anyhow::ensure!(!flags.first.contains('/') || flags.first.starts_with("pool/"), "give a pool, or two images");
    let (name, pools) = (flags.first.trim_start_matches("pool/"), cluster.apis.pools.list().await?);
    let pool = by_name("pool", name, &pools)?;
    let comparison = pool.status.newest_digest().and_then(|digest| Comparison::of(pool, &digest));
    let comparison = comparison.with_context(|| format!("pool {name} has no target; `kubectl bootc why` says why"))?;
    let (architecture, kept) = comparison.on_nodes(pool, cluster.apis.nodes.list().await?.iter());
    let answer = registry::compare(&comparison, (flags.arch.clone().or(architecture), kept), PATIENCE).await;
    // The coordinator may have a mirror or a login that we lack.
    answer.or_else(|error| {
        let stored = pool.status.change.clone().filter(|change| comparison.is_answered_by(change));
        stored
            .inspect(|_| eprintln!("This is the pool's status.change, since the registry failed: {}", error.message))
            .with_context(|| format!("cannot compare the images: {}", error.message))
    })
}

/// For a summary: the pool's own if it has one, and otherwise the registry's if that answers.
pub async fn towards<'a>(pool: &Pool, digest: &Digest, nodes: impl Iterator<Item = &'a Node>) -> Option<Change> {
    let comparison = Comparison::of(pool, digest)?;
    match pool.status.change.clone().filter(|change| comparison.is_answered_by(change)) {
        Some(stored) => Some(stored),
        None => {
            let change = registry::compare(&comparison, comparison.on_nodes(pool, nodes), registry::PATIENCE);
            tokio::time::timeout(registry::PATIENCE, change).await.ok()?.ok().map(Change::abridged)
        }
    }
}

pub fn summary(change: &Change) -> String {
    let kernel = (change.from_kernel != change.to_kernel)
        .then(|| format!("; kernel {}", step(&change.from_kernel, &change.to_kernel)));
    format!(
        "Changes: version {}{}; {} to download; packages {}.",
        step(&change.from_version, &change.to_version),
        kernel.unwrap_or_default(),
        size(change.pull_bytes),
        counts(change).unwrap_or("unknown".to_owned())
    )
}

fn counts(change: &Change) -> Option<String> {
    let packages = change.packages.as_ref()?;
    Some(format!(
        "{} added, {} removed, {} changed",
        packages.added_count, packages.removed_count, packages.changed_count
    ))
}

fn step(from: &Option<impl ToString>, to: &Option<impl ToString>) -> String {
    let from = from.as_ref().map_or("unknown".to_owned(), ToString::to_string);
    let to = to.as_ref().map_or("unknown".to_owned(), ToString::to_string);
    if from == to { to } else { format!("{from} → {to}") }
}

fn size(bytes: i64) -> String {
    let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| bytes >> shift > 0);
    unit.map_or(format!("{bytes} B"), |(shift, unit)| format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)))
}

impl Render for Change {
    fn render(&self, page: &mut Page) {
        let built = [self.from_created, self.to_created].map(|time| time.map(|time| format!("{time:.0}")));
        let platform = self.architecture.as_ref().map_or(String::new(), |it| format!(", on {it}"));
        let rows = [
            ("Image", page.abridge(&step(&self.from_digest, &Some(&self.to_digest)))),
            ("Version", step(&self.from_version, &self.to_version)),
            ("Built", step(&built[0], &built[1])),
            ("Kernel", step(&self.from_kernel, &self.to_kernel)),
            ("Download", format!("{} of {}{platform}", size(self.pull_bytes), size(self.total_bytes))),
        ];
        page.table(0, &rows.map(|(name, value)| (Tone::Plain, vec![name.to_owned(), value])));
        page.blank();
        let Some((packages, counts)) = self.packages.as_ref().zip(counts(self)) else {
            let why = self.packages_unknown.as_deref().unwrap_or_default();
            return page.say(0, Tone::Warning, &format!("Packages are unknown: {why}."));
        };
        page.say(0, Tone::Strong, &format!("Packages, by {}: {counts}", packages.source));
        let row = |PackageChange { name, from, to }: &PackageChange| match (from, to) {
            (None, version) => (Tone::Good, vec!["+".into(), name.clone(), version.clone().unwrap_or_default()]),
            (Some(version), None) => (Tone::Bad, vec!["-".into(), name.clone(), version.clone()]),
            (Some(_), Some(_)) => (Tone::Plain, vec!["~".into(), name.clone(), step(from, to)]),
        };
        let rows = Vec::from_iter(packages.added.iter().chain(&packages.removed).chain(&packages.changed).map(row));
        page.table(2, &rows);
        let more = packages.added_count + packages.removed_count + packages.changed_count - rows.len() as i64;
        if more > 0 {
            page.say(2, Tone::Plain, &format!("and {more} more"));
        }
    }
}
