//! The artifacts that are attached to an image: signatures and SBOMs.

use bootc_model::image::Digest;
use reqwest::Method;

use crate::{
    answer::{LookupError, body, optional, successful, text_of},
    documents::{Descriptor, Manifest},
    repository::Repository,
};

/// An attestation by the same signer, such as a scan's result, does not say that the image may be run.
pub const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const MOST_PAGES: usize = 8;
const MOST_REFERRERS: usize = 64;

/// The manifests that may hold an artifact of the wanted type, the last listed first.
pub async fn referrers(
    repository: &mut Repository,
    subject: &Digest,
    is_wanted: fn(&str) -> bool,
) -> Result<Vec<Digest>, LookupError> {
    // Some clients list an artifact under its config's type.
    let may_be = |entry: &Descriptor| {
        let kind = entry.artifact_type.as_deref();
        let predicate = entry.annotations.as_ref().and_then(|it| it.predicate.as_deref());
        kind.is_none_or(|kind| is_wanted(kind) || kind == "application/vnd.oci.empty.v1+json")
        // Attestations are of no use, and daily ones would crowd a signature out.
        && predicate.is_none_or(|it| it == SIGNING_PREDICATE)
    };
    let candidates = |index: &[u8]| {
        let entries = Manifest::parse(index).ok().and_then(|index| index.manifests).unwrap_or_default();
        Vec::from_iter(entries.into_iter().rev().filter(may_be).map(|entry| entry.digest).take(MOST_REFERRERS))
    };
    let (mut found, mut query) = (Vec::new(), String::new());
    for _ in 0..MOST_PAGES {
        let response = repository.send(Method::GET, &format!("referrers/{subject}{query}")).await?;
        // Those that lack the API say so in many ways.
        if matches!(response.status().as_u16(), 400..=406 | 501) {
            break;
        }
        let next = text_of(&response, "link").and_then(next_query);
        found.splice(..0, candidates(&body(successful(response)?).await?));
        let Some(next) = next else { break };
        query = next;
    }
    // Without the API, clients keep the list under a tag. A copy to a registry that has the API brings that along.
    let tagged = optional(repository.get(&format!("manifests/{}", tag_for(subject))).await);
    let tagged = tagged.or_else(|error| if found.is_empty() { Err(error) } else { Ok(None) })?;
    let tagged = Vec::from_iter(candidates(&tagged.unwrap_or_default()).into_iter().filter(|it| !found.contains(it)));
    Ok(found.into_iter().chain(tagged).take(MOST_REFERRERS).collect())
}

/// The layers of a referrer, or none if it has gone since it was listed.
pub async fn layers(repository: &mut Repository, referrer: &Digest) -> Result<Vec<Descriptor>, LookupError> {
    let manifest = optional(repository.fetch("manifests", referrer).await)?;
    Ok(manifest.and_then(|manifest| Manifest::parse(&manifest).ok()?.layers).unwrap_or_default())
}

pub fn tag_for(digest: &Digest) -> String {
    let text = digest.to_string();
    text.replace(':', "-").chars().take("sha256-".len() + 64).collect()
}

/// Only the query of a `Link` is followed, so it cannot lead anywhere else.
fn next_query(link: &str) -> Option<String> {
    let (target, _) = link.split(',').find(|link| link.contains("next"))?.split_once('>')?;
    Some(format!("?{}", target.split_once('?')?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_gives_only_its_query() {
        let link = r#"<https://elsewhere.example/v2/os/referrers/sha256:0?n=2&last=b>; rel="next""#;
        assert_eq!(next_query(link).as_deref(), Some("?n=2&last=b"));
        assert_eq!(next_query(r#"</v2/os?last=a>; rel="prev""#), None);
    }
}
