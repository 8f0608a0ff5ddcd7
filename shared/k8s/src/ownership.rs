//! Finding out whether a Node is Karpenter's, and reading its claim.

use bootc_model::{
    claim::{Claim, Ownership},
    node::ClaimRef,
    object::View,
};
use kube::Client;

use crate::{
    error::{ApiError, call},
    objects::Objects,
};

pub async fn ownership(client: &Client, owner: Option<&ClaimRef>) -> Result<Ownership, ApiError> {
    let Some(owner) = owner else { return Ok(Ownership::None) };
    match Objects::<Claim>::all(client).get(&owner.name).await {
        Ok(Some(claim)) if claim.id.uid == owner.uid => Ok(Ownership::Claim(Box::new(claim))),
        Ok(_) => Ok(Ownership::Missing(owner.name.clone())),
        Err(error) if error.code == Some(404) && claims_are_served(client).await == Ok(false) => Ok(Ownership::NoCrd),
        Err(error) => Err(error),
    }
}

/// Asks discovery, which must answer: a bare 404 could come from anything in between.
async fn claims_are_served(client: &Client) -> Result<bool, ApiError> {
    let action = || "discover Karpenter's API".to_owned();
    let groups = call(action(), client.list_api_groups()).await?.groups;
    let mut versions = groups.iter().flat_map(|group| &group.versions);
    if !versions.any(|version| version.group_version == "karpenter.sh/v1") {
        return Ok(false);
    }
    let resources = call(action(), client.list_api_group_resources("karpenter.sh/v1")).await?.resources;
    Ok(resources.iter().any(|resource| resource.name == Claim::PLURAL))
}
