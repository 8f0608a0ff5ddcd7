//! A cluster with no kubelets, whose Nodes and pods the benchmark writes itself.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bootc_agent::Flags;
use bootc_agent_rules::{Decision, Memory, Seen, decide};
use bootc_model::{names, node::Node, targets::TargetsConfigMap};
use clap::Parser;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use testbed::{BareCluster, Daemon, Image, ImageSpec, NAMESPACE};

use crate::{
    api, audit,
    host::Host,
    objects::{self, NODES},
    programs::Programs,
};

pub struct Site<'a> {
    pub cluster: BareCluster,
    /// An administrator's, whose requests are not logged.
    pub client: Client,
    pub images: [Image; 2],
    programs: &'a Programs,
}

/// A Node, with the pod that gives its agent an identity.
pub struct Seat {
    pub name: String,
    pod: Value,
}

impl<'a> Site<'a> {
    pub async fn start(programs: &'a Programs) -> Result<Self> {
        let cluster = BareCluster::start(programs.dir(), audit::POLICY).await?;
        let client = cluster.control_plane.client()?;
        let account = json!({"metadata": {"name": "default"}});
        api::create(&client, "/api/v1/namespaces/default/serviceaccounts", &account).await?;
        let push = async |name| cluster.registry.push(&ImageSpec::new(name)).await;
        let images = [push("v1").await?, push("v2").await?];
        Ok(Self { cluster, client, images, programs })
    }

    pub async fn coordinator(&self) -> Result<Daemon> {
        self.cluster.start_coordinator(&self.programs.coordinator_args).await
    }

    pub fn agent(&self, seat: &Seat, token: &str, host: &simhost::Host) -> Result<Daemon> {
        self.cluster.start_agent(&self.programs.agent_args, token, &seat.name, host)
    }

    /// Makes the pool while it has no nodes, and returns its targets. No coordinator is left running.
    pub async fn publish(&self, image: &Image, max_unavailable: Value) -> Result<TargetsConfigMap> {
        let coordinator = self.coordinator().await?;
        objects::roll_out(&self.client, image, max_unavailable, 0).await?;
        coordinator.terminate().await?;
        let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{}", names::TARGETS_CONFIG_MAP);
        Ok(serde_json::from_value(api::get(&self.client, &path).await?)?)
    }

    /// Creates the Node, and a Ready pod for its agent.
    pub async fn add(&self, node: &Value) -> Result<(Seat, Node)> {
        let node: Node = serde_json::from_value(objects::create_node(&self.client, node).await?)?;
        let name = node.id.name.clone();
        let manifest = include_str!("../../../deploy/manifests/20-agent.yaml");
        let mut pod = serde_saphyr::from_str::<Value>(manifest)?["spec"]["template"].take();
        (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!(format!("agent-{name}")), json!(name));
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "bootc-agent", "uid": "agents"}]);
        let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
        let mut pod = api::create(&self.client, &pods, &pod).await?;
        let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        api::patch(&self.client, &format!("{pods}/agent-{name}/status"), &ready).await?;
        let pod = json!({"metadata": {"name": pod["metadata"]["name"].take(), "uid": pod["metadata"]["uid"].take()}});
        Ok((Seat { name, pod }, node))
    }

    /// Adds a node that runs the pool's image, and says on it what its agent would.
    pub async fn add_current(&self, index: usize, image: &Image, targets: &TargetsConfigMap) -> Result<(Seat, Host)> {
        let host = Host::on(&image.reference().parse()?);
        let (seat, node) = self.add(&objects::node(&objects::node_name(index), &host.boot_id())).await?;
        let seen = Seen { node, targets: targets.targets.clone(), host: host.view(), ..Seen::default() };
        let Decision::WriteNode(change) = decide(&seen, &Memory::default(), &seat.flags().timers, Timestamp::now())
        else {
            bail!("an agent would not write")
        };
        let report = seen.node.patch(&change.ours).context("an agent would say nothing")?;
        api::patch(&self.client, &format!("{NODES}/{}", seat.name), &report).await?;
        Ok((seat, host))
    }

    pub async fn token(&self, seat: &Seat) -> Result<String> {
        let pod = serde_json::from_value(seat.pod.clone())?;
        testbed::service_account_token(&self.client, "bootc-agent", Some(&pod)).await
    }

    /// Waits until no agent has made a request for a second.
    pub async fn settle(&self, since: Timestamp) -> Result<()> {
        api::until("the agents to settle", async || {
            let requests = audit::since(&self.cluster.control_plane, since)?;
            let last = requests.iter().rfind(|request| request.agent.is_some());
            Ok(last.is_some_and(|last| {
                bootc_model::time::between(last.answered, Timestamp::now()) > Duration::from_secs(1)
            }))
        })
        .await
    }
}

impl Seat {
    pub fn flags(&self) -> Flags {
        Flags::parse_from(["bootc-agent", "--node-name", &self.name])
    }
}

/// The boot ID that a kubelet on this host would report.
pub fn boot_id(host: &simhost::Host) -> Result<String> {
    Ok(std::fs::read_to_string(host.root().join("proc/sys/kernel/random/boot_id"))?.trim().to_owned())
}
