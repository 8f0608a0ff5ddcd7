//! Finding the node or pool that someone named.

use anyhow::{anyhow, bail};
use bootc_model::{node::Node, object::View, pool::Pool};

use crate::cluster::Cluster;

pub enum Named<'a> {
    Node(&'a Node),
    Pool(&'a Pool),
}

/// `node/NAME`, `pool/NAME`, or a bare name that only one of them has.
pub fn named<'a>(
    name: &str,
    nodes: impl IntoIterator<Item = &'a Node>,
    pools: impl IntoIterator<Item = &'a Pool>,
) -> anyhow::Result<Named<'a>> {
    let (nodes, pools) = (Vec::from_iter(nodes), Vec::from_iter(pools));
    let node = |name| by_name("node", name, nodes.clone()).map(Named::Node);
    let pool = |name| by_name("pool", name, pools.clone()).map(Named::Pool);
    match name.split_once('/') {
        Some(("node" | "nodes", name)) => node(name),
        Some(("pool" | "bnp" | "bootcnodepool" | "bootcnodepools", name)) => pool(name),
        _ => match (node(name), pool(name)) {
            (Ok(_), Ok(_)) => bail!("both a node and a pool are named {name:?}; say node/{name} or pool/{name}"),
            (Ok(found), _) | (_, Ok(found)) => Ok(found),
            _ => {
                let names = nodes.iter().map(|node| &node.id.name).chain(pools.iter().map(|pool| &pool.id.name));
                Err(no_such("node or pool", name, names))
            }
        },
    }
}

/// Lists the nodes only if it cannot get this one.
pub async fn node(cluster: &Cluster, name: &str) -> anyhow::Result<Node> {
    match cluster.apis.nodes.get(name).await {
        Ok(Some(node)) => Ok(node),
        _ => by_name("node", name, &cluster.apis.nodes.list().await?).cloned(),
    }
}

/// The object of this name, or an error that suggests the nearest.
pub fn by_name<'a, T: View>(kind: &str, name: &str, objects: impl IntoIterator<Item = &'a T>) -> anyhow::Result<&'a T> {
    let objects = Vec::from_iter(objects);
    let found = objects.iter().find(|object| object.id().name == name).copied();
    found.ok_or_else(|| no_such(kind, name, objects.iter().map(|object| &object.id().name)))
}

fn no_such<'a>(kind: &str, name: &str, names: impl Iterator<Item = &'a String>) -> anyhow::Error {
    let nearest = names.map(|other| (strsim::damerau_levenshtein(name, other), other)).min();
    let nearest = nearest.filter(|(distance, other)| *distance <= name.len().max(other.len()) / 2 + 1);
    let hint = nearest.map_or(String::new(), |(_, other)| format!("; did you mean {other:?}?"));
    anyhow!("there is no {kind} {name:?}{hint}")
}
