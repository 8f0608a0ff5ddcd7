//! Fetching an image's cosign signatures, in both formats. Whether one holds is for the caller to say.

use bootc_model::image::Digest;

use crate::{
    answer::{LookupError, optional, within},
    documents::{Descriptor, Manifest},
    referrers::{layers, referrers, tag_for},
    repository::Repository,
};

/// A signature takes about 10 KiB. A larger bundle is an attestation.
const LARGEST: u64 = 256 << 10;
const MOST_TAGGED: usize = 64;

pub enum Signature {
    /// A Sigstore bundle in JSON, as cosign 3 attaches it.
    Bundle(Vec<u8>),
    /// A layer under the `.sig` tag, with its annotations.
    Tagged { payload: Vec<u8>, signature: String, certificate: Option<String>, log_entry: Option<String> },
}

/// Whether `holds` accepts any signature that is attached to `digest`.
pub async fn find_signature(
    repository: &mut Repository,
    digest: &Digest,
    mut holds: impl FnMut(Signature) -> bool,
) -> Result<bool, LookupError> {
    within(repository.timeout(), async {
        match in_bundles(repository, digest, &mut holds).await {
            Ok(true) => Ok(true),
            Err(error) if error.retry_after.is_some() => Err(error),
            unfound => Ok(under_tag(repository, digest, &mut holds).await? || unfound?),
        }
    })
    .await
}

async fn in_bundles(
    repository: &mut Repository,
    digest: &Digest,
    holds: &mut impl FnMut(Signature) -> bool,
) -> Result<bool, LookupError> {
    let is_bundle = |kind: &str| kind.starts_with("application/vnd.dev.sigstore.bundle");
    let mut unfound = Ok(false);
    for referrer in referrers(repository, digest, is_bundle).await? {
        let bundle = async {
            let Some(layer) = layers(repository, &referrer).await?.into_iter().find(|it| is_bundle(&it.media_type))
            else {
                return Ok(None);
            };
            content(repository, &layer).await
        };
        match bundle.await.map(|bundle| bundle.is_some_and(|bundle| holds(Signature::Bundle(bundle)))) {
            Ok(true) => return Ok(true),
            Ok(false) => {}
            Err(error) if error.transient => return Err(error),
            Err(error) => unfound = Err(error),
        }
    }
    unfound
}

async fn under_tag(
    repository: &mut Repository,
    digest: &Digest,
    holds: &mut impl FnMut(Signature) -> bool,
) -> Result<bool, LookupError> {
    let manifest = optional(repository.get(&format!("manifests/{}.sig", tag_for(digest))).await)?;
    let layers = manifest.and_then(|manifest| Manifest::parse(&manifest).ok()?.layers).unwrap_or_default();
    for mut layer in layers.into_iter().rev().take(MOST_TAGGED) {
        if let Some(said) = layer.annotations.take()
            && let Some(signature) = said.signature
            && let Some(payload) = content(repository, &layer).await?
            && holds(Signature::Tagged { payload, signature, certificate: said.certificate, log_entry: said.log_entry })
        {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn content(repository: &mut Repository, layer: &Descriptor) -> Result<Option<Vec<u8>>, LookupError> {
    if layer.size > LARGEST {
        return Ok(None);
    }
    Ok(optional(repository.fetch("blobs", &layer.digest).await)?.filter(|content| content.len() as u64 <= LARGEST))
}
