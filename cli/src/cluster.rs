//! Finding the cluster the way kubectl does.

use std::path::PathBuf;

use bootc_coordinator::{Apis, Pool};
use bootc_shared::{
    api::{ApiError, Objects, View},
    daemon,
    node::Node,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    context: Option<String>,
    /// The namespace that bootc-rollout is installed in
    #[arg(short, long, global = true, default_value = "bootc-system")]
    namespace: String,
}

pub struct Cluster {
    pub apis: Apis,
    pub namespace: String,
}

impl ClusterFlags {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let client = daemon::connect(self.kubeconfig.as_deref(), self.context.clone()).await?;
        Ok(Cluster { apis: Apis::new(&client, &self.namespace), namespace: self.namespace.clone() })
    }
}

/// The objects of a kind whose CRD need not be installed.
pub async fn list_if_served<T: View>(objects: &Objects<T>) -> Result<Vec<T>, ApiError> {
    match objects.list().await {
        Err(error) if error.code == Some(404) => Ok(Vec::new()),
        listed => listed,
    }
}

/// The one line for an error, with the usual ones put in plain words.
pub fn explain(error: &anyhow::Error) -> String {
    let Some(api) = error.downcast_ref::<ApiError>() else { return format!("{error:#}") };
    match api.code {
        None => format!("the cluster does not answer; check --kubeconfig and --context ({api})"),
        Some(401) => "the cluster does not accept your credentials; log in again".to_owned(),
        Some(403) => format!("you lack a permission: {api}"),
        Some(404) if api.to_string().contains(Pool::PLURAL) => {
            "bootc-rollout is not installed here: the cluster has no BootcNodePool CRD".to_owned()
        }
        Some(_) => api.to_string(),
    }
}

/// The object of this name, or an error that suggests the nearest.
pub fn by_name<'a, T: View>(
    kind: &str,
    name: &str,
    objects: impl Iterator<Item = &'a T> + Clone,
) -> anyhow::Result<&'a T> {
    objects
        .clone()
        .find(|object| object.id().name == name)
        .ok_or_else(|| no_such(kind, name, objects.map(|object| &object.id().name)))
}

pub fn no_such<'a>(kind: &str, name: &str, names: impl Iterator<Item = &'a String>) -> anyhow::Error {
    let nearest = names.map(|other| (strsim::damerau_levenshtein(name, other), other)).min();
    let nearest = nearest.filter(|(distance, other)| *distance <= name.len().max(other.len()) / 2 + 1);
    anyhow::anyhow!(
        "there is no {kind} {name:?}{}",
        nearest.map_or(String::new(), |(_, other)| format!("; did you mean {other:?}?"))
    )
}

pub enum Subject {
    Node(Box<Node>),
    Pool(Box<Pool>),
}

/// `node/NAME`, `pool/NAME`, or a bare name that only one of them has.
pub fn subject<'a>(
    name: &str,
    nodes: impl Iterator<Item = &'a Node> + Clone,
    pools: impl Iterator<Item = &'a Pool> + Clone,
) -> anyhow::Result<Subject> {
    let node = |name| by_name("node", name, nodes.clone()).map(|node| Subject::Node(Box::new(node.clone())));
    let pool = |name| by_name("pool", name, pools.clone()).map(|pool| Subject::Pool(Box::new(pool.clone())));
    match name.split_once('/') {
        Some(("node" | "nodes", name)) => node(name),
        Some(("pool" | "bnp" | "bootcnodepool" | "bootcnodepools", name)) => pool(name),
        _ => match (node(name), pool(name)) {
            (Ok(_), Ok(_)) => {
                anyhow::bail!("both a node and a pool are named {name:?}; say node/{name} or pool/{name}")
            }
            (Ok(found), _) | (_, Ok(found)) => Ok(found),
            _ => Err(no_such(
                "node or pool",
                name,
                nodes.clone().map(|node| &node.id.name).chain(pools.clone().map(|pool| &pool.id.name)),
            )),
        },
    }
}
