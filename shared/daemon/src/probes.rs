//! `/healthz` and `/readyz`.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Context;
use axum::{Router, http::StatusCode, routing::get};

/// What is wrong now, by part. The daemon is ready when nothing is.
#[derive(Clone)]
pub struct Readiness(Arc<Mutex<BTreeMap<&'static str, String>>>);

impl Default for Readiness {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(BTreeMap::from([(Self::API, "not reached yet".to_owned())]))))
    }
}

impl Readiness {
    pub const API: &'static str = "api";

    /// Logs a fault when it begins or changes, so that an outage does not fill the log.
    pub fn fail(&self, part: &'static str, fault: impl Display) {
        let fault = format!("{fault:#}");
        if self.faults().insert(part, fault.clone()).as_ref() != Some(&fault) {
            tracing::warn!(part, "{fault}");
        }
    }

    pub fn recover(&self, part: &'static str) {
        if self.faults().remove(part).is_some() {
            tracing::info!(part, "working");
        }
    }

    /// Forgets these parts' faults when the result is dropped, along with the work that reports them.
    pub fn scoped<'a>(&'a self, parts: &'a [&'static str]) -> impl Drop + 'a {
        struct Scope<'a>(&'a Readiness, &'a [&'static str]);
        impl Drop for Scope<'_> {
            fn drop(&mut self) {
                self.0.faults().retain(|part, _| !self.1.contains(part));
            }
        }
        Scope(self, parts)
    }

    pub fn is_ready(&self) -> bool {
        self.faults().is_empty()
    }

    fn faults(&self) -> MutexGuard<'_, BTreeMap<&'static str, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self) -> (StatusCode, String) {
        let faults: String = self.faults().iter().map(|(part, fault)| format!("{part}: {fault}\n")).collect();
        if faults.is_empty() { (StatusCode::OK, "ok\n".to_owned()) } else { (StatusCode::SERVICE_UNAVAILABLE, faults) }
    }
}

/// Serves until it fails. `0` means no probes, and `:8081` every address.
pub async fn serve(address: &str, readiness: Readiness, more: Router) -> anyhow::Error {
    if address == "0" {
        return std::future::pending().await;
    }
    let serving = async {
        let listener = match address.strip_prefix(':') {
            Some(port) => {
                let addresses: [std::net::SocketAddr; 2] =
                    [format!("[::]:{port}").parse()?, format!("0.0.0.0:{port}").parse()?];
                tokio::net::TcpListener::bind(&addresses[..]).await?
            }
            None => tokio::net::TcpListener::bind(address).await?,
        };
        let routes =
            more.route("/healthz", get(async || "ok\n")).route("/readyz", get(async move || readiness.answer()));
        axum::serve(listener, routes).await?;
        anyhow::Ok(())
    };
    let outcome =
        serving.await.with_context(|| format!("cannot serve probes on --health-probe-bind-address {address}"));
    outcome.err().unwrap_or_else(|| anyhow::anyhow!("the probe server ended"))
}
