//! Loopback ports, and the HTTP plumbing that the proxies share.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use http::header::{CONNECTION, HOST, TRANSFER_ENCODING};
use kube::{Client, Config};
use tokio::runtime::Handle;

use crate::process::Process;
use crate::wait;

/// Below the kernel's ephemeral range, so that no outgoing connection takes a
/// port before its program binds it, or while that program restarts.
const PORTS: Range<u16> = 12_000..30_000;
const LARGEST_REQUEST: usize = 16 << 20;

/// A free loopback port for a child to bind. No other testbed picks it while
/// this value lives.
pub(crate) struct Port {
    address: SocketAddr,
    /// An abstract socket named for the port: a lock that leaves no file.
    _claim: UnixDatagram,
}

impl Port {
    pub(crate) fn reserve() -> Result<Self> {
        (0..200).find_map(|_| Self::claim(rand::random_range(PORTS)).ok()).context("found no free port on 127.0.0.1")
    }

    fn claim(port: u16) -> std::io::Result<Self> {
        let name = unix::SocketAddr::from_abstract_name(format!("bootc-testbed-port-{port}"))?;
        Ok(Self {
            _claim: UnixDatagram::bind_addr(&name)?,
            address: TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.local_addr()?,
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits until the port accepts connections. Fails if `server` ends first.
    pub(crate) async fn served_by(&self, server: &Process) -> Result<()> {
        let what = format!("a server on {self}; see {}", server.log().display());
        wait::value(&what, || async {
            let connection = tokio::net::TcpStream::connect(self.address).await;
            server.check()?;
            Ok(connection.ok().map(drop))
        })
        .await
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// Runs `start` again if it failed because another program took its port.
pub(crate) async fn retry_lost_port<T, F>(mut start: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    for _ in 0..3 {
        match start().await {
            Err(error) if format!("{error:#}").contains("address already in use") => {}
            outcome => return outcome,
        }
    }
    start().await
}

/// Serves `router` on a free loopback port until `runtime` stops.
pub(crate) fn serve(runtime: &Handle, router: Router) -> Result<SocketAddr> {
    let _inside = runtime.enter();
    let socket = tokio::net::TcpSocket::new_v4()?;
    // Inherited by the connections; a watch event must not wait for an ACK.
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(1024)?;
    let address = listener.local_addr()?;
    runtime.spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

/// A plain HTTP client for one server. kube's needs no other dependency and,
/// built this way, never looks at the proxy variables.
pub(crate) fn http_client(server: SocketAddr) -> Result<Client> {
    let mut config = Config::new(format!("http://{server}").parse()?);
    config.root_cert = Some(Vec::new());
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

/// Passes `request` on, and streams the answer back.
pub(crate) async fn forward(upstream: &Client, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    for name in [HOST, CONNECTION, TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    let body = axum::body::to_bytes(body, LARGEST_REQUEST).await?;
    let request = Request::from_parts(head, body.to_vec().into());
    let mut response = upstream.send(request).await?.map(Body::new);
    for name in [CONNECTION, TRANSFER_ENCODING] {
        response.headers_mut().remove(name);
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_not_handed_out_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::claim(port.address().port()).is_err());
    }
}
