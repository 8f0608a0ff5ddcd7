//! Finding out whether a Node is Karpenter's, and reading its claim.

use kube::Client;

use super::Claim;
use crate::{
    api::{self, ApiError, Objects, View},
    node::ClaimRef,
};

/// What we know of the claim behind a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ownership {
    /// The Node has no owner reference to a claim.
    #[default]
    None,
    Claim(Box<Claim>),
    /// It has one, but the cluster does not serve NodeClaims.
    NoCrd,
    /// No claim has the name and UID that the reference gives.
    Missing(String),
    /// We could not find out, which never means "no Karpenter".
    Unknown(ApiError),
}

impl Ownership {
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Claim(claim) => Some(claim),
            Self::None | Self::NoCrd | Self::Missing(_) | Self::Unknown(_) => None,
        }
    }

    pub async fn read(client: &Client, owner: Option<&ClaimRef>) -> Self {
        let Some(owner) = owner else { return Self::None };
        match Objects::<Claim>::all(client).get(&owner.name).await {
            Ok(Some(claim)) if claim.id.uid == owner.uid => Self::Claim(Box::new(claim)),
            Ok(_) => Self::Missing(owner.name.clone()),
            Err(error) if error.code == Some(404) && claims_are_served(client).await == Ok(false) => Self::NoCrd,
            Err(error) => Self::Unknown(error),
        }
    }
}

/// Asks discovery, which must answer: a bare 404 could come from anything in between.
async fn claims_are_served(client: &Client) -> Result<bool, ApiError> {
    let action = || "discover Karpenter's API".to_owned();
    let groups = api::call(action(), client.list_api_groups()).await?.groups;
    let mut versions = groups.iter().flat_map(|group| &group.versions);
    if !versions.any(|version| version.group_version == "karpenter.sh/v1") {
        return Ok(false);
    }
    let resources = api::call(action(), client.list_api_group_resources("karpenter.sh/v1")).await?.resources;
    Ok(resources.iter().any(|resource| resource.name == Claim::PLURAL))
}
