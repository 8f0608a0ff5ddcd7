//! The registry client.
//!
//! This speaks the distribution protocol itself, because the client crates hide
//! `Retry-After` and fill in defaults for short names.

use std::time::Duration;

use bootc_model::{
    image::{Digest, ImageRef, Login, Platform, Resolved},
    text::one_line,
};
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header};
use serde::Deserialize;
use sha2::{Digest as _, Sha256, Sha512};

use crate::{
    answer::{LookupError, body},
    challenge,
};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// An index cannot crowd other pools out of the targets.
const MOST_PLATFORMS: usize = 32;

#[derive(Clone)]
pub struct Registry {
    /// An error here is reported on the pools that need a lookup.
    http: Result<reqwest::Client, LookupError>,
    timeout: Duration,
    allow_http: bool,
}

enum Authorization<'a> {
    None,
    Basic(&'a Login),
    Bearer(String),
}

impl Authorization<'_> {
    fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Basic(login) => request.basic_auth(&login.user, Some(&login.password)),
            Self::Bearer(token) => request.bearer_auth(token),
        }
    }
}

impl Registry {
    /// `timeout` is that of one lookup.
    pub fn new(timeout: Duration, allow_http: bool) -> Self {
        #[expect(deprecated, reason = "ring has no successor, and the other provider is a large C build")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let http = reqwest::Client::builder()
            .user_agent(concat!("bootc-rollout/", env!("CARGO_PKG_VERSION")))
            .https_only(!allow_http)
            // Half, so that there is time left to fall back to HTTP.
            .connect_timeout(timeout / 2)
            .build();
        Self { http: http.map_err(Into::into), timeout, allow_http }
    }

    /// `known` is the last answer, which saves a download if the tag has not moved.
    pub async fn resolve(
        &self,
        image: &ImageRef,
        login: Option<&Login>,
        known: Option<&Resolved>,
    ) -> Result<Resolved, LookupError> {
        self.in_time(async {
            let (repository, digest) = self.open(image, login).await?;
            match known.filter(|known| Some(&known.digest) == digest.as_ref()) {
                Some(known) => Ok(known.clone()),
                None => Ok(identify(&repository.get(&manifest_of(image)).await?, image.digest.as_ref())?),
            }
        })
        .await
    }

    /// The version label of an image, or of the first image of an index.
    pub async fn version(&self, image: &ImageRef, login: Option<&Login>) -> Result<Option<String>, LookupError> {
        self.in_time(async {
            let (repository, _) = self.open(image, login).await?;
            let mut manifest = repository.get(&manifest_of(image)).await?;
            if let Some(first) = identify(&manifest, image.digest.as_ref())?.platforms.first() {
                manifest = repository.get(&format!("manifests/{}", first.digest)).await?;
            }
            let text_at = |json: &[u8], pointer| {
                Some(serde_json::from_slice::<serde_json::Value>(json).ok()?.pointer(pointer)?.as_str()?.to_owned())
            };
            let config = text_at(&manifest, "/config/digest").and_then(|digest| digest.parse::<Digest>().ok());
            let Some(config) = config else { return Ok(None) };
            let config = repository.get(&format!("blobs/{config}")).await?;
            Ok(text_at(&config, "/config/Labels/org.opencontainers.image.version").map(|it| one_line(&it, 64)))
        })
        .await
    }

    async fn in_time<T>(&self, lookup: impl Future<Output = Result<T, LookupError>>) -> Result<T, LookupError> {
        let deadline = self.timeout;
        let answer = tokio::time::timeout(deadline, lookup).await;
        answer.unwrap_or_else(|_| Err(format!("no answer within {deadline:?}").into()))
    }

    /// Also returns the digest that the registry names for `image`, if it does.
    async fn open<'a>(
        &'a self,
        image: &ImageRef,
        login: Option<&'a Login>,
    ) -> Result<(Repository<'a>, Option<Digest>), LookupError> {
        let http = self.http.as_ref().map_err(Clone::clone)?;
        let (host, path) = match (image.registry.as_str(), image.path.contains('/')) {
            ("docker.io", false) => ("registry-1.docker.io", format!("library/{}", image.path)),
            ("docker.io", true) => ("registry-1.docker.io", image.path.clone()),
            (host, _) => (host, image.path.clone()),
        };
        let (url, manifest) = (|scheme| format!("{scheme}://{host}/v2/{path}"), manifest_of(image));
        let mut repository = Repository { http, url: url("https"), authorization: Authorization::None };

        // Registries that meter pulls do not count a HEAD.
        let mut head = match repository.send(Method::HEAD, &manifest).await {
            Err(error) if error.is_connect() && self.allow_http => {
                repository.url = url("http");
                repository.send(Method::HEAD, &manifest).await?
            }
            answer => answer?,
        };
        if head.status() == StatusCode::UNAUTHORIZED {
            repository.authorization = authorize(http, &head, &path, login).await?;
            head = repository.send(Method::HEAD, &manifest).await?;
        }
        if head.status() == StatusCode::METHOD_NOT_ALLOWED {
            return Ok((repository, None));
        }
        Ok((repository, text_of(&successful(head)?, "docker-content-digest").and_then(|digest| digest.parse().ok())))
    }
}

