//! Other programs that update or reboot this node, known by their pods.

use std::collections::BTreeSet;

use bootc_shared::pod::Pod;

pub type Rivals = BTreeSet<&'static str>;

pub fn among(pods: &[Pod]) -> Rivals {
    pods.iter().filter_map(rival).collect()
}

fn rival(pod: &Pod) -> Option<&'static str> {
    let mut names = ["app.kubernetes.io/name", "name", "k8s-app"].into_iter().filter_map(|key| pod.labels.get(key));
    names.find_map(|name| ["kured", "bootc-operator"].into_iter().find(|rival| *rival == name))
}
