//! The `testbed` command, as a user runs it. `up` checks the promises itself when it stops.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use nix::{sys::signal::kill, unistd::Pid};
use tokio::process::Command;

use crate::{rollout::evidence::output_of, support::*};

/// `words` are a subcommand and its arguments.
fn testbed(dir: &Path, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_testbed"));
    command.args(words.split(' ')).arg("--dir").arg(dir).kill_on_drop(true);
    command
}

/// The one line with which a command fails.
async fn refusal(command: &mut Command) -> Result<String> {
    let output = command.output().await?;
    let said = String::from_utf8(output.stderr)?;
    ensure!(output.status.code() == Some(1) && said.lines().count() == 1, "{}: {said}", output.status);
    Ok(said)
}

/// Each live process's directory under `/proc`, with its parent's ID.
fn processes() -> Result<Vec<(PathBuf, u32)>> {
    let read = |path: PathBuf| {
        let stat = fs::read_to_string(path.join("stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| *state != "Z")?;
        Some((path, fields.next()?.parse().ok()?))
    };
    Ok(fs::read_dir("/proc")?.filter_map(|entry| read(entry.ok()?.path())).collect())
}

fn mentions(process: &Path, text: &str) -> bool {
    fs::read(process.join("cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(text))
}

/// The addresses on which a process listens for TCP or UDP, as the kernel prints them: in hex, without the port.
fn listeners(process: &Path) -> Result<Vec<String>> {
    let links = fs::read_dir(process.join("fd"))?.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let open: Vec<_> = links.collect();
    let mut addresses = Vec::new();
    for (table, listening) in [("tcp", "0A"), ("tcp6", "0A"), ("udp", "07"), ("udp6", "07")] {
        // A kernel without IPv6 has no such table.
        for line in fs::read_to_string(process.join("net").join(table)).unwrap_or_default().lines() {
            if let [_, local, _, state, _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..]
                && state == listening
                && open.contains(&format!("socket:[{inode}]").into())
            {
                addresses.extend(local.split(':').next().map(str::to_owned));
            }
        }
    }
    Ok(addresses)
}

/// `testbed` and the servers that it has started listen on 127.0.0.1 alone, and Karpenter nowhere.
fn ensure_only_loopback(testbed: u32, children: &[PathBuf]) -> Result<()> {
    const LOOPBACK: &str = "0100007F";
    let own = listeners(&Path::new("/proc").join(testbed.to_string()))?;
    ensure!(!own.is_empty() && own.iter().all(|address| address == LOOPBACK), "the testbed listens on {own:?}");
    for child in children {
        let addresses = listeners(child)?;
        ensure!(addresses.iter().all(|address| address == LOOPBACK), "{child:?} listens on {addresses:?}");
    }
    let karpenter = children.iter().find(|child| mentions(child, "/karpenter\0")).context("no Karpenter runs")?;
    ensure!(listeners(karpenter)?.is_empty(), "Karpenter listens");
    Ok(())
}

#[tokio::test]
async fn a_user_drives_a_testbed_from_the_shell_and_sigterm_leaves_no_process() -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let dir = &temporary.path().join("bed");
    let run = async |words: &str| Ok::<_, anyhow::Error>(output_of(&mut testbed(dir, words)).await?.trim().to_owned());
    assert!(refusal(&mut testbed(dir, "image v2")).await?.contains("testbed up"));

    let mut up = testbed(dir, "up --nodes 2 --zones 2 --karpenter").stdout(Stdio::piped()).spawn()?;
    let pid = up.id().context("`up` has ended")?;
    until("the testbed to be ready", async || {
        ensure!(up.try_wait()?.is_none(), "`up` has ended");
        Ok(dir.join("ready").exists())
    })
    .await?;
    assert!(dir.join("audit.log").is_file());
    assert!(refusal(&mut testbed(dir, "up")).await?.contains("another testbed"));
    let children = || Ok::<_, anyhow::Error>(processes()?.into_iter().filter(move |(_, parent)| *parent == pid));
    let tools = Tools::install().await?;
    let kubectl = async |words: &[&str]| {
        let mut command = Command::new(tools.path("kubectl"));
        command.env_clear().env("KUBECONFIG", dir.join("kubeconfig")).env("KUBECACHEDIR", temporary.path());
        output_of(command.args(words)).await
    };
    let get = async |kind: &str, name: &str| {
        Ok::<_, anyhow::Error>(Object(serde_json::from_str(&kubectl(&["get", kind, name, "--output=json"]).await?)?))
    };
    let booted = async |node: &str| {
        let host: Value = serde_json::from_str(&run(&format!("host {node} status")).await?)?;
        Ok::<_, anyhow::Error>(host["status"]["booted"]["image"]["version"].clone())
    };
    let labels = get("node", "node-2").await?["metadata"]["labels"].clone();
    assert_eq!([&labels["role"], &labels["topology.kubernetes.io/zone"]], ["worker", "zone-2"]);
    assert_eq!(booted("node-1").await?, "v1");

    let v2 = run("image v2 --multi-arch").await?;
    assert!(v2.contains("/os@sha256:"), "{v2}");
    assert_eq!(run("image v2").await?, v2);
    let labelled = run("image v3 --label version=3=x --label containers.bootc= --tag stable --tag next").await?;
    assert_eq!([run("image stable").await?, run("image next").await?], [labelled.as_str(); 2]);
    assert!(refusal(&mut testbed(dir, "image v3 --label version=4")).await?.contains("other options"));
    assert_ne!(run("image bad --fault no-boot").await?, v2);
    assert!(refusal(&mut testbed(dir, "join late --image unpushed")).await?.contains("unpushed"));
    assert!(refusal(&mut testbed(dir, "host nobody status")).await?.contains("nobody"));
    run("join late --image v1 --gated --karpenter").await?;
    let late = get("node", "late").await?;
    assert!(late.is_gated() && late["metadata"]["ownerReferences"][0]["kind"] == "NodeClaim", "{late:?}");

    let agents = || Ok::<_, anyhow::Error>(children()?.filter(|(it, _)| mentions(it, "--node-name\0node-1\0")).count());
    for (stop, start) in [("stop-agent", "start-agent"), ("power-off", "power-on")] {
        run(&format!("host node-1 {stop}")).await?;
        assert_eq!(agents()?, 0, "{stop}");
        run(&format!("host node-1 {start}")).await?;
        until("the agent to run", async || Ok(agents()? == 1)).await?;
    }
    let boot_id = get("node", "node-2").await?["status"]["nodeInfo"]["bootID"].clone();
    run("host node-2 reboot").await?;
    assert_ne!(get("node", "node-2").await?["status"]["nodeInfo"]["bootID"], boot_id);

    run("coordinator stop").await?;
    assert!(children()?.all(|(child, _)| !mentions(&child, "/bootc-coordinator\0")));
    let pool = json!({
        "apiVersion": "node.bootc.dev/v1alpha1",
        "kind": "BootcNodePool",
        "metadata": {"name": POOL},
        "spec": {
            "nodeSelector": {"matchLabels": {"role": "worker"}},
            "image": {"ref": v2},
            "rollout": {"maxUnavailable": 2},
        },
    });
    let manifest = temporary.path().join("pool.json");
    fs::write(&manifest, pool.to_string())?;
    kubectl(&["apply", "--filename", &manifest.to_string_lossy()]).await?;
    run("coordinator start").await?;
    kubectl(&["wait", "bnp", POOL, "--for=condition=UpToDate", "--timeout=180s"]).await?;
    for node in ["node-1", "node-2", "late"] {
        assert_eq!(booted(node).await?, "v2", "{node}");
    }

    let started: Vec<_> = children()?.map(|(child, _)| child).collect();
    assert!(started.len() >= 10, "six servers, a coordinator and three agents should run: {started:?}");
    ensure_only_loopback(pid, &started)?;
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM)?;
    let output = up.wait_with_output().await?;
    assert_eq!(output.status.code(), Some(0));
    let history = serde_json::from_slice(&fs::read(dir.join("history.json"))?)?;
    let report = promises::check(&history);
    assert!(report.holds(), "{report}");
    assert_eq!(String::from_utf8(output.stdout)?, report.to_string());
    assert!(!dir.join("ready").exists());
    // A killed agent's last command may take a moment to go.
    let is_left = |process: &PathBuf| started.contains(process) || mentions(process, &dir.to_string_lossy());
    until("every process to be gone", async || Ok(!processes()?.iter().any(|(process, _)| is_left(process)))).await
}

#[tokio::test]
async fn a_missing_conda_client_gives_one_clear_line() -> Result<()> {
    let empty = tempfile::tempdir()?;
    let mut up = testbed(&empty.path().join("bed"), "up");
    up.env_clear().env("PATH", empty.path()).env("XDG_CACHE_HOME", empty.path());
    let line = refusal(&mut up).await?;
    assert!(line.contains("micromamba, mamba or conda"), "{line}");
    Ok(())
}
