//! What crane's registry lacks: authentication, failures and a record of requests.

use std::net::SocketAddr;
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
    /// A config or a layer.
    Blob,
    Token,
    Other,
}

impl RequestKind {
    fn of(path: &str) -> Self {
        let mut segments = path.rsplit('/');
        match (segments.next(), segments.next()) {
            (Some(digest), Some("manifests")) if digest.contains(':') => Self::Manifest,
            (_, Some("manifests")) => Self::Tag,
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
}

impl Proxy {
    pub(super) fn start(runtime: &Handle, crane: SocketAddr) -> Result<(Arc<Self>, SocketAddr)> {
        let _inside = runtime.enter();
        let proxy = Arc::new(Self {
            upstream: net::http_client(crane)?,
            auth: Mutex::default(),
            fault: watch::Sender::default(),
            requests: Mutex::default(),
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

    /// A challenge or a token; nothing if the request may pass.
    fn authenticate(&self, kind: RequestKind, request: &Request) -> Option<Response> {
        let presented = header(request, AUTHORIZATION);
        let login = match &*lock(&self.auth) {
            RegistryAuth::Open => return None,
            RegistryAuth::Basic(credentials) => {
                return (presented != credentials.header()).then(basic_challenge);
            }
            RegistryAuth::Token(credentials) => Some(credentials.header()),
            RegistryAuth::AnonymousToken => None,
        };
        let token = sha256(login.as_deref().unwrap_or_default());
        if kind == RequestKind::Token {
            if login.is_some_and(|login| login != presented) {
                return Some(basic_challenge());
            }
            let body = json!({"token": token, "expires_in": 300}).to_string();
            return Some(([(CONTENT_TYPE, "application/json")], body).into_response());
        }
        (presented != format!("Bearer {token}")).then(|| {
            let realm = format!("http://{}/token", header(request, HOST));
            let scope = format!("repository:{}:pull", super::REPOSITORY);
            challenge(format!(r#"Bearer realm="{realm}",service="testbed",scope="{scope}""#))
        })
    }
}

async fn answer(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let path = request.uri().path().to_owned();
    let kind = RequestKind::of(&path);
    lock(&proxy.requests).push(RegistryRequest { at: Timestamp::now(), method: request.method().clone(), path, kind });
    if let Some(response) = proxy.fault(kind).await {
        return response;
    }
    if let Some(response) = proxy.authenticate(kind, &request) {
        return response;
    }
    let forwarded = net::forward(&proxy.upstream, request).await;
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
