//! Other programs that update or reboot this node, known by their pods.

use bootc_model::pod::Pod;

const KNOWN: [&str; 2] = ["kured", "bootc-operator"];

pub fn rivals_among(pods: &[Pod]) -> Vec<String> {
    let is = |rival, pod: &Pod| {
        ["app.kubernetes.io/name", "name", "k8s-app"].iter().any(|key| pod.labels.get(key) == Some(rival))
    };
    KNOWN.into_iter().filter(|rival| pods.iter().any(|pod| is(*rival, pod))).map(str::to_owned).collect()
}
