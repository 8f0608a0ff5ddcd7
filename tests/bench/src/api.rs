//! Plain requests, and waiting for their effects.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::Client;
use serde_json::Value;
use testbed::Endpoint;

const PATIENCE: Duration = Duration::from_secs(900);
const POLL: Duration = Duration::from_millis(200);
const AT_ONCE: usize = 8;

/// A client that connects as the daemons' do.
pub fn client(endpoint: &Endpoint, token: &str) -> Result<Client> {
    bootc_k8s::client(endpoint.config(Some(token))?)
}

pub fn request(method: Method, path: &str, body: &Value) -> Result<Request<Vec<u8>>> {
    let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
    Ok(Request::builder().method(method).uri(path).header(CONTENT_TYPE, kind).body(body)?)
}

async fn send(client: &Client, method: Method, path: &str, body: &Value) -> Result<Value> {
    client.request(request(method.clone(), path, body)?).await.with_context(|| format!("{method} {path}"))
}

pub async fn get(client: &Client, path: &str) -> Result<Value> {
    send(client, Method::GET, path, &Value::Null).await
}

pub async fn create(client: &Client, path: &str, object: &Value) -> Result<Value> {
    send(client, Method::POST, path, object).await
}

pub async fn patch(client: &Client, path: &str, patch: &Value) -> Result<Value> {
    send(client, Method::PATCH, path, patch).await
}

/// Does `work` for each item, a few at a time. The results are in order.
pub async fn each<I, T>(items: impl IntoIterator<Item = I>, work: impl AsyncFn(I) -> Result<T>) -> Result<Vec<T>> {
    futures::stream::iter(items).map(|item| work(item)).buffered(AT_ONCE).try_collect().await
}

/// Polls until `check` gives a value. An error from it ends the wait.
pub async fn wait_for<T>(what: &str, mut check: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let poll = async {
        loop {
            tokio::time::sleep(POLL).await;
            if let Some(value) = check().await? {
                return Ok(value);
            }
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.with_context(|| format!("waiting for {what}"))?
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, async || Ok(holds().await?.then_some(()))).await
}
