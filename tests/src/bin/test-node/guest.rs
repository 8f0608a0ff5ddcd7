//! The QEMU guest, and running commands in it over a virtual serial port.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

/// The guest's host name, and so its Node's.
pub const NODE: &str = "guest";
/// For any one wait. Emulation is slow, and gives way to whatever else runs.
pub const PATIENCE: Duration = Duration::from_secs(600);

const KERNEL_ARGUMENTS: &str = "root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet net.ifnames=0 mitigations=off \
                                systemd.show_status=1 no_timer_check";

/// An address in the guest's network that leads to a port of the testbed.
pub struct Forward {
    pub from: &'static str,
    pub to: SocketAddr,
}

/// Dropping it switches the guest off.
pub struct Guest {
    port: BufReader<UnixStream>,
    _qemu: Child,
}

impl Guest {
    /// Boots the disk in `dir`, and writes `console.log` there.
    pub async fn start(dir: &Path, forwards: &[Forward]) -> Result<Self> {
        let listener = UnixListener::bind(dir.join("commands"))?;
        // Only a forward to a command takes more than one connection.
        let forwards = forwards.iter().map(|Forward { from, to }| format!(",guestfwd=tcp:{from}-cmd:socat - TCP:{to}"));
        let network = format!("user,id=net,restrict=on,ipv6=off,net=10.0.0.0/24{}", forwards.collect::<String>());
        let mut qemu = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "nice", "qemu-system-x86_64", "-nodefaults", "-display", "none"])
            .args(["-accel", "tcg", "-smp", "1", "-m", "2048", "-serial", "file:console.log"])
            .args(["-kernel", "kernel", "-initrd", "initrd", "-append", KERNEL_ARGUMENTS])
            .args(["-drive", "file=disk,format=raw,if=virtio,cache=unsafe", "-device", "virtio-rng-pci"])
            .args(["-netdev", &network, "-device", "virtio-net-pci,netdev=net,romfile="])
            .args(["-chardev", "socket,id=commands,path=commands", "-device", "virtio-serial-pci"])
            .args(["-device", "virtserialport,chardev=commands,name=commands"])
            .current_dir(dir)
            .stdin(Stdio::null())
            .stderr(std::fs::File::create(dir.join("qemu.log"))?)
            .kill_on_drop(true)
            .spawn()
            .context("starting QEMU")?;
        tokio::select! {
            accepted = listener.accept() => Ok(Self { port: BufReader::new(accepted?.0), _qemu: qemu }),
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

    async fn attempt(&mut self, command: &str) -> Result<(bool, String)> {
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
        ensure!(timeout(PATIENCE, self.port.read_until(b'\n', &mut line)).await?? > 0, "QEMU ended; see qemu.log");
        Ok(String::from_utf8_lossy(&line).trim_end().to_owned())
    }
}
