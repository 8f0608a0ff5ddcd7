//! Leases as they are on the wire, and the one that names the leading coordinator.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    object::{Id, Metadata, View},
    time::after,
};

/// A Lease's times need exactly six decimals.
pub fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

pub fn lease_seconds(duration: Duration) -> i32 {
    i32::try_from(duration.as_secs().max(1)).unwrap_or(i32::MAX)
}

#[derive(Deserialize)]
pub struct RawLease {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: LeaseSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: Option<u32>,
    pub renew_time: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "RawLease")]
pub struct LeaderLease {
    pub id: Id,
    pub holder: String,
    pub duration: Option<Duration>,
    renewed: Option<Timestamp>,
}

impl LeaderLease {
    /// A guess for those who cannot watch it, since it compares two clocks.
    pub fn is_held_at(&self, now: Timestamp) -> bool {
        !self.holder.is_empty()
            && self.renewed.is_some_and(|renewed| now < after(renewed, self.duration.unwrap_or_default()))
    }
}

impl From<RawLease> for LeaderLease {
    fn from(RawLease { metadata, spec }: RawLease) -> Self {
        let duration = spec.lease_duration_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        Self { id: metadata.id(), holder: spec.holder_identity, duration, renewed: spec.renew_time }
    }
}

impl View for LeaderLease {
    const GROUP: &'static str = "coordination.k8s.io";
    const PLURAL: &'static str = "leases";

    fn id(&self) -> &Id {
        &self.id
    }
}
