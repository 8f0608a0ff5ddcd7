//! A real registry, crane's, behind a proxy that adds authentication and faults.

mod image;
mod proxy;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use kube::Client;
use tokio::runtime::Handle;

use self::image::{Blob, check_tag};
pub use self::image::{Image, ImageFault, ImageSpec};
use self::proxy::Proxy;
pub use self::proxy::{Credentials, RegistryAuth, RegistryFault, RegistryRequest, RequestKind};
use crate::net::{self, Port};
use crate::process::Process;
use crate::sync::lock;
use crate::tools::Tools;

const REPOSITORY: &str = "os";

/// The registry that hosts and the coordinator see, over plain HTTP. The
/// testbed's own pushes go around the proxy: they always work, and are not
/// among the [`requests`](Self::requests).
pub struct Registry {
    address: SocketAddr,
    proxy: Arc<Proxy>,
    direct: Client,
    _crane: Process,
    crane_port: Port,
}

impl Registry {
    pub(crate) async fn start(runtime: &Handle, tools: &Tools, log: &Path) -> Result<Self> {
        let (crane, port) = net::retry_lost_port(|| async {
            let port = Port::reserve()?;
            let mut command = tools.command("crane");
            command.args(["registry", "serve", "--address", &port.to_string()]);
            let crane = Process::spawn(command, log)?;
            port.served_by(&crane).await?;
            Ok((crane, port))
        })
        .await?;
        let (proxy, address) = Proxy::start(runtime, port.address())?;
        Ok(Self { address, proxy, direct: net::http_client(port.address())?, _crane: crane, crane_port: port })
    }

    /// The registry's host and port, as an `auth.json` names it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address behind the proxy, for pushes that are too large for it.
    pub fn direct_address(&self) -> SocketAddr {
        self.crane_port.address()
    }

    /// `<address>/os`, which holds every image.
    pub fn repository(&self) -> String {
        format!("{}/{REPOSITORY}", self.address)
    }

    /// `<address>/os:<tag>`, whether or not that tag exists.
    pub fn tagged(&self, tag: &str) -> String {
        format!("{}:{tag}", self.repository())
    }

    /// Pushes an image and tags it with its name. The digest depends on `spec` alone.
    pub async fn push(&self, spec: &ImageSpec) -> Result<Image> {
        check_tag(&spec.name)?;
        let built = spec.build();
        for blob in &built.blobs {
            let path = format!("/v2/{REPOSITORY}/blobs/uploads/?digest={}", blob.digest());
            self.upload(Request::post(path), blob).await?;
        }
        for (_, manifest) in &built.platforms {
            self.put_manifest(&manifest.digest(), manifest).await?;
        }
        self.put_manifest(&spec.name, &built.top).await?;
        Ok(built.into_image(self.repository()))
    }

    /// Points `tag` at `image`, wherever it pointed before.
    pub async fn set_tag(&self, tag: &str, image: &Image) -> Result<()> {
        check_tag(tag)?;
        self.put_manifest(tag, &image.manifest).await
    }

    /// The digest that `tag` points at, if it exists.
    pub async fn resolve(&self, tag: &str) -> Result<Option<String>> {
        Ok(self.manifest(tag).await?.map(|manifest| manifest.digest()))
    }

    /// Points the tag `to` at whatever `from` points at.
    pub async fn copy_tag(&self, from: &str, to: &str) -> Result<()> {
        check_tag(to)?;
        self.put_manifest(to, &self.manifest(from).await?.with_context(|| format!("there is no tag {from}"))?).await
    }

    /// Makes it a registry that has the referrers API, and none of the tags that stand in for that.
    pub fn serve_referrers(&self, serves: bool) {
        self.proxy.serves_referrers.store(serves, Ordering::SeqCst);
    }

    /// As a client that pushes sees the image.
    pub fn direct_reference(&self, image: &Image) -> String {
        format!("{}/{REPOSITORY}@{}", self.direct_address(), image.digest)
    }

    async fn manifest(&self, tag: &str) -> Result<Option<Blob>> {
        check_tag(tag)?;
        let request = Request::get(format!("/v2/{REPOSITORY}/manifests/{tag}"));
        let answer = self.direct.send(request.body(Vec::new().into())?).await?;
        let status = answer.status();
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(status.is_success(), "the registry answered {status}");
        Blob::manifest(answer.into_body().collect_bytes().await?.into()).map(Some)
    }

    /// Changes what the registry asks for. Tokens issued for other credentials
    /// stop working.
    pub fn set_auth(&self, auth: RegistryAuth) {
        *lock(&self.proxy.auth) = auth;
    }

    /// Answers every request with `fault`, until [`heal`](Self::heal).
    pub fn fail(&self, fault: RegistryFault) {
        self.proxy.fault.send_replace(Some((fault, None)));
    }

    /// Like [`fail`](Self::fail), for one kind of request.
    pub fn fail_only(&self, kind: RequestKind, fault: RegistryFault) {
        self.proxy.fault.send_replace(Some((fault, Some(kind))));
    }

    /// Stops failing, and answers the requests that hang.
    pub fn heal(&self) {
        self.proxy.fault.send_replace(None);
    }

    /// Every request so far, oldest first, the refused ones included.
    pub fn requests(&self) -> Vec<RegistryRequest> {
        lock(&self.proxy.requests).clone()
    }

    /// How many of the [`requests`](Self::requests) are of this kind.
    pub fn count(&self, kind: RequestKind) -> usize {
        let requests = lock(&self.proxy.requests);
        requests.iter().filter(|request| request.kind == kind).count()
    }

    async fn put_manifest(&self, reference: &str, manifest: &Blob) -> Result<()> {
        let path = format!("/v2/{REPOSITORY}/manifests/{reference}");
        self.upload(Request::put(path), manifest).await
    }

    async fn upload(&self, request: http::request::Builder, blob: &Blob) -> Result<()> {
        let request = request.header(CONTENT_TYPE, blob.media_type).body(blob.bytes.clone())?;
        let answer = self.direct.request_text(request).await;
        answer.map(drop).context("pushing to the registry")
    }
}
