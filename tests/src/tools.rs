//! Finding the programs that the testbed runs, and installing those from conda-forge.

use std::env;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::names::sha256;
use crate::process::Process;

const PINS: [&str; 4] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16", "crane=0.21.6"];
const HELM: &str = "kubernetes-helm=4.2.0";
const PROMETHEUS: &str = "prometheus=2.34.0";
const COSIGN: &str = "cosign=3.0.4";
const SBOM_TOOLS: [&str; 2] = ["syft=1.44.0", "oras=1.2.3"];
const CONDA_CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
const POLL: Duration = Duration::from_millis(200);

/// The pinned etcd, Kubernetes and crane, in the user's cache.
#[derive(Clone, Debug)]
pub struct Tools {
    prefix: PathBuf,
}

impl Tools {
    /// Installs them if they are missing. Of several callers one installs and
    /// the others wait; an install that was interrupted starts afresh.
    pub async fn install() -> Result<Self> {
        Self::with(&PINS).await
    }

    /// The path of the pinned `helm`, which is installed when it is first asked for.
    pub async fn helm() -> Result<PathBuf> {
        Ok(Self::with(&[HELM]).await?.path("helm"))
    }

    /// Likewise `prometheus`.
    pub async fn prometheus() -> Result<PathBuf> {
        Ok(Self::with(&[PROMETHEUS]).await?.path("prometheus"))
    }

    /// Likewise `cosign`.
    pub async fn cosign() -> Result<PathBuf> {
        Ok(Self::with(&[COSIGN]).await?.path("cosign"))
    }

    /// Likewise `syft` and `oras`.
    pub async fn for_sboms() -> Result<Self> {
        Self::with(&SBOM_TOOLS).await
    }

    async fn with(pins: &[&str]) -> Result<Self> {
        let cache = cache_dir()?;
        let prefix = cache.join(format!("tools-{}", &sha256(pins.join(" "))[..12]));
        let complete = prefix.join("complete");
        if !complete.exists() {
            fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
            let _lock = lock_file(&prefix.with_extension("lock")).await?;
            if !complete.exists() {
                create_environment(&prefix, pins).await?;
                fs::write(complete, pins.join("\n"))?;
            }
        }
        Ok(Self { prefix })
    }

    /// The path of a program, such as `kubectl`.
    pub fn path(&self, program: &str) -> PathBuf {
        self.prefix.join("bin").join(program)
    }

    /// A command with a clean environment: etcd takes settings from variables,
    /// and all of them would follow a proxy variable.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.path(program));
        // Fewer collections: memory is cheaper here than processor time.
        command.env_clear().env("GOGC", "400").envs(env::var_os("GOMAXPROCS").map(|threads| ("GOMAXPROCS", threads)));
        command
    }
}

/// The directory with the program `karpenter` and its `crds.yaml`. They are built when they are first asked for.
pub(crate) async fn karpenter() -> Result<PathBuf> {
    const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/karpenter/build.sh");
    let mut command = tokio::process::Command::new(BUILD);
    let build =
        command.stdout(Stdio::piped()).kill_on_drop(true).spawn().with_context(|| format!("running {BUILD}"))?;
    let output = build.wait_with_output().await?;
    ensure!(output.status.success(), "{BUILD} could not build Karpenter");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// Where the tests keep what is slow to make.
pub fn cache_dir() -> Result<PathBuf> {
    let absolute = |name| Some(PathBuf::from(env::var_os(name)?)).filter(|dir| dir.is_absolute());
    let cache = absolute("XDG_CACHE_HOME")
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no cache directory for the testbed's tools: set XDG_CACHE_HOME or HOME")?;
    Ok(cache.join("bootc-rollout"))
}

async fn lock_file(path: &Path) -> Result<File> {
    let context = || format!("locking {}", path.display());
    let file = File::create(path).with_context(context)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
            Err(TryLockError::Error(error)) => return Err(error).with_context(context),
        }
    }
}

/// Installs in place, because a conda environment cannot be moved.
async fn create_environment(prefix: &Path, pins: &[&str]) -> Result<()> {
    let client = conda_client().context(
        "the testbed installs etcd and Kubernetes from conda-forge: \
         put micromamba, mamba or conda on PATH",
    )?;
    if prefix.exists() {
        fs::remove_dir_all(prefix).with_context(|| format!("removing {}", prefix.display()))?;
    }
    eprintln!("Installing {} into {}", pins.join(", "), prefix.display());
    let mut command = Command::new(client);
    command
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(pins);
    let install = Process::spawn(command, &prefix.with_extension("log"))?;
    loop {
        match install.exit_status() {
            Some(status) if status.success() => return Ok(()),
            Some(_) => return install.check().context("installing the testbed's tools"),
            None => tokio::time::sleep(POLL).await,
        }
    }
}

fn conda_client() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = CONDA_CLIENTS.iter().flat_map(|name| env::split_paths(&path).map(move |dir| dir.join(name)));
    // Set up as shell functions, the clients are named only by these variables.
    let named = ["MAMBA_EXE", "CONDA_EXE"].into_iter().filter_map(env::var_os);
    on_path.chain(named.map(PathBuf::from)).find(|client| client.is_file())
}

/// Finds one of this workspace's programs in `dir`, or else beside the running
/// executable; cargo keeps a test's executable one level further down.
pub(crate) fn own_program(dir: Option<&Path>, name: &str) -> Result<PathBuf> {
    let dir = match dir {
        Some(dir) => std::path::absolute(dir)?,
        None => {
            let mut dir = env::current_exe().context("locating the running executable")?;
            dir.pop();
            if dir.ends_with("deps") {
                dir.pop();
            }
            dir
        }
    };
    let program = dir.join(name);
    ensure!(program.is_file(), "{name} is not in {}: build it with `cargo build --workspace`", dir.display());
    Ok(program)
}

/// Runs a client that would by default talk to public services, so that it reaches only loopback and `dir`.
pub async fn run_confined(program: &Path, dir: &Path, args: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::new(program);
    command.args(args).current_dir(dir).env_clear().env("HOME", dir).stdin(Stdio::null()).kill_on_drop(true);
    // Go takes no proxy to loopback, and nothing listens on this port.
    command.envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, "http://127.0.0.1:0")));
    command.envs([("COSIGN_PASSWORD", ""), ("SYFT_CHECK_FOR_APP_UPDATE", "false")]);
    let output = command.output().await.with_context(|| format!("running {}", program.display()))?;
    ensure!(output.status.success(), "{} {args:?}: {}", program.display(), String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
