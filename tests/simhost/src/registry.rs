//! Pulling an image's manifest and configuration from a registry on the loopback interface.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{ACCEPT, AUTHORIZATION, WWW_AUTHENTICATE};
use reqwest::{Client, Response, StatusCode, Url};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::state::Image;

/// The first of these that exists is used alone.
const AUTH_FILES: [&str; 3] = ["run/ostree/auth.json", "etc/ostree/auth.json", "usr/lib/ostree/auth.json"];

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Reference<'a> {
    pub registry: &'a str,
    pub repository: &'a str,
    /// A digest or a tag.
    pub version: &'a str,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host == "localhost" || host.contains(['.', ':']) => (host, path),
            _ => ("docker.io", name),
        };
        let (repository, tag) = path.split_once(':').unwrap_or((path, "latest"));
        let version = digest.unwrap_or(tag);
        let is_plain =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
        ensure!(is_plain(repository) && is_plain(version), "invalid reference format: {text:?}");
        Ok(Self { registry, repository, version })
    }

    /// The keys that credentials and policy rules can have for this image, the narrowest first.
    pub fn scopes(&self) -> Vec<String> {
        let name = format!("{}/{}", self.registry, self.repository);
        std::iter::successors(Some(name.as_str()), |scope| Some(scope.rsplit_once('/')?.0)).map(str::to_owned).collect()
    }
}

pub struct Login {
    /// Encoded for Basic authentication.
    auth: String,
    identity_token: Option<String>,
}

/// The credentials in the host's `auth.json` for `reference`.
pub fn host_credentials(root: &Path, reference: &Reference) -> Result<Option<Login>> {
    let Some(path) = AUTH_FILES.iter().find(|path| root.join(path).exists()) else {
        return Ok(None);
    };
    let text = std::fs::read_to_string(root.join(path)).with_context(|| format!("reading /{path}"))?;
    credentials(&text, reference).with_context(|| format!("parsing /{path}"))
}

/// Like the real tools, this asks a helper first, and then takes the narrowest key even if it has no login. It reads
/// an entry's `auth` and, only beside that, its `identitytoken`; not `username` or `password`. No helper is installed.
pub fn credentials(auth_json: &str, reference: &Reference) -> Result<Option<Login>> {
    let file: Value = serde_json::from_str(auth_json)?;
    if let Some(helper) = file["credHelpers"][reference.registry].as_str() {
        bail!("error getting credentials - err: exec: \"docker-credential-{helper}\": executable file not found");
    }
    // A key in the form of a URL stands for its whole registry, and comes last.
    let is_url =
        |key: &str| key.split_once("://").and_then(|(_, rest)| rest.split('/').next()) == Some(reference.registry);
    let by_url = || Some(file["auths"].as_object()?.iter().find(|(key, _)| is_url(key))?.1);
    let entry = reference.scopes().iter().find_map(|scope| file["auths"].get(scope)).or_else(by_url);
    let text = |name: &str| Some(entry?[name].as_str()?.to_owned()).filter(|text| !text.is_empty());
    Ok(text("auth").map(|auth| Login { auth, identity_token: text("identitytoken") }))
}

/// Fetches the image for `architecture`. Its layers hold nothing that matters here, and stay put.
pub fn pull(reference: &Reference, architecture: &str, credentials: Option<Login>) -> Result<Image> {
    let pull = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut repository = Repository { client: client()?, reference, credentials, authorization: None };
        runtime.block_on(repository.image(architecture))
    };
    // On a thread of its own, because the caller's may belong to another runtime.
    std::thread::scope(|scope| scope.spawn(pull).join()).map_err(|_| anyhow!("the pull panicked"))?
}

fn client() -> Result<Client> {
    // This fails only if a provider is installed already.
    #[expect(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(Client::builder()
        .no_proxy()
        // Registries speak plain HTTP here, and loading the system's authorities is slow.
        .tls_certs_only([])
        // Neither a redirect nor a resolver may lead away from the loopback interface.
        .redirect(reqwest::redirect::Policy::none())
        .resolve("localhost", SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))
        .timeout(REQUEST_TIMEOUT)
        .build()?)
}

/// Parses `text`, and lets every host that is not on the loopback interface fail to resolve.
fn loopback_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).with_context(|| format!("invalid URL {text:?}"))?;
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    ensure!(
        host == "localhost" || address.is_ok_and(|address| address.is_loopback()),
        "dial tcp: lookup {host}: no such host"
    );
    Ok(url)
}

struct Repository<'a> {
    client: Client,
    reference: &'a Reference<'a>,
    credentials: Option<Login>,
    authorization: Option<String>,
}

