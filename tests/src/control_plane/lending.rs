//! Lends API servers to one test after another, since starting one costs more than most tests do.
//!
//! A loan is a connection to the lender's socket. It is answered with one line, and ends when the borrower hangs up.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Mutex;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::baseline::Baseline;
use super::server::{Access, Server};
use super::{AUDIT_LOG, AUDIT_POLICY};
use crate::sync::lock;
use crate::tools::Tools;

/// The variable that names the lender's socket.
pub(super) const SOCKET: &str = "TESTBED_LENDER";
/// They start empty for each borrower, who keeps a copy.
const LOGS: [&str; 3] = [AUDIT_LOG, "logs/kube-apiserver.log", "logs/etcd.log"];

/// The sole use of an API server, until this is dropped.
pub(super) struct Loan {
    pub(super) access: Access,
    borrowers_dir: PathBuf,
    _connection: UnixStream,
}

impl Loan {
    pub(super) async fn take(socket: &Path, borrowers_dir: &Path) -> Result<Self> {
        let connection = UnixStream::connect(socket).await;
        let mut connection = connection.with_context(|| format!("connecting to {SOCKET}, {}", socket.display()))?;
        let mut line = String::new();
        BufReader::new(&mut connection).read_line(&mut line).await?;
        let answer: Result<Access, String> = serde_json::from_str(&line).context("the lender gave no answer")?;
        let access = answer.map_err(anyhow::Error::msg)?;
        Ok(Self { access, borrowers_dir: borrowers_dir.to_owned(), _connection: connection })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        for log in LOGS {
            if let Err(error) = fs::copy(self.access.dir().join(log), self.borrowers_dir.join(log)) {
                eprintln!("Could not keep {log}: {error}");
            }
        }
    }
}

/// An API server that is for lending.
struct Stock {
    server: Server,
    baseline: Baseline,
    _dir: TempDir,
}

impl Stock {
    async fn start() -> Result<Self> {
        let dir = TempDir::with_prefix("testbed-lent-")?;
        let server = Server::start(&Tools::install().await?, dir.path(), AUDIT_POLICY).await?;
        Ok(Self { baseline: Baseline::of(&server).await?, server, _dir: dir })
    }

    async fn clean(&self) -> Result<()> {
        self.baseline.restore(&self.server).await?;
        for log in LOGS {
            File::create(self.server.access.dir().join(log))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Lender {
    returned: Mutex<VecDeque<Stock>>,
}

impl Lender {
    async fn lend(&self, mut borrower: UnixStream) {
        let stock = self.take().await;
        let answer = stock.as_ref().map(|stock| &stock.server.access).map_err(|error| format!("{error:#}"));
        // However the connection ends, the borrower is done.
        let _ = borrower.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes()).await;
        let _ = borrower.read_u8().await;
        lock(&self.returned).extend(stock);
    }

    async fn take(&self) -> Result<Stock> {
        let returned = lock(&self.returned).pop_front();
        if let Some(stock) = returned {
            match stock.clean().await {
                Ok(()) => return Ok(stock),
                Err(error) => eprintln!("Replacing an API server: {error:#}"),
            }
        }
        Stock::start().await
    }
}

pub(super) async fn lend_to(mut command: Command) -> Result<ExitStatus> {
    let dir = TempDir::with_prefix("testbed-lender-")?;
    let socket = dir.path().join("socket");
    let listener = UnixListener::bind(&socket)?;
    // The terminal interrupts the command too, and its tests need their API servers to the end.
    let _interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let child = command.env(SOCKET, socket).kill_on_drop(true).spawn();
    let mut child = child.with_context(|| format!("starting {}", command.as_std().get_program().display()))?;
    let pid = Pid::from_raw(child.id().context("the command has no ID")?.cast_signed());

    let lender = Lender::default();
    let mut loans = FuturesUnordered::new();
    loop {
        tokio::select! {
            // A returned server is taken in before the next borrower is served.
            biased;
            status = child.wait() => return Ok(status?),
            _ = terminations.recv() => kill(pid, Signal::SIGTERM)?,
            Some(()) = loans.next() => {}
            accepted = listener.accept() => loans.push(lender.lend(accepted?.0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Namespace, Node};
    use kube::Api;

    use super::*;
    use crate::apply;

    const LEFTOVERS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: used}}
---
{apiVersion: v1, kind: Node, metadata: {name: used, finalizers: [example.com/never]}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {plural: things, kind: Thing}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

    #[tokio::test]
    async fn a_server_is_lent_again_empty_unless_its_own_objects_were_changed() -> Result<()> {
        let lender = Lender::default();
        let stock = lender.take().await?;
        let (dir, client) = (stock.server.access.dir().to_owned(), stock.server.access.client()?);
        let serves_things = async || {
            let groups = client.list_api_groups_aggregated().await?.items;
            Ok(serde_json::json!(groups).to_string().contains("example.com"))
        };
        apply(&client, LEFTOVERS).await?;
        crate::wait::value("the CRD", || async { Ok(serves_things().await?.then_some(())) }).await?;
        lock(&lender.returned).push_back(stock);

        let stock = lender.take().await?;
        assert_eq!(stock.server.access.dir(), dir);
        assert!(!fs::read_to_string(dir.join(AUDIT_LOG))?.contains("used"));
        assert_eq!(Api::<Namespace>::all(client.clone()).get_opt("used").await?, None);
        assert_eq!(Api::<Node>::all(client.clone()).get_opt("used").await?, None);
        let served: Result<bool> = serves_things().await;
        assert!(!served?);

        apply(&client, "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {a: b}}}").await?;
        lock(&lender.returned).push_back(stock);
        assert_ne!(lender.take().await?.server.access.dir(), dir);
        Ok(())
    }
}
