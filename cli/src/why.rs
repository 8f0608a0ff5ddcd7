//! `kubectl bootc why`: everything that holds a node or a pool, most important first.

use std::collections::{BTreeMap, BTreeSet};

use bootc_coordinator_rules::{Down, NodeReport, PoolReport, Turn, Wait};
use bootc_model::{
    cause::{Cause, Reason},
    labels::is_subdomain,
    names::GATE_TAINT,
    node::Node,
    pool::Pool,
    report::Phase,
    signal::signal,
    subject::Subject,
    text::some_of,
    time::between,
};
use serde::Serialize;

use crate::{
    advice::remedy,
    cluster::Cluster,
    find::{Named, named},
    output::{self, Format, Page, Render, Tone, brief},
    survey::Survey,
};

/// Says what holds a node or a pool, and what would clear it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kubectl bootc why node-7\n  kubectl bootc why pool/workers")]
pub struct Flags {
    /// A name; node/NAME or pool/NAME if both have it
    #[arg(value_name = "NODE|POOL")]
    name: String,
}

#[derive(Debug, Serialize)]
pub struct Answer {
    kind: &'static str,
    name: String,
    summary: String,
    pub holds: Vec<Hold>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Hold {
    pub reason: String,
    pub subject: Option<Subject>,
    pub message: String,
    pub command: Option<String>,
}

pub async fn run(cluster: &Cluster, flags: &Flags, format: Option<Format>) -> anyhow::Result<()> {
    let survey = Survey::take(cluster).await?;
    let asker = Asker { survey: &survey, namespace: &cluster.namespace };
    let answer = match named(&flags.name, survey.world.nodes.iter(), survey.world.pools.iter())? {
        Named::Node(node) => asker.about_node(node),
        Named::Pool(pool) => asker.about_pool(pool),
    };
    output::print(&output::format(&answer, format)?);
    Ok(())
}

pub struct Asker<'a> {
    pub survey: &'a Survey,
    pub namespace: &'a str,
}