impl Repository<'_> {
    async fn image(&mut self, architecture: &str) -> Result<Image> {
        let (mut digest, mut manifest) = self.document("manifest", self.reference.version).await?;
        if let Some(entries) = manifest["manifests"].as_array() {
            let platform = entries
                .iter()
                .find(|entry| entry["platform"]["architecture"] == architecture)
                .and_then(|entry| entry["digest"].as_str())
                .with_context(|| {
                    format!("no image found in image index for architecture {architecture:?}, OS \"linux\"")
                })
                .context("choosing image instance")?;
            (digest, manifest) = self.document("manifest", platform).await?;
        }
        let config = manifest["config"]["digest"].as_str().context("the manifest has no config")?;
        let (_, config) = self.document("blob", config).await?;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let labels = &config["config"]["Labels"];
        Ok(Image {
            digest,
            architecture: text(&config["architecture"]).context("the config has no architecture")?,
            version: text(&labels["org.opencontainers.image.version"]),
            created: text(&config["created"]),
            kernel: text(&labels["testbed.bootc.dev/kernel"]),
            kubelet: text(&labels["testbed.bootc.dev/kubelet"]),
            fault: serde_json::from_value(labels["testbed.bootc.dev/fault"].clone())
                .context("reading the image's fault label")?,
        })
    }

    /// A manifest or a blob, with its digest.
    async fn document(&mut self, kind: &str, name: &str) -> Result<(String, Value)> {
        let &Reference { registry, repository, .. } = self.reference;
        let context = || format!("reading {kind} {name} in {registry}/{repository}");
        let url = format!("http://{registry}/v2/{repository}/{kind}s/{name}");
        let body = self.download(&url).await.with_context(context)?;
        let digest = format!("sha256:{:x}", Sha256::digest(&body));
        if name.contains(':') && name != digest {
            return Err(anyhow!("the content has the digest {digest}").context(context()));
        }
        Ok((digest, serde_json::from_slice(&body).with_context(context)?))
    }

    async fn download(&mut self, url: &str) -> Result<Vec<u8>> {
        let url = loopback_url(url)?;
        let mut response = self.get(url.clone(), self.authorization.as_deref()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let challenge = response.headers().get(WWW_AUTHENTICATE);
            let challenge = challenge.and_then(|value| value.to_str().ok()).unwrap_or_default();
            self.authorization = self.answer(challenge).await?;
            if self.authorization.is_some() {
                response = self.get(url, self.authorization.as_deref()).await?;
            }
        }
        body(response).await
    }

    /// The `Authorization` header that `challenge` asks for.
    async fn answer(&self, challenge: &str) -> Result<Option<String>> {
        let basic = self.credentials.as_ref().map(|login| format!("Basic {}", login.auth));
        let Some(parameters) = challenge.strip_prefix("Bearer ") else {
            return Ok(basic);
        };
        let parameter = |name: &str| {
            let (_, rest) = parameters.split_once(&format!("{name}=\""))?;
            Some(rest.split_once('"')?.0)
        };
        let token = async {
            let mut url = loopback_url(parameter("realm").context("the challenge has no realm")?)?;
            url.query_pairs_mut()
                .append_pair("scope", &format!("repository:{}:pull", self.reference.repository))
                .extend_pairs(parameter("service").map(|service| ("service", service)));
            let reply = match self.credentials.as_ref().and_then(|login| login.identity_token.as_ref()) {
                Some(token) => {
                    url.query_pairs_mut()
                        .append_pair("grant_type", "refresh_token")
                        .append_pair("refresh_token", token);
                    let form = url.query().unwrap_or_default().to_owned();
                    url.set_query(None);
                    self.client.post(url).body(form).send().await?
                }
                None => self.get(url, basic.as_deref()).await?,
            };
            let reply = body(reply).await?;
            let reply: Value = serde_json::from_slice(&reply)?;
            let token = reply["token"].as_str().or(reply["access_token"].as_str());
            token.map(|token| format!("Bearer {token}")).context("the reply has no token")
        };
        token.await.map(Some).context("unable to retrieve auth token")
    }

    async fn get(&self, url: Url, authorization: Option<&str>) -> Result<Response> {
        let mut request = self.client.get(url).header(ACCEPT, MANIFEST_TYPES);
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let registry = self.reference.registry;
        request.send().await.with_context(|| format!("pinging container registry {registry}"))
    }
}

async fn body(response: Response) -> Result<Vec<u8>> {
    let status = response.status();
    match status {
        StatusCode::OK => Ok(response.bytes().await?.into()),
        StatusCode::UNAUTHORIZED => bail!("unauthorized: authentication required ({status})"),
        StatusCode::FORBIDDEN => {
            bail!("denied: requested access to the resource is denied ({status})")
        }
        StatusCode::NOT_FOUND => bail!("manifest unknown ({status})"),
        StatusCode::TOO_MANY_REQUESTS => {
            bail!("toomanyrequests: too many requests to registry ({status})")
        }
        _ => bail!("received unexpected HTTP status: {status}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_resolve() {
        for (url, resolves) in [
            ("http://127.0.0.1:5000/v2/", true),
            ("http://localhost:5000/v2/", true),
            ("http://[::1]:5000/v2/", true),
            ("http://registry.invalid/v2/", false),
            ("http://127.0.0.1.invalid/v2/", false),
            ("http://127.0.0.1:1@registry.invalid/v2/", false),
            ("http://192.0.2.1/v2/", false),
        ] {
            let error = loopback_url(url).err().map(|error| error.to_string());
            assert_eq!(error.is_none(), resolves, "{url}");
            assert!(error.is_none_or(|error| error.ends_with("no such host")), "{url}");
        }
    }

    #[test]
    fn the_narrowest_credentials_win() -> Result<()> {
        let file = r#"{"auths": {
            "https://a.invalid/v1/": {"auth": "registry"},
            "a.invalid/team": {"auth": "team"},
            "a.invalid/empty": {},
            "b.invalid": {"username": "u", "password": "p"}
        }}"#;
        for (image, expected) in [
            ("a.invalid/team/os:v1", Some("team")),
            ("a.invalid/teams/os:v1", Some("registry")),
            ("a.invalid/empty/os", None),
            ("b.invalid/os", None),
        ] {
            assert_eq!(
                credentials(file, &Reference::parse(image)?)?.map(|login| login.auth).as_deref(),
                expected,
                "{image}"
            );
        }
        Ok(())
    }
}
