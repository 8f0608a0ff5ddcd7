//! The planner's findings, for the metrics and for `kubectl bootc`.

use bootc_shared::{image::Target, report::Cause, slot::Lane};

use super::{
    entry::{self, Draft},
    member::Member,
    queue::{self, Verdict},
    status::Outlook,
};

/// What the rules found for one pool, for those who explain it.
#[derive(Clone, Debug)]
pub struct PoolView {
    pub name: String,
    pub uid: String,
    pub target: Option<Target>,
    /// The image that the nodes of a halted pool return to.
    pub way_back: Option<Target>,
    pub cap: usize,
    pub invalid: Option<String>,
    pub halt: Option<String>,
    /// By Node UID.
    pub nodes: Vec<(String, Verdict)>,
    /// What holds the whole rollout, apart from a pause, a halt or a mistake.
    pub obstacles: Vec<Cause>,
    /// The nodes that are down for reasons that are not ours, and count.
    pub outages: Vec<String>,
    pub overdue: Vec<String>,
    pub control_planes_down: Vec<String>,
}

pub fn view(draft: &Draft, outlook: &Outlook, control_planes_down: Vec<String>) -> PoolView {
    let rules = draft.settings().zip(draft.entry.as_ref());
    let counted = rules.is_some_and(|(settings, _)| settings.count_other_outages);
    let down =
        |member: &&Member| (counted && queue::is_other_outage(member)) || (member.is_busy() && member.slot.is_none());
    PoolView {
        name: draft.pool.id.name.clone(),
        uid: draft.pool.id.uid.clone(),
        target: draft.entry.as_ref().and_then(|entry| entry.target.clone()),
        way_back: draft.entry.as_ref().and_then(|entry| entry.retreat.and(entry.last_good.clone())),
        cap: rules.map_or(0, |(settings, entry)| queue::cap(Lane::Update, settings, entry, outlook.members)),
        nodes: outlook.verdicts.iter().map(|(member, verdict)| (member.node.id.uid.clone(), verdict.clone())).collect(),
        obstacles: outlook.obstacles.to_vec(),
        invalid: match &draft.trouble {
            Some(entry::Trouble::InvalidSpec(problem)) => Some(problem.clone()),
            _ => None,
        },
        halt: outlook.ledger.halt.clone(),
        control_planes_down,
        outages: outlook.members.iter().filter(down).map(|member| member.node.id.name.clone()).collect(),
        overdue: outlook
            .holders
            .iter()
            .filter(|holder| holder.overdue)
            .map(|holder| holder.slot.node.clone())
            .collect(),
    }
}
