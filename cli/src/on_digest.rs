//! The commands that judge a digest: `approve`, `expedite`, `reject` and `unreject`.

use anyhow::{Context, bail, ensure};
use bootc_k8s::{Apis, Objects};
use bootc_model::{
    image::{Digest, ImageRef, digest_in},
    names,
    pool::{Pool, PoolStatus},
};
use serde_json::json;

use crate::{annotate::annotate, diff, output::say, registry};

#[derive(clap::Args)]
pub struct OnDigest {
    pub pool: String,
    /// As sha256:… [default: the pool's target or its waiting downgrade, unless its tag has moved on]
    #[arg(value_parser = parse_digest)]
    digest: Option<Digest>,
}

pub fn parse_digest(text: &str) -> Result<Digest, &'static str> {
    digest_in(text).ok_or("use `sha256:` and 64 lowercase hex digits")
}

impl OnDigest {
    /// Writes the annotation `key`, and says that it has `done` so.
    pub async fn write(&self, apis: &Apis, pool: &Pool, key: &str, done: &str) -> anyhow::Result<()> {
        let pools = &apis.pools;
        let (name, image) = (&self.pool, pool.settings.as_ref().ok().map(|settings| &settings.image));
        // A status that lags an edit still names the old target.
        let status = Some(&pool.status).filter(|status| status.observed_generation == pool.generation);
        let downgrade = status.and_then(PoolStatus::downgrade).filter(|_| key == names::APPROVED);
        let target = downgrade.or_else(|| digest_in(status?.target_digest.as_ref()?));
        let digest = self.digest.as_ref().or(target.as_ref());
        let digest = digest.with_context(|| format!("pool {name} has no target yet; give a digest"))?;

        let mut unchecked = None;
        if let Some(tag) = image.filter(|image| self.digest.is_none() && image.digest.is_none()) {
            match registry::locate(tag).await {
                Ok(now) if now.digest != *digest => bail!(
                    "the tag of pool {name} has moved to {}, and its target is still {}; give the digest that you mean",
                    described(image, &now.digest).await,
                    described(image, digest).await
                ),
                Ok(_) => {}
                Err(error) => unchecked = Some(error.message),
            }
        }
        if key == names::REJECTED {
            edit_rejected(pools, pool, |list| list.extend((!list.contains(digest)).then(|| digest.clone()))).await?;
        } else {
            annotate(pools, pool, key, Some(&digest.to_string())).await?;
        }
        let caveat = if target.as_ref() == Some(digest) { "" } else { ", which is not its target now" };
        say(format!("pool/{name}: {done} {}{caveat}", described(image.filter(|_| unchecked.is_none()), digest).await));
        if key == names::APPROVED {
            let nodes = apis.nodes.list().await.unwrap_or_default();
            let change = diff::towards(pool, digest, nodes.iter()).await;
            say(change.as_ref().map_or(format!("{}.", diff::UNKNOWN), diff::summary));
        }
        unchecked.inspect(|why| say(format!("Whether its tag has moved on was not checked: {why}.")));
        Ok(())
    }
}

pub async fn unreject(pools: &Objects<Pool>, pool: &Pool, digest: &Digest) -> anyhow::Result<()> {
    let name = &pool.id.name;
    ensure!(pool.rejected.contains(digest), "pool {name} has not rejected {digest}");
    edit_rejected(pools, pool, |list| list.retain(|rejected| rejected != digest)).await?;
    say(format!("pool/{name}: no longer rejects {digest}"));
    Ok(())
}

async fn described(repository: Option<&ImageRef>, digest: &Digest) -> String {
    let Some(repository) = repository else { return digest.to_string() };
    let version = registry::version(&ImageRef { digest: Some(digest.clone()), ..repository.clone() }).await;
    version.map_or(digest.to_string(), |version| format!("{digest} (version {version})"))
}

/// The version is a precondition, so that no one else's rejection is lost.
async fn edit_rejected(pools: &Objects<Pool>, pool: &Pool, edit: impl Fn(&mut Vec<Digest>)) -> anyhow::Result<()> {
    let mut pool = pool.clone();
    loop {
        edit(&mut pool.rejected);
        let list = Vec::from_iter(pool.rejected.iter().map(Digest::to_string)).join(",");
        let patch = json!({"metadata": {"annotations": {names::REJECTED: (!list.is_empty()).then_some(list)}}});
        match pools.patch(&pool.id, patch).await {
            Err(error) if error.is_outdated() => {
                let newer = |it: &Pool| it.id.uid == pool.id.uid && it.id.version != pool.id.version;
                pool = pools.list().await?.into_iter().find(newer).ok_or(error)?;
            }
            answer => return Ok(answer.map(drop)?),
        }
    }
}
