//! A proxy between one daemon and the API server, which a test can make fail.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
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

/// What the proxy does to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiFault {
    /// Answers in place of the API server.
    Status(StatusCode),
    /// Passes it on after a random part of this time.
    Delay(Duration),
    /// Neither passes it on nor ever answers.
    LoseRequest,
    /// Passes a write on, and breaks the connection in place of the answer.
    LoseAnswer,
    /// Ends a new watch with 410, as the API server does once the version to resume from is compacted.
    Compacted,
}

#[derive(Default)]
struct Tally {
    hits: AtomicUsize,
    /// Each has one more owner for as long as such a request lasts.
    forwarding: Arc<()>,
    hanging: Arc<()>,
}

struct Shared {
    upstream: Client,
    fault: Mutex<Option<Fault>>,
    watches: watch::Sender<Watches>,
    requests: Mutex<Vec<ApiRequest>>,
    tally: Tally,
}

struct Fault {
    what: ApiFault,
    path_contains: String,
    share: f64,
}

#[derive(Clone, Copy, Default)]
struct Watches {
    /// A watch ends when this differs from what it was at the watch's start.
    cuts: u64,
    /// Likewise, it falls silent.
    silences: u64,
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
            tally: Tally::default(),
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
        let fault = Fault { what: ApiFault::Status(status), path_contains: text.to_owned(), share: 1.0 };
        *lock(&self.shared.fault) = Some(fault);
    }

    /// Does `what` to a `share`, from 0 to 1, of the new requests.
    pub fn disturb(&self, what: ApiFault, share: f64) {
        *lock(&self.shared.fault) = Some(Fault { what, path_contains: String::new(), share });
    }

    /// The watches that are open now never deliver anything again, and never end. Healing does not help them.
    pub fn silence_watches(&self) {
        self.shared.watches.send_modify(|watches| watches.silences += 1);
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

    /// How many requests and watch events the faults have hit so far.
    pub fn hits(&self) -> usize {
        self.shared.tally.hits.load(Ordering::SeqCst)
    }

    /// How many requests the API server has yet to answer.
    pub fn forwarding(&self) -> usize {
        Arc::strong_count(&self.shared.tally.forwarding) - 1
    }

    /// How many lost requests and silent watches the daemon still waits on.
    pub fn hanging(&self) -> usize {
        Arc::strong_count(&self.shared.tally.hanging) - 1
    }
}

impl Shared {
    fn fault_for(&self, method: &Method, path: &str) -> Option<ApiFault> {
        let fault = lock(&self.fault);
        let fault = fault.as_ref().filter(|it| path.contains(&it.path_contains) && rand::random::<f64>() < it.share)?;
        let applies = match fault.what {
            ApiFault::LoseAnswer => method != Method::GET,
            ApiFault::Compacted => is_watch(path),
            ApiFault::Status(_) | ApiFault::Delay(_) | ApiFault::LoseRequest => true,
        };
        applies.then_some(fault.what)
    }

    fn hit(&self) {
        self.tally.hits.fetch_add(1, Ordering::SeqCst);
    }
}

fn is_watch(path: &str) -> bool {
    path.contains("watch=true")
}

async fn answer(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let path = request.uri().to_string();
    // Taken before the fault is read, so that no request slips between a fault and what follows it.
    let (began, forwarding) = (*shared.watches.borrow(), shared.tally.forwarding.clone());
    let fault = shared.fault_for(request.method(), &path);
    lock(&shared.requests).push(ApiRequest {
        at: Timestamp::now(),
        method: request.method().clone(),
        path: path.clone(),
        refused: matches!(fault, Some(ApiFault::Status(_))),
    });
    if fault.is_some_and(|fault| fault != ApiFault::LoseAnswer) {
        shared.hit();
    }
    match fault {
        Some(ApiFault::Status(status)) => return failure(status, "the testbed's proxy was told to fail this request"),
        Some(ApiFault::Delay(most)) => tokio::time::sleep(most.mul_f64(rand::random())).await,
        Some(ApiFault::LoseRequest) => {
            drop(forwarding);
            let _hanging = shared.tally.hanging.clone();
            return std::future::pending().await;
        }
        Some(ApiFault::Compacted) => {
            let event = json!({"type": "ERROR", "object": status(StatusCode::GONE, "too old resource version")});
            return ([(CONTENT_TYPE, "application/json")], format!("{event}\n")).into_response();
        }
        Some(ApiFault::LoseAnswer) | None => {}
    }

    // A task of its own: the API server audits a write without its result if the caller dies meanwhile.
    let upstream = shared.upstream.clone();
    let forwarded = tokio::spawn(async move {
        let _forwarding = forwarding;
        net::forward(&upstream, request).await
    });
    match forwarded.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(response) if fault == Some(ApiFault::LoseAnswer) && response.status().is_success() => {
            shared.hit();
            let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
            Body::from_stream(stream::iter([Err::<Bytes, _>(reset)])).into_response()
        }
        Ok(response) if is_watch(&path) => response.map(|events| Body::from_stream(relay(events, shared, began))),
        Ok(response) => response,
        Err(error) => failure(StatusCode::BAD_GATEWAY, &format!("{error:#}")),
    }
}

fn relay(events: Body, shared: Arc<Shared>, began: Watches) -> impl Stream<Item = Result<Bytes, axum::Error>> {
    stream::unfold((events.into_data_stream(), shared), move |(mut events, shared)| async move {
        let mut watches = shared.watches.subscribe();
        let is_over = |now: &Watches| now.cuts != began.cuts || now.silences != began.silences;
        let chunk = tokio::select! {
            chunk = events.next() => chunk,
            _ = watches.wait_for(is_over) => None,
        };
        if chunk.is_some() {
            watches.wait_for(|now| !now.stalled || is_over(now)).await.ok()?;
        }
        let now = *watches.borrow();
        if now.silences != began.silences {
            let _hanging = shared.tally.hanging.clone();
            while let Some(Ok(_)) = events.next().await {
                shared.hit();
            }
            std::future::pending::<()>().await;
        }
        Some((chunk.filter(|_| now.cuts == began.cuts)?, (events, shared)))
    })
}

fn failure(code: StatusCode, message: &str) -> Response {
    (code, [(CONTENT_TYPE, "application/json")], status(code, message).to_string()).into_response()
}

/// An error in the API server's own format.
fn status(code: StatusCode, message: &str) -> Value {
    let reason = match code {
        StatusCode::INTERNAL_SERVER_ERROR => "InternalError",
        StatusCode::GONE => "Expired",
        other => other.canonical_reason().unwrap_or_default(),
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": reason.replace(' ', ""),
        "message": message,
    })
}
