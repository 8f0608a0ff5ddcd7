//! How to reach an API server, and as whom.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::api::PostParams;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

use crate::names::NAMESPACE;

/// Longer than any run, so nothing has to rotate tokens.
const TOKEN_SECONDS: u32 = 30 * 24 * 60 * 60;

/// An API server, or a proxy in front of one.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(crate) url: String,
    /// The certificates to trust, as PEM; none for plain HTTP.
    pub(crate) authority: Option<String>,
}

impl Endpoint {
    /// Writes a kubeconfig that only its owner can read.
    pub fn write_kubeconfig(&self, path: &Path, token: &str) -> Result<()> {
        let mut cluster = json!({"server": self.url});
        if let Some(authority) = &self.authority {
            cluster["certificate-authority-data"] = BASE64_STANDARD.encode(authority).into();
        }
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": "testbed", "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
            "current-context": "testbed",
        });
        write_private(path, &format!("{kubeconfig:#}\n"))
    }

    /// A client that never retries. It lives as long as the current runtime.
    pub fn client(&self, token: Option<&str>) -> Result<Client> {
        Ok(Client::try_from(self.config(token)?)?)
    }

    pub fn config(&self, token: Option<&str>) -> Result<Config> {
        let mut config = Config::new(self.url.parse()?);
        config.root_cert = Some(certificates(self.authority.as_deref().unwrap_or_default())?);
        config.auth_info.token = token.map(Into::into);
        config.default_retry = false;
        Ok(config)
    }
}

fn certificates(pem: &str) -> Result<Vec<Vec<u8>>> {
    pem.split("-----BEGIN CERTIFICATE-----")
        .filter_map(|block| block.split_once("-----END CERTIFICATE-----"))
        .map(|(body, _)| BASE64_STANDARD.decode(body.replace('\n', "")))
        .collect::<Result<_, _>>()
        .context("reading the API server's certificate")
}

pub(crate) fn write_private(path: &Path, contents: &str) -> Result<()> {
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
        .and_then(|mut file| file.write_all(contents.as_bytes()))
        .with_context(|| format!("writing {}", path.display()))
}

/// A token of one of the product's ServiceAccounts. Bound to a pod, it names
/// the pod's node and stops working when the pod is gone.
pub async fn service_account_token(client: &Client, account: &str, pod: Option<&Pod>) -> Result<String> {
    let bound_to = pod.map(|pod| json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name_any(), "uid": pod.uid()}));
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": TOKEN_SECONDS, "boundObjectRef": bound_to},
    });
    let answer: Value = Api::<ServiceAccount>::namespaced(client.clone(), NAMESPACE)
        .create_subresource("token", account, &PostParams::default(), &request)
        .await
        .with_context(|| format!("requesting a token for {account}"))?;
    let token = answer["status"]["token"].as_str();
    Ok(token.context("the API server sent no token")?.to_owned())
}
