//! `kubectl bootc plan`: what a pool would do. It changes nothing.

pub mod files;
mod preview;
mod workloads;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::bail;
use bootc_coordinator_rules::{World, suppose, suppose_answers};
use bootc_k8s::{Objects, release};
use bootc_model::{pool::Pool, text::some_of, time::parse_duration};

use crate::{
    cluster::Cluster,
    diff,
    exit::Exit,
    find::by_name,
    output::{self, Format},
    registry,
    survey::Survey,
};

pub use preview::Preview;
pub use workloads::Workloads;

/// Shows which nodes a pool selects, in what order they would update, and how long that would take
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kubectl bootc plan workers\n  kubectl bootc plan -f pool.yaml --node-time 12m")]
pub struct Flags {
    /// A pool in the cluster [default: the only one]
    pool: Option<String>,
    /// A file or directory with pools, to plan as if it had been applied; - for standard input
    #[arg(short, long, conflicts_with = "pool", value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// How long one node takes from its cordon to verified
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "DURATION")]
    node_time: Duration,
}

pub async fn run(cluster: &Cluster, flags: &Flags, format: Option<Format>) -> anyhow::Result<Exit> {
    let (client, drafts) = (&cluster.apis.client, files::read(&flags.filename)?);
    let Survey { mut world, now, .. } = Survey::take(cluster).await?;
    let mut plans = Vec::new();
    for draft in &drafts {
        let mut preview = Preview::new(&draft.pool);
        match draft.validate(client).await {
            Err(error) if matches!(error.code, Some(400 | 413 | 422)) => preview.invalid = Some(error.to_string()),
            Err(error) => preview.unchecked.push(format!("The pool was not validated: {error}")),
            Ok(()) => {}
        }
        if preview.invalid.is_none() {
            suppose(&mut world, draft.pool.clone());
        }
        plans.push((draft.pool.clone(), preview));
    }
    if drafts.is_empty() {
        let pool = chosen(&world, flags.pool.as_deref())?;
        plans.push((pool.clone(), Preview::new(pool)));
    }

    let mut answers = BTreeMap::new();
    for (pool, preview) in plans.iter_mut().filter(|(_, preview)| preview.invalid.is_none()) {
        let Ok(settings) = &pool.settings else { continue };
        let source = &settings.source;
        // The coordinator may have found it at a mirror, or with another login.
        let published = world.targets.only().and_then(|map| map.targets.present());
        let is_known =
            published.is_some_and(|it| it.pools.iter().any(|it| it.source == *source && it.target.is_some()));
        match registry::resolve(&settings.image).await {
            Ok(answer) => drop(answers.insert(pool.id.name.clone(), answer)),
            Err(error) if error.missing && !is_known => preview.invalid = Some(format!("{source}: {}", error.message)),
            Err(error) => preview.unchecked.push(format!("The image was not checked: {}", error.message)),
        }
    }
    world.api_server = Some(release(client).await);
    let unresolved = suppose_answers(&mut world, &answers, now);

    let workloads = async {
        Ok(Workloads { pods: Objects::all(client).list().await?, budgets: Objects::all(client).list().await? })
    };
    let workloads = workloads.await;
    let (mut texts, mut exit) = (Vec::new(), Exit::Done);
    for (pool, mut preview) in plans {
        if preview.invalid.is_none() {
            preview.foresee(world.clone(), !unresolved.contains(&pool.id.name), flags.node_time, now);
            preview.look_at(workloads.as_ref(), &pool, now);
            if let Some((pool, digest)) = preview.to_compare.take() {
                preview.change = diff::towards(&pool, &digest, world.nodes.iter()).await;
                preview.unchecked.extend(preview.change.is_none().then(|| diff::UNKNOWN.to_owned()));
            }
        }
        exit = if preview.invalid.is_some() || preview.refused.is_some() { Exit::Trouble } else { exit };
        texts.push(output::format(&preview, format)?);
    }
    output::print(&texts.join(if format == Some(Format::Yaml) { "---\n" } else { "\n" }));
    Ok(exit)
}

fn chosen<'a>(world: &'a World, name: Option<&str>) -> anyhow::Result<&'a Pool> {
    match (name, &Vec::from_iter(world.pools.iter())[..]) {
        (Some(name), pools) => by_name("pool", name, pools.iter().copied()),
        (None, [only]) => Ok(only),
        (None, []) => bail!("there are no pools; pass one with -f FILE"),
        (None, pools) => bail!("name one of the pools: {}", some_of(pools.iter().map(|pool| &pool.id.name))),
    }
}
