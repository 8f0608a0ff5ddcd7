//! Requests to one repository, which remembers how it was let in.

use std::time::Duration;

use bootc_model::image::{Digest, ImageRef};
use reqwest::{Method, Response, StatusCode, Url, header};

use crate::{
    answer::{LookupError, body, successful, text_of},
    challenge::bearer_parameters,
    credentials::{Authorization, Challenge, Credentials},
    documents::digest_of,
};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// A comparison reads two SBOMs, which can be large, so it has the time of this many lookups.
pub const LOOKUPS_PER_COMPARISON: u32 = 4;

#[derive(Clone)]
pub struct Registry {
    /// An error here is reported on the pools that need a lookup.
    http: Result<reqwest::Client, LookupError>,
    timeout: Duration,
    allow_http: bool,
}

impl Registry {
    /// `timeout` is that of one lookup.
    pub fn new(timeout: Duration, allow_http: bool) -> Self {
        #[expect(deprecated, reason = "ring has no successor")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let http = reqwest::Client::builder()
            .user_agent(concat!("bootc-rollout/", env!("CARGO_PKG_VERSION")))
            .https_only(!allow_http)
            // Half, so that there is time left to fall back to HTTP.
            .connect_timeout(timeout / 2)
            // An SBOM is read on a thread of its own, which no other deadline would end.
            .timeout(timeout * LOOKUPS_PER_COMPARISON)
            .build();
        Self { http: http.map_err(Into::into), timeout, allow_http }
    }

    pub fn open(&self, image: ImageRef, credentials: Credentials) -> Repository {
        let (host, path) = match (image.registry.as_str(), image.path.contains('/')) {
            ("docker.io", false) => ("registry-1.docker.io", format!("library/{}", image.path)),
            ("docker.io", true) => ("registry-1.docker.io", image.path.clone()),
            (host, _) => (host, image.path.clone()),
        };
        let (registry, host, authorization) = (self.clone(), host.to_owned(), Authorization::None);
        Repository { registry, image, host, path, credentials, plain: false, challenge: None, authorization }
    }
}

pub struct Repository {
    registry: Registry,
    pub image: ImageRef,
    host: String,
    path: String,
    credentials: Credentials,
    /// It speaks HTTP.
    plain: bool,
    challenge: Option<Challenge>,
    authorization: Authorization,
}

impl Repository {
    pub(crate) fn timeout(&self) -> Duration {
        self.registry.timeout
    }

    /// The path of the manifest that `image` names.
    pub(crate) fn top(&self) -> String {
        let reference = self.image.digest.as_ref().map(Digest::to_string).or(self.image.tag.clone());
        format!("manifests/{}", reference.as_deref().unwrap_or("latest"))
    }

    pub(crate) async fn get(&mut self, path: &str) -> Result<Vec<u8>, LookupError> {
        body(successful(self.send(Method::GET, path).await?)?).await
    }

    /// One of the `manifests` or `blobs`, believed only if it has that digest.
    pub(crate) async fn fetch(&mut self, kind: &str, digest: &Digest) -> Result<Vec<u8>, LookupError> {
        let content = self.get(&format!("{kind}/{digest}")).await?;
        digest_of(&content, Some(digest))?;
        Ok(content)
    }

    /// Logs in if it has to. The answer may still be a refusal.
    pub(crate) async fn send(&mut self, method: Method, path: &str) -> Result<Response, LookupError> {
        let (is_top, path) = (path == self.top(), format!("{}/{path}", self.path));
        // Each lookup tries HTTPS again, so that one bad moment does not put a login in the clear for good.
        self.plain &= !is_top;
        let challenge = match self.challenge.clone().filter(|_| self.authorization.has_expired()) {
            Some(challenge) => challenge,
            None => {
                let response = self.request(&method, &path).await?;
                match self.challenge_in(&response, is_top).await? {
                    Some(challenge) => challenge,
                    None => return Ok(response),
                }
            }
        };
        // After a failure the next request starts over, since the registry may want something else by then.
        (self.challenge, self.authorization) = Default::default();
        self.authorization = self.credentials.answer(self.http()?, &challenge, &self.path).await?;
        self.challenge = Some(challenge);
        self.request(&method, &path).await
    }

    /// What to answer before `response` is asked for again, if that could help.
    async fn challenge_in(&mut self, response: &Response, is_top: bool) -> Result<Option<Challenge>, LookupError> {
        let has_login = self.credentials != Credentials::None;
        // A helper's login may have expired.
        let may_log_in_anew =
            (has_login && self.challenge.is_none()) || matches!(self.credentials, Credentials::Helper(_));
        Ok(match response.status() {
            // A host that we were redirected to gets no login.
            _ if !self.is_from_registry(response) => None,
            StatusCode::UNAUTHORIZED => challenge(response).or(has_login.then_some(Challenge::Basic)),
            // ECR's answer to a login that has expired.
            StatusCode::FORBIDDEN if self.challenge.is_some() => self.challenge.clone(),
            // Some hide a private repository, and name their scheme only at the API's root.
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND if is_top && may_log_in_anew => {
                let root = self.request(&Method::GET, "").await?;
                Some(challenge(&root).filter(|_| self.is_from_registry(&root)).unwrap_or(Challenge::Basic))
            }
            _ => None,
        })
    }

    fn is_from_registry(&self, response: &Response) -> bool {
        Url::parse(&self.url(self.plain, "")).is_ok_and(|ours| ours.authority() == response.url().authority())
    }

    async fn request(&mut self, method: &Method, path: &str) -> Result<Response, LookupError> {
        let http = self.http()?.clone();
        let send = |plain| {
            let request = http.request(method.clone(), self.url(plain, path)).header(header::ACCEPT, MANIFEST_TYPES);
            self.authorization.add_to(request).send()
        };
        let (plain, response) = match send(self.plain).await {
            Err(error) if error.is_connect() && self.registry.allow_http && !self.plain => (true, send(true).await?),
            answer => (self.plain, answer?),
        };
        self.plain = plain;
        Ok(response)
    }

    fn url(&self, plain: bool, path: &str) -> String {
        format!("{}://{}/v2/{path}", if plain { "http" } else { "https" }, self.host)
    }

    fn http(&self) -> Result<&reqwest::Client, LookupError> {
        self.registry.http.as_ref().map_err(Clone::clone)
    }
}

fn challenge(response: &Response) -> Option<Challenge> {
    text_of(response, "www-authenticate").and_then(bearer_parameters).map(Challenge::Bearer)
}
