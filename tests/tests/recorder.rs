//! The recorder against the real API server, with the test writing in the daemons' names.

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use promises::Actor::{Agent, Coordinator, Other};
use promises::{HostEvent, Kind, Promise};
use serde_json::{from_value, json};
use testbed::{NAMESPACE, Options, Testbed, service_account_token};

async fn client_of(testbed: &Testbed, account: &str, pod: Option<&Pod>) -> Result<Client> {
    let token = service_account_token(&testbed.client(), account, pod).await?;
    testbed.control_plane().endpoint()?.client(Some(&token))
}

#[tokio::test]
async fn every_version_is_kept_with_its_writer() -> Result<()> {
    let options = Options { agents: false, coordinator: false, ..Options::with_nodes(1) };
    let testbed = Testbed::start(options).await?;
    let pod = from_value(json!({
        "metadata": {"name": "p"},
        "spec": {"nodeName": "node-1", "serviceAccountName": "bootc-agent", "containers": [{"name": "c", "image": "i"}]},
    }))?;
    let pod = Api::<Pod>::namespaced(testbed.client(), NAMESPACE).create(&PostParams::default(), &pod).await?;
    let agent = client_of(&testbed, "bootc-agent", Some(&pod)).await?;
    let coordinator = client_of(&testbed, "bootc-coordinator", None).await?;

    let cordon = async |client: Client, on: bool| {
        let patch = Patch::Merge(json!({"spec": {"unschedulable": on}}));
        Api::<Node>::all(client).patch("node-1", &PatchParams::default(), &patch).await
    };
    cordon(testbed.client(), true).await?;
    // Once the recorder has seen that, a patch which changes nothing cannot claim it.
    testbed.history().await?;
    cordon(agent.clone(), true).await?;
    cordon(testbed.client(), false).await?;
    assert!(testbed.check_promises().await?.holds());
    cordon(agent.clone(), true).await?;

    let leases = Api::<Lease>::namespaced(coordinator, NAMESPACE);
    leases.create(&PostParams::default(), &from_value(json!({"metadata": {"name": "l"}}))?).await?;
    leases.delete("l", &DeleteParams::default()).await?;
    testbed.machine("node-1")?.power_off().await?;
    Api::<Pod>::namespaced(agent, NAMESPACE).evict("p", &EvictParams::default()).await?;

    let history = testbed.history().await?;
    let mut cordons: Vec<_> =
        history.node("node-1").map(|(_, node, by)| (node["spec"]["unschedulable"] == true, by)).collect();
    cordons.dedup_by_key(|(on, _)| *on);
    assert_eq!(cordons, [(false, Other), (true, Other), (false, Other), (true, Agent)]);
    let writers = history.versions(Kind::Lease).chain(history.deletions(Kind::Lease));
    assert_eq!(writers.map(|(.., by)| by).collect::<Vec<_>>(), [Coordinator, Coordinator]);
    assert_eq!(history.evictions("node-1").map(|(_, pod)| pod).collect::<Vec<_>>(), ["bootc-system/p"]);
    assert!(history.host_events("node-1").any(|(_, what)| *what == HostEvent::Down));

    let report = promises::check(&history);
    assert!(report.breaches.iter().any(|breach| breach.promise == Promise::P1), "{report}");
    Ok(())
}
