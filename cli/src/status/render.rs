//! The status as text: a heading and a table for each pool.

use std::{collections::BTreeMap, time::Duration};

use bootc_model::time::between;

use super::rows::{NodeRow, PoolRow, Status};
use crate::output::{Page, Render, Tone, brief, count};

/// A pool's table has at most this many rows; the other nodes are summed up.
const ROWS: usize = 12;
const BAR: usize = 20;

impl Render for Status {
    fn render(&self, page: &mut Page) {
        if self.pools.is_empty() {
            page.say(0, Tone::Plain, "There are no BootcNodePools.");
        }
        for (index, pool) in self.pools.iter().enumerate() {
            if index > 0 {
                page.blank();
            }
            render_heading(page, pool);
            self.render_nodes(page, &pool.nodes);
        }
        if !self.unmanaged.is_empty() {
            page.blank();
            page.say(0, Tone::Bad, "Gated, and in no pool");
            self.render_nodes(page, &self.unmanaged);
        }
    }
}

fn render_heading(page: &mut Page, pool: &PoolRow) {
    let PoolRow { name, updated_count, node_count, reason, .. } = pool;
    let tone = match (pool.degraded, pool.ready) {
        (true, _) => Tone::Bad,
        (false, true) => Tone::Good,
        (false, false) => Tone::Strong,
    };
    let filled = (i64::from(*updated_count) * BAR as i64).checked_div((*node_count).into());
    let filled = filled.map_or(0, |filled| filled.clamp(0, BAR as i64) as usize);
    let bar = format!("[{}{}]", "#".repeat(filled), ".".repeat(BAR - filled));
    let left = pool.estimated_seconds_left.map(Duration::from_secs);
    let left = left.map_or(String::new(), |left| format!(", about {} left", brief(left)));
    page.say(0, tone, &format!("{name} {bar} {updated_count}/{node_count} {reason}{left}"));
    if let Some(image) = &pool.image {
        page.line(2, Tone::Plain, &page.abridge(image));
    }
    if !pool.message.is_empty() {
        page.say(2, Tone::Warning, &page.abridge(&pool.message));
    }
}

impl Status {
    fn render_nodes(&self, page: &mut Page, nodes: &[NodeRow]) {
        if nodes.is_empty() {
            return;
        }
        let notable = nodes.iter().take_while(|node| node.problem || node.slot.is_some()).count();
        let (listed, rest) =
            nodes.split_at(if page.wide || nodes.len() <= ROWS { nodes.len() } else { notable.min(ROWS) });
        let dash = |text: Option<String>| text.unwrap_or("-".to_owned());
        let phase = |node: &NodeRow| dash(node.phase.map(|phase| phase.to_string()));
        let mut rows = vec![(
            Tone::Strong,
            ["NODE", "PHASE", "VERSION", "FOR", "SLOT", "REASON", "MESSAGE"].map(String::from).to_vec(),
        )];
        rows.extend(listed.iter().map(|node| {
            let tone = if node.problem {
                Tone::Bad
            } else if node.slot.is_some() {
                Tone::Warning
            } else {
                Tone::Plain
            };
            // `workers-slot-0` is `slot-0` under its pool's heading.
            let slot = node
                .slot
                .as_ref()
                .map(|slot| slot.rmatch_indices('-').nth(1).map_or(slot.clone(), |(at, _)| slot[at + 1..].to_owned()));
            let age = node.since.map(|since| brief(between(since, self.now)));
            let reason = format!("{}{}", node.reason, if node.gated { " (gated)" } else { "" });
            (
                tone,
                vec![
                    node.name.clone(),
                    phase(node),
                    dash(node.version.clone()),
                    dash(age),
                    dash(slot),
                    reason,
                    page.abridge(node.message.as_deref().unwrap_or_default()),
                ],
            )
        }));
        if !page.fits(120) {
            rows.iter_mut().for_each(|(_, row)| row.truncate(6));
        }
        page.blank();
        if !listed.is_empty() {
            page.table(2, &rows);
        }

        let mut groups = BTreeMap::<_, usize>::new();
        rest.iter()
            .for_each(|node| *groups.entry((!node.problem, phase(node), node.reason.to_string())).or_default() += 1);
        let sums = groups.into_iter().map(|((fine, phase, reason), nodes)| {
            (if fine { Tone::Plain } else { Tone::Bad }, vec![format!("+ {}", count(nodes, "node")), phase, reason])
        });
        page.table(2, &sums.collect::<Vec<_>>());
    }
}
