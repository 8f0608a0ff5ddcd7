//! From a reference to a digest, and to what the configs behind it say.

use bootc_model::image::{Config, Digest, Resolved};
use reqwest::{Method, StatusCode};

use crate::{
    answer::{LookupError, optional, successful, text_of, within},
    documents::{Labels, Manifest, digest_of, parse_config},
    repository::Repository,
};

/// `known` is the last answer. If the tag has not moved, this costs one HEAD, which registries do not count as a pull.
pub async fn resolve(repository: &mut Repository, known: Option<&Resolved>) -> Result<Resolved, LookupError> {
    let known = known.filter(|known| !known.configs.is_empty());
    within(repository.timeout(), async {
        let head = repository.send(Method::HEAD, &repository.top()).await?;
        let named = match head.status() {
            StatusCode::METHOD_NOT_ALLOWED => None,
            _ => text_of(&successful(head)?, "docker-content-digest").and_then(|digest| digest.parse::<Digest>().ok()),
        };
        if let Some(known) = known.filter(|known| Some(&known.digest) == named.as_ref()) {
            return Ok(known.clone());
        }
        let (digest, top) = top(repository).await?;
        if let Some(known) = known.filter(|known| known.digest == digest) {
            return Ok(known.clone());
        }
        let (platforms, mut configs) = (top.platforms(), Vec::new());
        if platforms.is_empty() {
            configs.push(config(repository, &top).await?.0);
        }
        for platform in &platforms {
            // A mirror often has only the platforms that it needs, under the whole index.
            if let Some(manifest) = optional(repository.fetch("manifests", &platform.digest).await)? {
                configs.push(config(repository, &Manifest::parse(&manifest)?).await?.0);
            }
        }
        if configs.is_empty() {
            return Err("the registry has the index, but none of its platforms".to_owned().into());
        }
        Ok(Resolved { digest, platforms, configs })
    })
    .await
}

/// The digest and its platforms, with no configs. Those are often on another host.
pub async fn locate(repository: &mut Repository) -> Result<Resolved, LookupError> {
    let (digest, top) = within(repository.timeout(), top(repository)).await?;
    Ok(Resolved { platforms: top.platforms(), ..digest.into() })
}

pub async fn top(repository: &mut Repository) -> Result<(Digest, Manifest), LookupError> {
    let content = repository.get(&repository.top()).await?;
    Ok((digest_of(&content, repository.image.digest.as_ref())?, Manifest::parse(&content)?))
}

pub async fn config(repository: &mut Repository, manifest: &Manifest) -> Result<(Config, Labels), LookupError> {
    let Some(config) = &manifest.config else { return Ok(Default::default()) };
    let content = repository.fetch("blobs", &config.digest).await.map_err(|error| LookupError {
        message: format!("cannot read the image's config: {}", error.message),
        missing: false,
        ..error
    })?;
    Ok(parse_config(&content))
}
