//! The commands that a running testbed carries out.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use testbed::karpenter::ClaimSpec;
use testbed::{ImageFault, ImageSpec, NodeSpec, Testbed};

#[derive(Serialize, Deserialize)]
pub enum Request {
    Image(Image),
    Join(Join),
    Host(Host),
    Coordinator(Coordinator),
    Daemons(Daemons),
}

impl Request {
    /// Gives what the command prints.
    pub async fn carry_out(self, testbed: &Testbed) -> Result<Option<String>> {
        match self {
            Self::Image(image) => image.push_if_new(testbed).await.map(Some),
            Self::Join(join) => join.add_node(testbed).await.map(|()| None),
            Self::Host(host) => host.act(testbed).await,
            Self::Coordinator(coordinator) => coordinator.act(testbed).await.map(|()| None),
            Self::Daemons(daemons) => testbed.swap_daemons(&daemons.from).await.map(|()| None),
        }
    }
}

#[derive(Args, Serialize, Deserialize)]
pub struct Image {
    /// Its tag and version label
    name: String,
    /// Make it an index for amd64 and arm64
    #[arg(long)]
    multi_arch: bool,
    /// Make it a bad image
    #[arg(long)]
    fault: Option<ImageFault>,
    /// Add or replace a label; an empty value removes it
    #[arg(long, value_name = "K=V", value_parser = label)]
    label: Vec<(String, String)>,
    /// Move this tag to it
    #[arg(long, value_name = "T")]
    tag: Vec<String>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it like key=value")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Image {
    async fn push_if_new(self, testbed: &Testbed) -> Result<String> {
        let registry = testbed.registry();
        let mut spec = ImageSpec::new(&self.name);
        if self.multi_arch {
            spec = spec.multi_arch(&["amd64", "arm64"]);
        }
        if let Some(fault) = self.fault {
            spec = spec.fault(fault);
        }
        let spec = self.label.iter().fold(spec, |spec, (key, value)| spec.label(key, value));
        let digest = match registry.resolve(&self.name).await? {
            Some(digest) => digest,
            None => registry.push(&spec).await?.digest,
        };
        // A bare name is a lookup, but a flag must not be dropped in silence.
        ensure!(
            spec == ImageSpec::new(&self.name) || spec.digest() == digest,
            "the image {} exists with other options; choose another name",
            self.name
        );
        for tag in &self.tag {
            registry.copy_tag(&self.name, tag).await?;
        }
        Ok(format!("{}@{digest}", registry.repository()))
    }
}

#[derive(Args, Serialize, Deserialize)]
pub struct Join {
    /// The new node's name
    node: String,
    /// The name of the image that it boots
    #[arg(long, value_name = "NAME")]
    image: String,
    /// Join with the bootc.dev/os-not-ready taint
    #[arg(long)]
    gated: bool,
    /// Give it a registered NodeClaim; needs `up --karpenter`
    #[arg(long)]
    karpenter: bool,
}

impl Join {
    async fn add_node(self, testbed: &Testbed) -> Result<()> {
        let image = &self.image;
        testbed
            .registry()
            .resolve(image)
            .await?
            .with_context(|| format!("there is no image named {image}; push it with `testbed image`"))?;
        let node = NodeSpec::new(&self.node).image(image);
        if self.karpenter {
            let claim = ClaimSpec::new(node);
            let claim = if self.gated { claim.gated() } else { claim };
            testbed.karpenter()?.join(claim).await.map(drop)
        } else {
            let node = if self.gated { node.gated() } else { node };
            testbed.machines().add(node).await.map(drop)
        }
    }
}

#[derive(Args, Serialize, Deserialize)]
pub struct Host {
    /// The node's name
    node: String,
    action: HostAction,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
enum HostAction {
    /// Print the host's `bootc status --json`
    Status,
    /// Reboot it cleanly, unasked by the agent
    Reboot,
    /// Cut its power
    PowerOff,
    /// Boot it if it is off
    PowerOn,
    /// Stop its agent, and keep it down
    StopAgent,
    /// Let its agent run again
    StartAgent,
}

impl Host {
    async fn act(self, testbed: &Testbed) -> Result<Option<String>> {
        let machine = testbed.machine(&self.node)?;
        match self.action {
            HostAction::Status => return machine.host().status_json().map(Some),
            HostAction::Reboot => machine.reboot().await?,
            HostAction::PowerOff => machine.power_off().await?,
            HostAction::PowerOn => machine.power_on().await?,
            HostAction::StopAgent => machine.stop_agent().await?,
            HostAction::StartAgent => machine.start_agent().await?,
        }
        Ok(None)
    }
}

#[derive(Args, Serialize, Deserialize)]
pub struct Coordinator {
    action: CoordinatorAction,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
enum CoordinatorAction {
    /// Stop it, and keep it down
    Stop,
    /// Start it unless it runs
    Start,
}

impl Coordinator {
    async fn act(self, testbed: &Testbed) -> Result<()> {
        match self.action {
            CoordinatorAction::Stop => testbed.coordinator().stop().await,
            CoordinatorAction::Start => testbed.coordinator().start().await.map(drop),
        }
    }
}

#[derive(Args, Serialize, Deserialize)]
pub struct Daemons {
    /// The directory that has bootc-agent and bootc-coordinator
    // Made absolute here, since the testbed has another working directory.
    #[arg(value_name = "DIR", value_parser = |dir: &str| std::path::absolute(dir))]
    from: PathBuf,
}
