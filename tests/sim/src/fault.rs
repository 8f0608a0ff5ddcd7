//! Everything that can go wrong, or that people and autoscalers can do.

use crate::{api::Kind, cluster::Fate, image::Image, setup::Cap};

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Fault {
    Machine(usize, OnMachine),
    Coordinator(usize, OnCoordinator),
    Pool(usize, OnPool),
    /// A second coordinator starts. When this heals, the first has stopped.
    Rival,
    /// Everybody is too slow to move before the next timer.
    Slowness,
    TargetsDeleted,
    TargetsDamaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum OnMachine {
    AgentCrashes,
    /// The fate of the agent's next write or command.
    Write(Fate),
    /// The Node is deleted, and the same host registers again.
    NodeRecreated,
    MachineReplaced,
    SlotDeleted,
    Uncordoned,
    ProtectionRemoved,
    PodArrives,
    RebootedByHand,
    RolledBackByHand,
    DiscardedByHand,
    UnlockedByHand,
    Retried,
    /// By so many seconds.
    ClockSteps(i64),

    AgentStops,
    KubeletStops,
    PowerFails,
    PullsFail,
    BootcHangs,
    BudgetRefuses,
    PodBlocks,
    VolumeSticks,
    ClaimUnreadable,
    RecordDamaged,
    Cordoned,
    Skipped,
    TaintedLate,
    LeavesPool,
    /// Both pools select it.
    Contested,
    /// An autoscaler marks the node, and then thinks better of it.
    Signalled,
    /// It marks the node, and then replaces it.
    Disrupted,
    Expires,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum OnCoordinator {
    Crashes,
    /// A successor starts, whose clock is so many seconds off.
    Succeeded(i64),
    Write(Fate),
    /// One event of a lagging watch gets through.
    Trickles,

    Freezes,
    WatchLags(Kind),
    RegistryLags,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum OnPool {
    TagMoves(Image),
    CapChanges(Cap),
    Retried,
    Rejected,
    Expedited,
    NodeJoins,
    Deleted,

    Paused,
    AlertFires,
}

impl OnMachine {
    pub const ALL: [Self; 34] = {
        use OnMachine::*;
        [
            AgentCrashes,
            Write(Fate::Dropped),
            Write(Fate::Unacknowledged),
            NodeRecreated,
            MachineReplaced,
            SlotDeleted,
            Uncordoned,
            ProtectionRemoved,
            PodArrives,
            RebootedByHand,
            RolledBackByHand,
            DiscardedByHand,
            UnlockedByHand,
            Retried,
            ClockSteps(3600),
            ClockSteps(-3600),
            AgentStops,
            KubeletStops,
            PowerFails,
            PullsFail,
            BootcHangs,
            BudgetRefuses,
            PodBlocks,
            VolumeSticks,
            ClaimUnreadable,
            RecordDamaged,
            Cordoned,
            Skipped,
            TaintedLate,
            LeavesPool,
            Contested,
            Signalled,
            Disrupted,
            Expires,
        ]
    };
}

impl OnCoordinator {
    pub const LAGS: [Self; 6] = [
        Self::WatchLags(Kind::Nodes),
        Self::WatchLags(Kind::Slots),
        Self::WatchLags(Kind::Pools),
        Self::WatchLags(Kind::Targets),
        Self::WatchLags(Kind::Claims),
        Self::WatchLags(Kind::AgentPods),
    ];
    pub const OTHERS: [Self; 8] = [
        Self::Crashes,
        Self::Succeeded(3600),
        Self::Succeeded(-3600),
        Self::Write(Fate::Dropped),
        Self::Write(Fate::Unacknowledged),
        Self::Trickles,
        Self::Freezes,
        Self::RegistryLags,
    ];
}

impl Fault {
    /// Whether it lasts until it is healed.
    pub fn lasts(self) -> bool {
        use OnMachine::*;
        match self {
            Self::Machine(_, fault) => !matches!(
                fault,
                AgentCrashes
                    | Write(_)
                    | NodeRecreated
                    | MachineReplaced
                    | SlotDeleted
                    | Uncordoned
                    | ProtectionRemoved
                    | PodArrives
                    | RebootedByHand
                    | RolledBackByHand
                    | DiscardedByHand
                    | UnlockedByHand
                    | Retried
                    | ClockSteps(_)
            ),
            Self::Coordinator(_, fault) => {
                matches!(fault, OnCoordinator::Freezes | OnCoordinator::WatchLags(_) | OnCoordinator::RegistryLags)
            }
            Self::Pool(_, fault) => matches!(fault, OnPool::Paused | OnPool::AlertFires),
            Self::Rival => true,
            Self::Slowness | Self::TargetsDeleted | Self::TargetsDamaged => false,
        }
    }

    /// Its name, without whom it befell.
    pub fn kind(self) -> String {
        match self {
            Self::Machine(_, fault) => format!("node: {fault:?}"),
            Self::Coordinator(_, fault) => format!("coordinator: {fault:?}"),
            Self::Pool(_, OnPool::CapChanges(_)) => "pool: CapChanges".to_owned(),
            Self::Pool(_, fault) => format!("pool: {fault:?}"),
            other => format!("{other:?}"),
        }
    }
}
