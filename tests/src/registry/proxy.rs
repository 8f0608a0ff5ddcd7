//! What crane's registry lacks: authentication, failures and a record of requests.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, Method, StatusCode};
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::names::sha256;
use crate::net;
use crate::sync::lock;

/// A user name and a password for the registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

impl Credentials {
    pub fn new(user: &str, password: &str) -> Self {
        Self { user: user.to_owned(), password: password.to_owned() }
    }

    /// The text of an `auth.json` or a `.dockerconfigjson` for `registry`.
    pub fn auth_json(&self, registry: SocketAddr) -> String {
        json!({"auths": {registry.to_string(): {"auth": self.encoded()}}}).to_string()
    }

    fn encoded(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.user, self.password))
    }

    fn header(&self) -> String {
        format!("Basic {}", self.encoded())
    }
}

/// What the registry asks of its clients.
#[derive(Clone, Debug, Default)]
pub enum RegistryAuth {
    #[default]
    Open,
    /// These credentials with every request.
    Basic(Credentials),
    /// A bearer token, which its own realm gives for these credentials.
    Token(Credentials),
    /// A bearer token that anyone can have, as public registries do.
    AnonymousToken,
    /// A bearer token, which its realm gives for this refresh token in a POST, as ACR does.
    IdentityToken(String),
    /// Like `Basic`, but a login that has expired gets 403, as at ECR.
    Expiring(Credentials),
    /// Like `Token`, but a repository answers a stranger with this status, and only `/v2/` has the challenge.
    Hidden(Credentials, StatusCode),
}

/// A way for the registry to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegistryFault {
    /// Answers with this status.
    Status(StatusCode),
    /// Answers 429 with `Retry-After`.
    Throttle { retry_after: Duration },
    /// Accepts the request and says nothing.
    Hang,
}

/// What a request asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// A manifest by tag: a lookup.
    Tag,
    /// A manifest by digest.
    Manifest,
    /// A config or a layer, for a pull.
    Blob,
    /// A blob that the coordinator or the plugin reads.
    Document,
    Token,
    Other,
}

impl RequestKind {
    fn of(request: &Request) -> Self {
        let mut segments = request.uri().path().rsplit('/');
        match (segments.next(), segments.next()) {
            (Some(digest), Some("manifests")) if digest.contains(':') => Self::Manifest,
            (_, Some("manifests")) => Self::Tag,
            (_, Some("blobs")) if header(request, http::header::USER_AGENT).starts_with("bootc-rollout/") => {
                Self::Document
            }
            (_, Some("blobs")) => Self::Blob,
            (Some("token"), Some("")) => Self::Token,
            _ => Self::Other,
        }
    }
}

/// A request that reached the registry.
#[derive(Clone, Debug)]
pub struct RegistryRequest {
    pub at: Timestamp,
    pub method: Method,
    pub path: String,
    pub kind: RequestKind,
}

pub(super) struct Proxy {
    upstream: Client,
    pub(super) auth: Mutex<RegistryAuth>,
    /// With the one kind of request that it is for, if not for all.
    pub(super) fault: watch::Sender<Option<(RegistryFault, Option<RequestKind>)>>,
    pub(super) requests: Mutex<Vec<RegistryRequest>>,
    pub(super) serves_referrers: AtomicBool,
}

impl Proxy {
    pub(super) fn start(runtime: &Handle, crane: SocketAddr) -> Result<(Arc<Self>, SocketAddr)> {
        let _inside = runtime.enter();
        let proxy = Arc::new(Self {
            upstream: net::http_client(crane)?,
            auth: Mutex::default(),
            fault: watch::Sender::default(),
            requests: Mutex::default(),
            serves_referrers: AtomicBool::default(),
        });
        let router = Router::new().fallback(answer).with_state(proxy.clone());
        Ok((proxy, net::serve(runtime, router)?))
    }

    /// The answer that the current fault calls for. A hang is waited out.
    async fn fault(&self, kind: RequestKind) -> Option<Response> {
        let mut faults = self.fault.subscribe();
        loop {
            let (fault, only) = (*faults.borrow_and_update())?;
            match fault {
                _ if only.is_some_and(|only| only != kind) => return None,
                RegistryFault::Status(status) => return Some(failure(status, "UNAVAILABLE")),
                RegistryFault::Throttle { retry_after } => {
                    let header = [(RETRY_AFTER, retry_after.as_secs().to_string())];
                    let failure = failure(StatusCode::TOO_MANY_REQUESTS, "TOOMANYREQUESTS");
                    return Some((header, failure).into_response());
                }
                RegistryFault::Hang => faults.changed().await.ok()?,
            }
        }
    }