/// A repository that has let us in.
struct Repository<'a> {
    http: &'a reqwest::Client,
    url: String,
    authorization: Authorization<'a>,
}

impl Repository<'_> {
    async fn send(&self, method: Method, path: &str) -> reqwest::Result<Response> {
        let request = self.http.request(method, format!("{}/{path}", self.url));
        self.authorization.add_to(request.header(header::ACCEPT, MANIFEST_TYPES)).send().await
    }

    async fn get(&self, path: &str) -> Result<Vec<u8>, LookupError> {
        body(successful(self.send(Method::GET, path).await?)?).await
    }
}

fn manifest_of(image: &ImageRef) -> String {
    let reference = image.digest.as_ref().map(Digest::to_string).or(image.tag.clone());
    format!("manifests/{}", reference.as_deref().unwrap_or("latest"))
}

async fn authorize<'a>(
    http: &reqwest::Client,
    refusal: &Response,
    path: &str,
    login: Option<&'a Login>,
) -> Result<Authorization<'a>, LookupError> {
    #[derive(Deserialize)]
    struct Token {
        token: Option<String>,
        access_token: Option<String>,
    }
    let basic = login.map_or(Authorization::None, Authorization::Basic);
    let Some(challenge) = text_of(refusal, "www-authenticate").and_then(challenge::bearer_parameters) else {
        return Ok(basic);
    };
    let realm = challenge.get("realm").and_then(|realm| Url::parse(realm).ok());
    let mut url = realm.ok_or("the registry asks for a token, but does not say where to get one".to_owned())?;
    url.query_pairs_mut()
        .extend_pairs(challenge.get_key_value("service"))
        .append_pair("scope", challenge.get("scope").unwrap_or(&format!("repository:{path}:pull")));
    let answer = body(successful(basic.add_to(http.get(url)).send().await?)?).await?;
    let token = serde_json::from_slice(&answer).ok().and_then(|token: Token| token.token.or(token.access_token));
    Ok(Authorization::Bearer(token.ok_or("the registry's token service gave no token".to_owned())?))
}

fn text_of<'a>(response: &'a Response, header: &str) -> Option<&'a str> {
    response.headers().get(header)?.to_str().ok()
}

fn successful(response: Response) -> Result<Response, LookupError> {
    let status = response.status();
    let meaning = match status {
        _ if status.is_success() => return Ok(response),
        StatusCode::NOT_FOUND => ": it has no such image or tag",
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ": access is denied",
        _ => "",
    };
    let retry_after =
        text_of(&response, "retry-after").and_then(|header| challenge::retry_after(header, Timestamp::now()));
    let missing = status == StatusCode::NOT_FOUND;
    Err(LookupError { message: format!("the registry answered {status}{meaning}"), retry_after, missing })
}

/// The digest is computed from the content, not taken on the registry's word.
fn identify(manifest: &[u8], expected: Option<&Digest>) -> Result<Resolved, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Manifest {
        schema_version: u32,
        #[serde(default)]
        manifests: Vec<Descriptor>,
    }
    #[derive(Deserialize)]
    struct Descriptor {
        digest: Digest,
        platform: Option<RawPlatform>,
    }
    #[derive(Deserialize)]
    struct RawPlatform {
        os: String,
        architecture: String,
    }

    let digest = match expected {
        Some(expected) if expected.to_string().starts_with("sha512:") => {
            format!("sha512:{:x}", Sha512::digest(manifest))
        }
        _ => format!("sha256:{:x}", Sha256::digest(manifest)),
    };
    let digest: Digest = digest.parse().map_err(|error| format!("{error}"))?;
    if expected.is_some_and(|expected| *expected != digest) {
        return Err(format!("the registry sent a manifest with another digest, {digest}"));
    }
    let manifest = serde_json::from_slice(manifest).ok().filter(|manifest: &Manifest| manifest.schema_version == 2);
    let platforms =
        manifest.ok_or("the registry's answer is not an image manifest or index")?.manifests.into_iter().filter_map(
            |entry| {
                // This also leaves out attestations, whose OS is `unknown`.
                let platform = entry.platform.filter(|platform| platform.os == "linux")?;
                Some(Platform { digest: entry.digest, architecture: one_line(&platform.architecture, 32) })
            },
        );
    Ok(Resolved { digest, platforms: platforms.take(MOST_PLATFORMS).collect() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_index_gives_its_linux_platforms() {
        let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
        let index = json!({"schemaVersion": 2, "manifests": [
            {"digest": digest("a"), "platform": {"os": "linux", "architecture": "arm64"}},
            {"digest": digest("b"), "platform": {"os": "unknown", "architecture": "unknown"}},
            {"digest": digest("c")},
        ]});
        let platforms = identify(index.to_string().as_bytes(), None).unwrap().platforms;
        assert_eq!(platforms, [Platform { digest: digest("a").parse().unwrap(), architecture: "arm64".into() }]);
    }

    #[test]
    fn only_the_manifest_that_was_asked_for_is_believed() {
        let other = format!("sha256:{}", "a".repeat(64)).parse().unwrap();
        assert!(identify(br#"{"schemaVersion":2}"#, Some(&other)).unwrap_err().contains("another digest"));
        assert!(identify(b"<html>Please log in</html>", None).unwrap_err().contains("not an image manifest"));
    }
}
