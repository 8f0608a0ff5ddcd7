//! From one node uncordoned to the next cordoned, with the real daemons on the testbed.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, ensure};
use bootc_model::time::between;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use serde_json::json;
use testbed::{ImageSpec, NAMESPACE, Testbed, service_account_token};

use crate::{
    api,
    audit::{self, Request, Tally},
    figures::{Figures, HANDOFF, WRITES, median},
    objects,
    programs::Programs,
};

const NODES: usize = 10;

pub async fn run(programs: &Programs, figures: &Figures) -> Result<()> {
    let testbed = Testbed::start(programs.testbed(NODES)).await?;
    let push = async |name| testbed.registry().push(&ImageSpec::new(name)).await;
    objects::roll_out(&testbed.client(), &push("v1").await?, json!(1), NODES).await?;
    let began = Timestamp::now();
    objects::roll_out(&testbed.client(), &push("v2").await?, json!(1), NODES).await?;
    let mut requests = audit::since(testbed.control_plane(), began)?;
    let tally = Tally::of(&requests, NODES);
    figures.detail(format!("{NODES} real agents: {tally}"));
    figures.record(WRITES, tally.writes());
    testbed.check_promises().await?;

    testbed.coordinator().stop().await?;
    for machine in testbed.machines().all() {
        machine.stop_agent().await?;
    }
    // The whole rollout is repeated, so that each request finds what it found then.
    requests.retain(Request::is_on_the_path);
    let (clients, mut bare) = (clients(&testbed).await?, Vec::new());
    for request in &requests {
        bare.push(request.replay(clients.get(&request.agent).context("a request by an unknown agent")?).await?);
    }

    let cordon = |index: &usize| Some(requests[*index].body["spec"].get("unschedulable")?.is_boolean());
    let turns: Vec<_> = (0..requests.len()).filter(|index| cordon(index).is_some()).collect();
    let handoffs = turns.windows(2).filter(|pair| (cordon(&pair[0]), cordon(&pair[1])) == (Some(false), Some(true)));
    let handoffs: Vec<(Duration, Duration)> = handoffs
        .map(|pair| {
            let took = between(requests[pair[0]].answered, requests[pair[1]].answered);
            (took, relay(&requests[pair[0]..=pair[1]]).map(|offset| bare[pair[0] + offset]).sum())
        })
        .collect();
    ensure!(handoffs.len() == NODES - 1, "found {} handoffs among {NODES} nodes", handoffs.len());
    let (took, bare) = (median(handoffs.iter().map(|it| it.0)), median(handoffs.iter().map(|it| it.1)));
    figures.detail(format!("handoff: {took:.1} ms; the same requests bare {bare:.1} ms"));
    figures.record(HANDOFF, took / bare);
    Ok(())
}

/// The requests after the uncordon that the cordon waits for: the first agent's up to its finish, the
/// coordinator's up to its grant, and then the next agent's. What goes on beside them would flatter the ratio.
fn relay(handoff: &[Request]) -> impl Iterator<Item = usize> {
    let runners = [&handoff[0].agent, &None, &handoff[handoff.len() - 1].agent];
    let mut leg = 0;
    (1..handoff.len()).filter(move |&index| {
        let request = &handoff[index];
        let runs = request.agent == *runners[leg];
        let finishes = request.body["metadata"]["annotations"].get("bootc.dev/outcome").is_some();
        leg = (leg + usize::from(runs && (finishes || request.verb == "create"))).min(2);
        runs
    })
}

/// A client with each daemon's identity, so that the same admission policies run.
async fn clients(testbed: &Testbed) -> Result<HashMap<Option<String>, Client>> {
    let (admin, endpoint) = (testbed.client(), testbed.control_plane().endpoint()?);
    let token = service_account_token(&admin, "bootc-coordinator", None).await?;
    let mut clients = HashMap::from([(None, api::client(&endpoint, &token)?)]);
    for pod in Api::<Pod>::namespaced(admin.clone(), NAMESPACE).list(&Default::default()).await? {
        let token = service_account_token(&admin, "bootc-agent", Some(&pod)).await?;
        clients.insert(pod.spec.and_then(|spec| spec.node_name), api::client(&endpoint, &token)?);
    }
    Ok(clients)
}
