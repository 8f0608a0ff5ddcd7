//! Living with Karpenter, Cluster Autoscaler and the node termination handler.

mod autoscaler_signals;
mod autoscaling;
mod blame;
mod blocking_pods;
mod churn;
mod expiry;
mod forceful_disruption;
mod karpenter_races;
mod node_claims;
mod protection;
mod voluntary_disruption;
pub mod written_claims;
