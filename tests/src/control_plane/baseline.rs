//! Takes a used API server back to how it was when new.
//!
//! Objects are deleted in etcd itself, where no finalizer or admission policy has a say and no kind can be
//! overlooked. The API server learns of that through its watches, as it would from a peer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use serde_json::{Value, json};

use super::server::Server;
use crate::{net, wait};

/// After this a new server is the cheaper way.
const PATIENCE: Duration = Duration::from_secs(20);
/// The API server renews its own Lease all the time.
const OWN_LEASE: &str = "/registry/leases/kube-system/apiserver-";

pub(super) struct Baseline {
    keys: Keys,
    groups: BTreeSet<String>,
}

/// The key of each object, with the revision of its last change.
type Keys = BTreeMap<String, u64>;

impl Baseline {
    pub(super) async fn of(server: &Server) -> Result<Self> {
        Ok(Self { keys: Etcd::of(server)?.keys().await?, groups: groups(&server.access.client()?).await? })
    }

    /// Fails if one of the server's own objects was changed, since that cannot be undone by deleting.
    pub(super) async fn restore(&self, server: &Server) -> Result<()> {
        let (etcd, client) = (Etcd::of(server)?, server.access.client()?);
        let restored = wait::value("an API server to be empty", || async {
            server.check()?;
            // Discovery lags the CRDs, and a test waits for its own to show there.
            let undefined = groups(&client).await? == self.groups;
            let mut keys = etcd.keys().await?;
            for (key, revision) in &self.keys {
                if keys.remove(key) != Some(*revision) {
                    bail!("{key} was changed");
                }
            }
            // The newest first, so that little outlives what it depends on.
            let mut added: Vec<_> = keys.into_iter().map(|(key, revision)| (revision, key)).collect();
            added.sort();
            for (_, key) in added.iter().rev() {
                etcd.call("deleterange", json!({"key": BASE64_STANDARD.encode(key)})).await?;
            }
            Ok((added.is_empty() && undefined).then_some(()))
        });
        tokio::time::timeout(PATIENCE, restored).await.context("it does not stay empty")?
    }
}

async fn groups(client: &Client) -> Result<BTreeSet<String>> {
    let groups = client.list_api_groups_aggregated().await?.items;
    Ok(groups.into_iter().filter_map(|group| group.metadata?.name).collect())
}

/// etcd's JSON gateway.
struct Etcd(Client);

impl Etcd {
    fn of(server: &Server) -> Result<Self> {
        net::http_client(server.etcd_port.address()).map(Self)
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let request = http::Request::post(format!("/v3/kv/{method}")).body(request.to_string().into_bytes())?;
        Ok(self.0.request(request).await?)
    }

    async fn keys(&self) -> Result<Keys> {
        // `0` is the character after the slash.
        let [first, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let answer = self.call("range", json!({"key": first, "range_end": end, "keys_only": true})).await?;
        let read = |entry: &Value| {
            let key = String::from_utf8(BASE64_STANDARD.decode(entry["key"].as_str()?).ok()?).ok()?;
            Some((key, entry["mod_revision"].as_str()?.parse().ok()?))
        };
        let keys = answer["kvs"].as_array().and_then(|entries| entries.iter().map(read).collect());
        let mut keys: Keys = keys.context("cannot read etcd's list of keys")?;
        keys.retain(|key, _| !key.starts_with(OWN_LEASE));
        Ok(keys)
    }
}
