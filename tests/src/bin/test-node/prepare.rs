//! What the guest needs before it boots: programs on this machine, credentials, and the images of its pods.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testbed::{NAMESPACE, Testbed};
use tokio::process::Command;

use crate::guest::{Forward, NODE};

/// The `kubernetes` Service's address, so that pods need no kube-proxy.
const API_SERVER: &str = "10.0.0.1:443";
/// The guest's `bootc` and its containerd have this address too.
pub const REGISTRY: &str = "10.0.0.4";

/// Each program, with its Debian package.
const PROGRAMS: [(&str, &str); 6] = [
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("mmdebstrap", "mmdebstrap"),
    ("fakeroot", "fakeroot"),
    ("mkfs.ext4", "e2fsprogs"),
    ("setpriv", "util-linux"),
    ("socat", "socat"),
];

/// A user's `PATH` lacks the directory of `mkfs.ext4`.
pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

pub fn check_programs() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the guest gets this machine's kubelet, so this must be an x86-64 machine");
    let path = search_path();
    let absent = |program| !env::split_paths(&path).any(|dir| dir.join(program).is_file());
    let missing: Vec<_> = PROGRAMS.iter().filter(|(program, _)| absent(program)).map(|(_, package)| *package).collect();
    ensure!(missing.is_empty(), "install these Debian packages: {}", missing.join(" "));
    Ok(())
}

/// What leads from the guest to the testbed.
pub struct Access {
    pub forwards: [Forward; 2],
    /// The kubelet's.
    pub kubeconfig: String,
}

pub async fn access(testbed: &Testbed) -> Result<Access> {
    let mut config: Value = serde_json::from_slice(&fs::read(testbed.control_plane().kubeconfig())?)?;
    let cluster = &mut config["clusters"][0]["cluster"];
    let field = |key: &str| cluster[key].as_str().with_context(|| format!("the testbed's kubeconfig has no {key}"));
    let address = field("server")?.trim_start_matches("https://").parse()?;
    let authority = String::from_utf8(BASE64_STANDARD.decode(field("certificate-authority-data")?)?)?;
    cluster["server"] = format!("https://{API_SERVER}").into();
    // The testbed signs no certificates; this way the kubelet still has only a node's rights.
    let user = &mut config["users"][0]["user"];
    user["as"] = format!("system:node:{NODE}").into();
    user["as-groups"] = json!(["system:nodes"]);

    // Every pod mounts this, and the controller that publishes it is off.
    let metadata = json!({"name": "kube-root-ca.crt", "namespace": NAMESPACE});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": authority}});
    testbed.apply(&map.to_string()).await?;
    let forwards = [
        Forward { from: API_SERVER.to_owned(), to: address },
        Forward { from: format!("{REGISTRY}:80"), to: testbed.registry().address() },
    ];
    Ok(Access { forwards, kubeconfig: config.to_string() })
}

pub fn crane(testbed: &Testbed, dir: &Path) -> Command {
    let mut command = Command::new(testbed.control_plane().tools().path("crane"));
    command.env_clear().current_dir(dir);
    command
}

/// Pushes the archive `image`, and the pause image whose layer is in `dir`.
pub async fn push_pod_images(testbed: &Testbed, image: &Path, dir: &Path) -> Result<()> {
    let crane = || crane(testbed, dir);
    // A runtime looks for a bare name under `library/`.
    let library = format!("{}/library", testbed.registry().direct_address());
    let (pause, ours) =
        (format!("{library}/pause:1"), format!("{library}/bootc-rollout:{}", env!("CARGO_PKG_VERSION")));
    run(crane().args(["append", "--oci-empty-base", "--new_layer=pause.tar", "--new_tag", &pause])).await?;
    run(crane().args(["mutate", "--entrypoint=/busybox,sleep,inf", "--set-platform=linux/amd64", &pause])).await?;
    let layout = dir.join("image");
    fs::create_dir(&layout)?;
    run(Command::new("tar").arg("-xf").arg(image).arg("-C").arg(&layout)).await?;
    run(crane().arg("push").arg(&layout).arg(ours)).await.map(drop)
}

/// What `command` prints. It must succeed.
pub async fn run(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.kill_on_drop(true).output().await.with_context(|| format!("starting {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
