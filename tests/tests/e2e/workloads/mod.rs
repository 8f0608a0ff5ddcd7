//! What a drain does to the pods on a node, under a pool's defaults.

mod budgets;
mod evictions;
mod guarded_pods;
mod recovery;