impl Asker<'_> {
    pub fn about_node(&self, node: &Node) -> Answer {
        let (survey, report) = (self.survey, &node.ours.report);
        let found = survey.reports.iter().find_map(|found| {
            let NodeReport { turn, .. } = found.nodes.iter().find(|it| it.node.id.uid == node.id.uid)?;
            Some((survey.world.pools.get(&found.uid)?, found, turn))
        });
        let age = report.since.map_or(String::new(), |since| format!(" for {}", brief(between(since, survey.now))));
        let state = report.phase.map_or("has no phase".to_owned(), |phase| format!("has been {phase:?}{age}"));
        let pool_name = found.map(|(pool, ..)| &pool.id.name).or(report.pool.as_ref());
        let summary = format!(
            "{} {state}, in {}.",
            node.id.name,
            pool_name.map_or("no pool".to_owned(), |pool| format!("pool {pool}"))
        );

        let mut holds = match found {
            Some((pool, found, turn)) => {
                let mut holds = self.own_holds(node, pool, found, turn);
                if !matches!(turn, Turn::Wait(Wait::UpToDate | Wait::Updating | Wait::Recovering | Wait::Skipped))
                    && report.phase != Some(Phase::UpToDate)
                {
                    let (first, rest) = self.pool_holds(pool, node.is_gated());
                    // The pool's own words are fuller than the agent's echo of them.
                    let is_echo = |hold: &Hold| {
                        first.iter().chain(&rest).any(|it| it.reason == hold.reason)
                            || (hold.reason == Reason::PoolInvalid.to_string() && !first.is_empty())
                    };
                    holds.retain(|hold| !is_echo(hold));
                    holds = [first, holds, rest].concat();
                }
                holds
            }
            None => Vec::from_iter(self.reported(node, pool_name.map_or("POOL", |name| name))),
        };
        if found.is_none() && holds.is_empty() {
            holds.push(self.hold(
                Reason::NoPool.because("No pool with an image selects this node, so it is left as it is."),
                "",
                Some(node),
            ));
        }
        Answer { kind: "Node", name: node.id.name.clone(), summary, holds }
    }

    pub fn about_pool(&self, pool: &Pool) -> Answer {
        let done = pool.status.condition("Ready").is_some_and(|ready| ready.status == "True");
        let (mut holds, rest) = self.pool_holds(pool, false);
        holds.extend(rest.into_iter().filter(|_| !done));

        // One example stands for all the nodes that wait for the same thing.
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (node, turn) in self.survey.members(pool) {
            let reason = turn.reason(node);
            if reason != Reason::RunsTarget || node.is_gated() || node.ours.tainted {
                let rank = (
                    !(reason.is_fault() || node.ours.report.phase == Some(Phase::Failed)),
                    !matches!(turn, Turn::Wait(Wait::Updating | Wait::Recovering)),
                    reason == Reason::NoFreeSlot,
                );
                groups.entry((rank, reason.to_string())).or_default().push((node, turn));
            }
        }
        let known: Vec<_> =
            holds.iter().map(|hold| hold.reason.clone()).chain([Reason::PoolInvalid.to_string()]).collect();
        for group in groups.values() {
            let ((node, turn), names) = (group[0], some_of(group.iter().map(|(node, _)| &node.id.name)));
            let own = self.survey.report(pool).map_or(Vec::new(), |found| self.own_holds(node, pool, found, turn));
            holds.extend(
                own.into_iter()
                    .find(|hold| !known.contains(&hold.reason))
                    .map(|hold| Hold { message: format!("{names}: {}", hold.message), ..hold }),
            );
        }
        let summary = format!(
            "Pool {} has {} of {} nodes updated.",
            pool.id.name, pool.status.updated_count, pool.status.node_count
        );
        Answer { kind: "BootcNodePool", name: pool.id.name.clone(), summary, holds }
    }

    /// What stops the whole pool, and what only makes it wait.
    fn pool_holds(&self, pool: &Pool, gated: bool) -> (Vec<Hold>, Vec<Hold>) {
        let name = &pool.id.name;
        let mut stops = Vec::new();
        if self.survey.has_leader == Some(false) || pool.status.conditions.is_empty() {
            let message = "No coordinator is acting on this pool, so no slot is granted or freed.".to_owned();
            stops.push(Hold {
                reason: "NoCoordinator".into(),
                subject: None,
                message,
                command: Some(format!("kubectl get pods -n {} -o wide", self.namespace)),
            });
        }
        // The coordinator's own words, since only it has heard from the registry and read the Secret.
        let deleting = pool.status.cause("Reconciling").filter(|_| pool.deleting);
        let fault = pool
            .status
            .cause("Degraded")
            .filter(|it| !matches!(it.reason, Reason::NodeDegraded | Reason::NodeConflict));
        stops.extend(deleting.or(fault).map(|cause| {
            let rejected = pool
                .status
                .target_digest
                .as_ref()
                .filter(|_| cause.reason == Reason::RolloutHalted && pool.is_rejected());
            let unreject = rejected.map(|digest| format!("kubectl bootc unreject {name} {digest}"));
            let older = pool.status.downgrade().filter(|_| cause.reason == Reason::ImageRefused);
            let approve = older.map(|digest| format!("kubectl bootc approve {name} {digest}"));
            let hold = self.hold(cause, name, None);
            Hold { command: unreject.or(approve).or(hold.command), ..hold }
        }));
        if pool.paused_by_annotation {
            stops.push(self.hold(
                Reason::Paused.because(format!("The pool {name} is paused by its annotation.")),
                name,
                None,
            ));
        } else if pool.paused {
            let command = Some(format!(
                r#"kubectl patch bnp {name} --type=merge -p '{{"spec":{{"rollout":{{"paused":false}}}}}}'"#
            ));
            stops.push(Hold {
                reason: Reason::Paused.to_string(),
                subject: None,
                message: format!("The pool {name} is paused by its spec."),
                command,
            });
        }
        let obstacles = self.survey.report(pool).into_iter().flat_map(|found| &found.obstacles);
        let obstacles = obstacles.filter(|obstacle| {
            !(gated && obstacle.reason == Reason::OutsideWindow) && pool.status.halt_reason.is_none()
        });
        (stops, obstacles.map(|it| self.hold(it.reworded(|message| format!("{message}.")), name, None)).collect())
    }

    fn own_holds(&self, node: &Node, pool: &Pool, found: &PoolReport, turn: &Turn) -> Vec<Hold> {
        let (survey, name) = (self.survey, &pool.id.name);
        let mut holds = Vec::new();
        let failure = pool.status.failures.iter().find(|failure| failure.uid == node.id.uid);
        if let Some(failure) = failure.filter(|_| node.ours.report.phase != Some(Phase::Failed)) {
            let cause =
                Reason::from(failure.reason.as_str()).because("The pool counts this node as failed on its target.");
            holds.push(self.hold(cause, name, Some(node)));
        }
        let rebooting = node.ours.report.phase == Some(Phase::Rebooting);
        let limit = pool.settings.as_ref().ok().map(|settings| settings.policy.usual_reboot_timeout());
        let silence = survey.slot_of(node).and_then(|slot| Some(between(slot.renewed?, survey.now)));
        if rebooting
            && holds.is_empty()
            && let Some(silence) = silence.filter(|it| limit.is_some_and(|limit| *it > limit))
        {
            let message = format!("The node has been silent for {}, and keeps its slot.", brief(silence));
            holds.push(self.hold(Reason::RebootTimedOut.because(message), name, Some(node)));
        }
        if node.ours.tainted && !node.is_gated() {
            holds.push(Hold {
                reason: "Tainted".into(),
                subject: None,
                message: format!("Someone has put {GATE_TAINT} back on the node, so it takes no work."),
                command: Some(format!("kubectl taint node {} {GATE_TAINT}:NoSchedule-", node.id.name)),
            });
        }
        if !rebooting && (survey.lacks_agent(node) || node.ours.report.phase.is_none()) {
            let why = if node.ready { "Its agent is not running, or not ready" } else { "The node is not Ready" };
            holds.push(self.hold(
                Reason::NoReport.because(format!("{why}, so what it reports may be out of date.")),
                name,
                Some(node),
            ));
        }
        holds.extend(self.reported(node, name));
        holds.extend(
            self.planned(node, pool, found, turn).filter(|hold| holds.iter().all(|known| known.reason != hold.reason)),
        );
        holds
    }

    fn reported(&self, node: &Node, pool: &str) -> Option<Hold> {
        let cause =
            node.ours.report.cause().filter(|it| !matches!(it.reason, Reason::WaitingForSlot | Reason::RunsTarget))?;
        Some(self.hold(cause, pool, Some(node)))
    }

    /// What only the planner knows. The match has no catch-all, so a new turn must get its words.
    pub fn planned(&self, node: &Node, pool: &Pool, found: &PoolReport, turn: &Turn) -> Option<Hold> {
        let world = &self.survey.world;
        let slots = || world.slots.iter().filter(|slot| slot.pool_uid == pool.id.uid);
        let holders = || BTreeSet::from_iter(slots().map(|slot| &slot.node));
        let mut command = None;
        let message = match turn {
            Turn::Grant(_) => {
                "Nothing holds it: it is next. If it declined a slot a moment ago, it first waits out a backoff."
                    .to_owned()
            }
            Turn::Wait(wait) => match wait {
                Wait::Updating
                | Wait::UpToDate
                | Wait::Failed
                | Wait::Held(_)
                | Wait::NotStaged
                | Wait::Deferred(_) => return None,
                // Only the coordinator reads the workloads.
                Wait::Recovering => {
                    match pool.status.waiting_for.iter().find(|it| it.reason == Reason::WaitingForRecovery) {
                        Some(waiting) => format!("{}.", waiting.message),
                        None => "It keeps its slot until the workloads that its drain moved have recovered.".to_owned(),
                    }
                }
                Wait::WorkloadDegraded => {
                    let degraded = pool.status.degraded_workloads.iter();
                    let degraded = degraded.filter(|degraded| degraded.deferred_nodes.contains(&node.id.name));
                    let workload = degraded.map(|degraded| &degraded.baseline.workload).next();
                    let namespace = workload.map(|it| &it.namespace).filter(|namespace| is_subdomain(namespace));
                    command = namespace.map(|namespace| format!("kubectl get pods -n {namespace} -o wide"));
                    format!(
                        "It holds a Ready pod of {}, which has not recovered from an earlier drain. Mend that, or \
                         go on without it by a retry on the pool.",
                        workload.map_or("a workload".to_owned(), ToString::to_string)
                    )
                }
                Wait::AgentTooOld => {
                    "Its agent is from an older release, and would ignore some of what the pool asks. Upgrade it."
                        .to_owned()
                }
                Wait::Skipped => "The node is marked bootc.dev/skip.".to_owned(),
                Wait::Contested => "More than one pool selects the node.".to_owned(),
                Wait::Signalled => signal(node, world.claim_of(node), self.survey.now)?.cause.message,
                Wait::BackingOff => "It declined a slot a moment ago, and waits out a backoff.".to_owned(),
                Wait::OutsideWindow => "The pool's windows are shut.".to_owned(),
                Wait::Canary => "The canary goes first.".to_owned(),
                Wait::HealthCheck => "The health.prometheus query has not said yes.".to_owned(),
                Wait::OtherDomain => format!("Another topology domain is updating: {}.", some_of(holders())),
                Wait::NoFreeSlot if found.cap == 0 && !node.is_gated() => {
                    command = remedy(&Reason::PoolInvalid, None, &pool.id.name, None, self.namespace);
                    "rollout.maxUnavailable is 0, so there are no slots.".to_owned()
                }
                Wait::NoFreeSlot if holders().is_empty() => "Other nodes are ahead of it.".to_owned(),
                Wait::NoFreeSlot => {
                    command = holders().first().map(|holder| format!("kubectl bootc why node/{holder}"));
                    format!("Every slot is taken, by {}.", some_of(holders()))
                }
                Wait::ControlPlane => format!(
                    "Another control-plane node is down or updating: {}.",
                    some_of(found.control_planes_down.iter().filter(|name| **name != node.id.name))
                ),
                Wait::BudgetUsed => {
                    command = found.outages.first().map(|(name, down)| match down {
                        Down::Cordoned => format!("kubectl uncordon {name}"),
                        Down::NotReady | Down::Updating => format!("kubectl bootc skip {name}"),
                    });
                    let described = found.outages.iter().map(|(name, down)| format!("{name} ({down})"));
                    format!("maxUnavailable is {}, and these nodes use it up: {}.", found.cap, some_of(described))
                }
            },
        };
        let hold = self.hold(turn.reason(node).because(message), &pool.id.name, Some(node));
        Some(Hold { command: command.or(hold.command), ..hold })
    }

    fn hold(&self, cause: Cause, pool: &str, node: Option<&Node>) -> Hold {
        let way_back =
            self.survey.reports.iter().find(|found| found.name == pool).and_then(|found| found.way_back.as_ref());
        let command = match way_back.filter(|_| cause.reason == Reason::OutsideWindow) {
            // Without a digest, the halted target would be expedited.
            Some(image) => Some(format!("kubectl bootc expedite {pool} {}", image.digest())),
            None => remedy(&cause.reason, cause.subject.as_ref(), pool, node, self.namespace),
        };
        Hold { command, reason: cause.reason.to_string(), subject: cause.subject, message: cause.message }
    }
}

impl Hold {
    fn render(&self, page: &mut Page, label: &str) {
        page.line(0, Tone::Warning, &format!("{label} {}", self.reason));
        page.say(3, Tone::Plain, &page.abridge(&self.message));
        if let Some(command) = &self.command {
            page.line(3, Tone::Strong, &format!("$ {command}"));
        }
    }
}

impl Render for Answer {
    fn render(&self, page: &mut Page) {
        page.say(0, Tone::Strong, &self.summary);
        if self.holds.is_empty() {
            page.say(0, Tone::Good, "Nothing holds it.");
        }
        for (index, hold) in self.holds.iter().enumerate() {
            page.blank();
            hold.render(page, &format!("{}.", index + 1));
        }
    }
}
