//! Other programs that update or reboot this node, known by their pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bootc_shared::{api::Objects, pod::Pod};
use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::sync::{Notify, watch};

pub type Rivals = BTreeSet<&'static str>;

/// Keeps `rivals` up to date. They only add a note to the report, so a cache is good enough.
pub async fn follow(pods: Objects<Pod>, rivals: watch::Sender<Rivals>, changed: Arc<Notify>) {
    let mut events = std::pin::pin!(pods.watch());
    let mut by_pod = BTreeMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) | Err(_) => {
                by_pod.clear();
                continue;
            }
            Ok(Event::InitApply(pod)) => {
                by_pod.extend(rival(&pod).map(|name| (pod.id.uid, name)));
                continue;
            }
            Ok(Event::InitDone) => {}
            Ok(Event::Apply(pod)) => by_pod.extend(rival(&pod).map(|name| (pod.id.uid, name))),
            Ok(Event::Delete(pod)) => drop(by_pod.remove(&pod.id.uid)),
        }
        let found: Rivals = by_pod.values().copied().collect();
        if rivals.send_replace(found.clone()) != found {
            changed.notify_one();
        }
    }
}

fn rival(pod: &Pod) -> Option<&'static str> {
    let mut names = ["app.kubernetes.io/name", "name", "k8s-app"].into_iter().filter_map(|key| pod.labels.get(key));
    names.find_map(|name| ["kured", "bootc-operator"].into_iter().find(|rival| *rival == name))
}