    /// A challenge or a token; nothing if the request may pass. `form` is the body of a POST for a token.
    fn authenticate(&self, kind: RequestKind, request: &Request, form: &[u8]) -> Option<Response> {
        let (presented, auth) = (header(request, AUTHORIZATION), lock(&self.auth).clone());
        let field = |name| url::form_urlencoded::parse(form).find(|(key, _)| key == name).unwrap_or_default().1;
        let (secret, is_known) = match &auth {
            RegistryAuth::Open => return None,
            RegistryAuth::Expiring(login) if !presented.is_empty() => {
                return (presented != login.header()).then(|| failure(StatusCode::FORBIDDEN, "DENIED"));
            }
            RegistryAuth::Basic(login) | RegistryAuth::Expiring(login) => {
                return (presented != login.header()).then(basic_challenge);
            }
            RegistryAuth::Token(login) | RegistryAuth::Hidden(login, _) => {
                (login.header(), presented == login.header())
            }
            RegistryAuth::AnonymousToken => (String::new(), true),
            RegistryAuth::IdentityToken(token) => {
                let is_grant = field("grant_type") == "refresh_token" && field("service") == "testbed";
                (token.clone(), is_grant && !field("scope").is_empty() && field("refresh_token") == *token)
            }
        };
        let token = sha256(secret);
        if kind == RequestKind::Token {
            let name = if form.is_empty() { "token" } else { "access_token" };
            let answer = ([(CONTENT_TYPE, "application/json")], json!({name: token, "expires_in": 300}).to_string());
            return Some(if is_known { answer.into_response() } else { basic_challenge() });
        }
        (presented != format!("Bearer {token}")).then(|| {
            let realm = format!(r#"Bearer realm="http://{}/token",service="testbed""#, header(request, HOST));
            match auth {
                _ if request.uri().path() == "/v2/" => challenge(realm),
                RegistryAuth::Hidden(_, status) => failure(status, "NAME_UNKNOWN"),
                _ => challenge(format!(r#"{realm},scope="repository:{}:pull""#, super::REPOSITORY)),
            }
        })
    }

    /// crane has no referrers API, so its clients keep that very list under a tag.
    async fn forward(&self, mut request: Request) -> Result<Response> {
        let path = request.uri().path().to_owned();
        if !self.serves_referrers.load(Ordering::SeqCst) {
            return net::forward(&self.upstream, request).await;
        }
        if path.contains("/manifests/sha256-") && !path.ends_with(".sig") {
            return Ok(failure(StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN"));
        }
        *request.uri_mut() = path.replace("/referrers/sha256:", "/manifests/sha256-").parse()?;
        let answer = net::forward(&self.upstream, request).await?;
        let has_none = path.contains("/referrers/") && answer.status() == StatusCode::NOT_FOUND;
        Ok(if has_none { json!({"schemaVersion": 2, "manifests": []}).to_string().into_response() } else { answer })
    }
}

async fn answer(State(proxy): State<Arc<Proxy>>, mut request: Request) -> Response {
    let path = request.uri().path().to_owned();
    let kind = RequestKind::of(&request);
    lock(&proxy.requests).push(RegistryRequest { at: Timestamp::now(), method: request.method().clone(), path, kind });
    if let Some(response) = proxy.fault(kind).await {
        return response;
    }
    let body = if kind == RequestKind::Token { std::mem::take(request.body_mut()) } else { Default::default() };
    let form = axum::body::to_bytes(body, 64 << 10).await.unwrap_or_default();
    if let Some(response) = proxy.authenticate(kind, &request, &form) {
        return response;
    }
    let forwarded = proxy.forward(request).await;
    forwarded.unwrap_or_else(|_| failure(StatusCode::BAD_GATEWAY, "UNAVAILABLE"))
}

fn header(request: &Request, name: HeaderName) -> &str {
    let value = request.headers().get(name);
    value.and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn basic_challenge() -> Response {
    challenge(r#"Basic realm="testbed""#.to_owned())
}

fn challenge(scheme: String) -> Response {
    let failure = failure(StatusCode::UNAUTHORIZED, "UNAUTHORIZED");
    ([(WWW_AUTHENTICATE, scheme)], failure).into_response()
}

/// An error in the distribution protocol's format.
fn failure(status: StatusCode, code: &str) -> Response {
    let body = json!({"errors": [{"code": code, "message": status.canonical_reason()}]});
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
