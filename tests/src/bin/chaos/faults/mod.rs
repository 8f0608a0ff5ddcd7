//! The faults. Each ends by itself, and returns what shows that it took effect.

mod api;
mod by_hand;
mod daemons;
mod hosts;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use testbed::{ApiFault, StatusCode};

use crate::cluster::{Cluster, Kind, within};
use crate::run::Rollout;
use crate::schedule::Strike;
use crate::snare::Snare;

/// How long an effect may take to show, with the round's other faults in its way.
const EFFECT: Duration = Duration::from_secs(60);

/// What was seen of a fault's effect, if it had one.
type Evidence = Result<Option<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillAgent,
    KillLeader,
    FreezeLeader,
    ClocksAhead,
    ClocksBehind,
    RestartApiServer,
    RestartEtcd,
    DelayRequests,
    LoseRequests,
    LoseAnswers,
    #[value(name = "answer-429")]
    Answer429,
    #[value(name = "answer-500")]
    Answer500,
    SilenceWatches,
    CompactWatches,
    PowerLossStaging,
    PowerLossStaged,
    PowerLossDraining,
    PowerLossRebooting,
    PowerLossVerifying,
    PowerLossUpToDate,
    PowerLossFailed,
    FullDisk,
    HungBootc,
    FlappingRegistry,
    DeleteSlot,
    DamageSlot,
    UnlabelSlot,
    DeleteLeaderLease,
    DamageLeaderLease,
    DeleteTargets,
    DamageTargets,
    DeleteRecord,
    DamageRecord,
}

/// What a fault acts on. Two faults in one round never share one that is not a node's own.
#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    Api,
    Coordinators,
    Targets,
    Node,
    Record,
}

impl Fault {
    pub fn area(self) -> Area {
        use Fault::*;
        match self {
            RestartApiServer | RestartEtcd | DelayRequests | LoseRequests | LoseAnswers | Answer429 | Answer500
            | SilenceWatches | CompactWatches => Area::Api,
            KillLeader | FreezeLeader | ClocksAhead | ClocksBehind | DeleteLeaderLease | DamageLeaderLease => {
                Area::Coordinators
            }
            DeleteTargets | DamageTargets => Area::Targets,
            DeleteRecord | DamageRecord => Area::Record,
            _ => Area::Node,
        }
    }

    /// Where its node may be when it strikes.
    pub fn snares(self) -> &'static [Snare] {
        use Fault::*;
        match self {
            PowerLossStaging | FullDisk => Snare::STAGING,
            FlappingRegistry => &[Snare::Pulling],
            PowerLossStaged => &[Snare::Staged],
            PowerLossDraining => &[Snare::Draining],
            PowerLossRebooting | PowerLossFailed => &[Snare::Rebooting],
            PowerLossVerifying => &[Snare::Verifying],
            PowerLossUpToDate => &[Snare::UpToDate],
            DeleteSlot | DamageSlot | UnlabelSlot | DeleteRecord | DamageRecord | ClocksAhead | ClocksBehind
            | FreezeLeader => Snare::IN_SLOT,
            _ => Snare::UNDER_WAY,
        }
    }

    /// A host that loses power after the commit boots its old image, and a slot that names no Node is a lost node's.
    pub fn may_fail_a_node(self) -> bool {
        matches!(self, Self::PowerLossRebooting | Self::PowerLossFailed | Self::DamageSlot)
    }

    pub async fn inflict(self, rollout: &Rollout<'_>, strike: &Strike) -> Evidence {
        use Fault::*;
        let scene = &Scene { cluster: rollout.cluster, node: strike.node, rollout, strike };
        match self {
            KillAgent => daemons::kill_agent(scene).await,
            KillLeader => daemons::kill_leader(scene).await,
            FreezeLeader => daemons::freeze_leader(scene).await,
            ClocksAhead => daemons::step_clocks(scene, 1).await,
            ClocksBehind => daemons::step_clocks(scene, -1).await,
            RestartApiServer => api::restart_api_server(scene).await,
            RestartEtcd => api::restart_etcd(scene).await,
            DelayRequests => api::disturb(scene, ApiFault::Delay(Duration::from_secs(1))).await,
            LoseRequests => api::lose_requests(scene).await,
            LoseAnswers => api::disturb(scene, ApiFault::LoseAnswer).await,
            Answer429 => api::disturb(scene, ApiFault::Status(StatusCode::TOO_MANY_REQUESTS)).await,
            Answer500 => api::disturb(scene, ApiFault::Status(StatusCode::INTERNAL_SERVER_ERROR)).await,
            SilenceWatches => api::silence_watches(scene).await,
            CompactWatches => api::compact_watches(scene).await,
            PowerLossStaging | PowerLossStaged | PowerLossDraining | PowerLossRebooting | PowerLossVerifying
            | PowerLossUpToDate => hosts::cut_power(scene).await,
            PowerLossFailed => hosts::cut_power_twice(scene).await,
            FullDisk => hosts::fill_disk(scene).await,
            HungBootc => hosts::hang_bootc(scene).await,
            FlappingRegistry => hosts::flap_registry(scene).await,
            DeleteSlot => by_hand::delete_slot(scene).await,
            DamageSlot => by_hand::damage_slot(scene).await,
            UnlabelSlot => by_hand::unlabel_slot(scene).await,
            DeleteLeaderLease => by_hand::delete_leader_lease(scene).await,
            DamageLeaderLease => by_hand::damage_leader_lease(scene).await,
            DeleteTargets => by_hand::delete_targets(scene).await,
            DamageTargets => by_hand::damage_targets(scene).await,
            DeleteRecord => by_hand::delete_record(scene).await,
            DamageRecord => by_hand::damage_record(scene).await,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A node in its snare.
struct Scene<'a> {
    cluster: &'a Cluster,
    node: &'a str,
    rollout: &'a Rollout<'a>,
    strike: &'a Strike,
}

impl Scene<'_> {
    /// Lets the node go on, into the fault.
    async fn release(&self) -> Result<()> {
        self.strike.snare.release(self.rollout, self.node).await
    }

    fn pick<T: Clone>(&self, variants: &[T]) -> T {
        variants[self.strike.variant % variants.len()].clone()
    }

    /// Whether the node comes to have one of `texts` in its annotations.
    async fn node_says(&self, texts: &[&str]) -> Result<bool> {
        within(EFFECT, async || {
            let report = self.cluster.get(Kind::Node, self.node).await?["metadata"]["annotations"].to_string();
            Ok(texts.iter().any(|text| report.contains(text)))
        })
        .await
    }
}
