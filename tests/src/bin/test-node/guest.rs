//! The QEMU guest, and running commands in it over a virtual serial port.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

/// The guest's host name, and so its Node's.
pub const NODE: &str = "guest";
/// For any one wait. Emulation is slow, and gives way to whatever else runs.
pub const PATIENCE: Duration = Duration::from_secs(600);

pub const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 quiet net.ifnames=0 mitigations=off systemd.show_status=1 no_timer_check";

/// How the guest starts from the files in its directory.
#[derive(Clone, Copy)]
pub enum Boot {
    /// From `kernel`, `initrd` and `disk`.
    Direct,
    /// The same, with `target` as a second disk.
    Installer,
    /// From GRUB on `loader`, which takes the boot entry that ostree has put first on `disk`.
    Loader,
}

impl Boot {
    fn arguments(self) -> Vec<String> {
        let line = format!("root=/dev/vda rootfstype=ext4 rw {KERNEL_ARGUMENTS}");
        let direct = ["-kernel", "kernel", "-initrd", "initrd", "-append", &line];
        let (kernel, disks): (&[&str], &[&str]) = match self {
            Self::Direct => (&direct, &["disk"]),
            Self::Installer => (&direct, &["disk", "target"]),
            Self::Loader => (&[], &["loader", "disk"]),
        };
        let drive = |disk| ["-drive".to_owned(), format!("file={disk},format=raw,if=virtio,cache=unsafe")];
        kernel.iter().map(|&argument| argument.to_owned()).chain(disks.iter().flat_map(drive)).collect()
    }
}

/// An address in the guest's network that leads to a port of the testbed.
pub struct Forward {
    pub from: String,
    pub to: SocketAddr,
}

/// Dropping it switches the guest off.
pub struct Guest {
    port: BufReader<UnixStream>,
    /// For the next line of an answer.
    patience: Duration,
    _qemu: Child,
}

impl Guest {
    /// Runs in `dir`, and writes `console.log` there.
    pub async fn start(dir: &Path, boot: Boot, forwards: &[Forward]) -> Result<Self> {
        let listener = UnixListener::bind(dir.join("commands"))?;
        // Only a forward to a command takes more than one connection.
        let forwards = forwards.iter().map(|Forward { from, to }| format!(",guestfwd=tcp:{from}-cmd:socat - TCP:{to}"));
        let network = format!("user,id=net,restrict=on,ipv6=off,net=10.0.0.0/24{}", forwards.collect::<String>());
        let mut qemu = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "qemu-system-x86_64", "-nodefaults", "-display", "none"])
            .args(["-accel", "tcg", "-smp", "2", "-m", "2048", "-serial", "file:console.log"])
            .args(boot.arguments())
            .args(["-device", "virtio-rng-pci"])
            .args(["-netdev", &network, "-device", "virtio-net-pci,netdev=net,romfile="])
            .args(["-chardev", "socket,id=commands,path=commands", "-device", "virtio-serial-pci"])
            .args(["-device", "virtserialport,chardev=commands,name=commands"])
            .current_dir(dir)
            .stdin(Stdio::null())
            .stderr(std::fs::File::create(dir.join("qemu.log"))?)
            .kill_on_drop(true)
            .spawn()
            .context("starting QEMU")?;
        let patience = if matches!(boot, Boot::Installer) { 3 * PATIENCE } else { PATIENCE };
        tokio::select! {
            accepted = listener.accept() => Ok(Self { port: BufReader::new(accepted?.0), patience, _qemu: qemu }),
            status = qemu.wait() => bail!("QEMU ended ({}); see qemu.log", status?),
        }
    }

    /// Waits for the next start of userspace. A command sent during a shutdown would be lost.
    pub async fn booted(&mut self) -> Result<()> {
        while self.line().await.context("waiting for the guest to boot")? != "@@ booted" {}
        Ok(())
    }

    /// What one line of shell prints. It must succeed.
    pub async fn run(&mut self, command: &str) -> Result<String> {
        let (succeeded, output) = self.attempt(command).await?;
        ensure!(succeeded, "`{command}` failed in the guest: {output}");
        Ok(output)
    }

    pub async fn expect(&mut self, command: &str, expected: &str) -> Result<()> {
        let output = self.run(command).await?;
        ensure!(output == expected, "`{command}` printed {output:?} in the guest, not {expected:?}");
        Ok(())
    }

    pub async fn write(&mut self, path: &str, content: &str) -> Result<()> {
        self.run(&format!("echo {} | base64 --decode >{path}", BASE64_STANDARD.encode(content))).await.map(drop)
    }

    /// Repeats `command` until it succeeds.
    pub async fn until(&mut self, command: &str) -> Result<()> {
        let poll = async {
            while !self.attempt(command).await?.0 {
                sleep(Duration::from_secs(2)).await;
            }
            Ok(())
        };
        timeout(PATIENCE, poll).await.with_context(|| format!("waiting for `{command}` in the guest"))?
    }

    /// Whether one line of shell succeeds, and what it prints.
    pub async fn attempt(&mut self, command: &str) -> Result<(bool, String)> {
        self.port.write_all(format!("{command}\n").as_bytes()).await?;
        let mut output = String::new();
        loop {
            let line = self.line().await.with_context(|| format!("running `{command}` in the guest"))?;
            ensure!(line != "@@ booted", "the guest rebooted during `{command}`");
            if let Some(code) = line.strip_prefix("@@ exit ") {
                return Ok((code == "0", output.trim().to_owned()));
            }
            output.extend([&line, "\n"]);
        }
    }

    async fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        ensure!(timeout(self.patience, self.port.read_until(b'\n', &mut line)).await?? > 0, "QEMU ended; see qemu.log");
        Ok(String::from_utf8_lossy(&line).trim_end().to_owned())
    }
}
