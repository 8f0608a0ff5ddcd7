//! The Kubernetes client that all of our programs use.

use std::path::Path;

use crate::error::call;
use anyhow::Context;
use bootc_model::{skew::Minor, text::one_line};
use hyper_util::{
    client::legacy::{Builder, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tower::{BoxError, ServiceBuilder};

/// A client from `kubeconfig`, or from the usual places.
pub async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> anyhow::Result<Client> {
    let file = match kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let config = match file {
        Ok(file) => {
            Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, ..KubeConfigOptions::default() })
                .await
                .context("cannot use the kubeconfig")?
        }
        // The parser's error quotes the lines around the mistake, and one of them may be a token.
        Err(KubeconfigError::Parse(_)) => {
            anyhow::bail!("the kubeconfig is malformed; `kubectl config view` shows where")
        }
        Err(error) if kubeconfig.is_some() => anyhow::bail!("{error}"),
        Err(error) => {
            Config::incluster().map_err(|_| anyhow::anyhow!("found no cluster; pass --kubeconfig ({error})"))?
        }
    };
    client(config)
}

pub fn client(mut config: Config) -> anyhow::Result<Client> {
    // kube would retry a refused eviction for minutes. We read and decide again instead.
    config.default_retry = false;
    let client = if config.proxy_url.is_some() { Client::try_from(config) } else { direct(config) };
    client.context("cannot set up the Kubernetes client")
}

/// kube's own client leaves Nagle's algorithm on, which holds each new connection up for 40 ms.
fn direct(config: Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build::<_, Body>(tls));
    Ok(Client::new(service, config.default_namespace))
}

/// The API server's own.
pub async fn release(client: &Client) -> Result<Minor, String> {
    let info = call("read the API server's version".to_owned(), client.apiserver_version()).await;
    let version = info.map_err(|error| one_line(&error.to_string(), 300))?.git_version;
    Minor::parse(&version)
        .ok_or_else(|| format!("its version, {:?}, is not one of Kubernetes 1", one_line(&version, 64)))
}
