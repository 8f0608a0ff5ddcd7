//! A proxy between one daemon and the API server, which a test can make fail.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::access::Endpoint;
use crate::net;
use crate::sync::lock;

/// Forwards requests under the daemon's own token, and records them.
#[derive(Clone)]
pub struct ApiProxy {
    endpoint: Endpoint,
    shared: Arc<Shared>,
}

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub at: Timestamp,
    pub method: Method,
    /// With its query.
    pub path: String,
    /// Whether the proxy answered with a fault in place of the API server.
    pub refused: bool,
}

struct Shared {
    upstream: Client,
    fault: Mutex<Option<Fault>>,
    watches: watch::Sender<Watches>,
    requests: Mutex<Vec<ApiRequest>>,
}

struct Fault {
    status: StatusCode,
    path_contains: String,
}

#[derive(Clone, Copy, Default)]
struct Watches {
    /// A watch ends when this differs from what it was at the watch's start.
    cuts: u64,
    stalled: bool,
}

impl ApiProxy {
    pub(crate) fn start(runtime: &Handle, api_server: &Endpoint) -> Result<Self> {
        let _inside = runtime.enter();
        let shared = Arc::new(Shared {
            upstream: api_server.client(None)?,
            fault: Mutex::default(),
            watches: watch::Sender::default(),
            requests: Mutex::default(),
        });
        let router = Router::new().fallback(answer).with_state(shared.clone());
        let endpoint = Endpoint { url: format!("http://{}", net::serve(runtime, router)?), authority: None };
        Ok(Self { endpoint, shared })
    }

    /// Where the proxy listens.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Answers every new request with `status`. Open watches go on until
    /// [`cut_watches`](Self::cut_watches).
    pub fn fail(&self, status: StatusCode) {
        self.fail_matching(status, "");
    }

    /// Like [`fail`](Self::fail), for requests with `text` in their path or query.
    pub fn fail_matching(&self, status: StatusCode, text: &str) {
        *lock(&self.shared.fault) = Some(Fault { status, path_contains: text.to_owned() });
    }

    /// Ends every open watch.
    pub fn cut_watches(&self) {
        self.shared.watches.send_modify(|watches| watches.cuts += 1);
    }

    /// Holds back all watch events, so that the daemon's caches go stale.
    pub fn stall_watches(&self) {
        self.shared.watches.send_modify(|watches| watches.stalled = true);
    }

    /// Stops failing, and delivers the events that were held back.
    pub fn heal(&self) {
        *lock(&self.shared.fault) = None;
        self.shared.watches.send_modify(|watches| watches.stalled = false);
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<ApiRequest> {
        lock(&self.shared.requests).clone()
    }
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let path = request.uri().to_string();
    let is_watch = path.contains("watch=true");
    // Read before the fault, so that no watch slips between a fault and a cut.
    let cuts = shared.watches.borrow().cuts;
    let fault =
        lock(&shared.fault).as_ref().filter(|fault| path.contains(&fault.path_contains)).map(|fault| fault.status);
    lock(&shared.requests).push(ApiRequest {
        at: Timestamp::now(),
        method: request.method().clone(),
        path,
        refused: fault.is_some(),
    });
    if let Some(status) = fault {
        return failure(status, "the testbed's proxy was told to fail this request");
    }
    match net::forward(&shared.upstream, request).await {
        Ok(response) if is_watch => {
            response.map(|events| Body::from_stream(relay(events, shared.watches.subscribe(), cuts)))
        }
        Ok(response) => response,
        Err(error) => failure(StatusCode::BAD_GATEWAY, &format!("{error:#}")),
    }
}

fn relay(
    events: Body,
    watches: watch::Receiver<Watches>,
    cuts: u64,
) -> impl Stream<Item = Result<axum::body::Bytes, axum::Error>> {
    let start = (events.into_data_stream(), watches);
    stream::unfold(start, move |(mut events, mut watches)| async move {
        let chunk = tokio::select! {
            chunk = events.next() => chunk?,
            _ = watches.wait_for(|now| now.cuts != cuts) => return None,
        };
        let released = watches.wait_for(|now| !now.stalled || now.cuts != cuts);
        let now = *released.await.ok()?;
        (now.cuts == cuts).then_some((chunk, (events, watches)))
    })
}

/// An error in the API server's own format.
fn failure(status: StatusCode, message: &str) -> Response {
    let reason = match status {
        StatusCode::INTERNAL_SERVER_ERROR => "InternalError",
        other => other.canonical_reason().unwrap_or_default(),
    };
    let body = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": status.as_u16(),
        "reason": reason.replace(' ', ""),
        "message": message,
    });
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
