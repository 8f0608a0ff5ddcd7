//! The socket between `up` and the other commands: one JSON request, one reply.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use testbed::Testbed;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::request::Request;

/// What to print, or what went wrong.
type Reply = Result<Option<String>, String>;

/// A socket's path holds about 100 bytes and `dir` may be longer, so the
/// socket is reached through a descriptor of the directory.
fn with_socket<T>(dir: &Path, action: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    action(&format!("/proc/self/fd/{}/control.sock", dir.as_raw_fd()))
}

pub fn listen(dir: &Path) -> Result<UnixListener> {
    let bind = |path: &str| {
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(listener)
    };
    with_socket(dir, bind).with_context(|| format!("making a socket in {}", dir.display()))
}

/// Carries out the request on `connection`, even if its sender has gone.
pub async fn answer(mut connection: UnixStream, testbed: &Testbed) {
    let outcome = async {
        let mut request = Vec::new();
        connection.read_to_end(&mut request).await?;
        serde_json::from_slice::<Request>(&request)?.carry_out(testbed).await
    };
    let reply: Reply = outcome.await.map_err(|error| format!("{error:#}"));
    let reply = serde_json::json!(reply).to_string();
    let _ = connection.write_all(reply.as_bytes()).await;
}

/// Has the testbed in `dir` carry out `request`, and gives what to print.
pub fn send(dir: &Path, request: &Request) -> Result<Option<String>> {
    let connect = |path: &str| std::os::unix::net::UnixStream::connect(path);
    let mut connection = with_socket(dir, connect).with_context(|| {
        let dir = dir.display();
        format!("no testbed is ready in {dir}; start one with `testbed up --dir {dir}`")
    })?;
    connection.write_all(&serde_json::to_vec(request)?)?;
    connection.shutdown(Shutdown::Write)?;
    let reply: Reply = serde_json::from_reader(connection).context("the testbed stopped before it answered")?;
    reply.map_err(anyhow::Error::msg)
}
