//! `kubectl bootc status --watch`: showing the status again whenever it changes.

use std::{io::IsTerminal, time::Duration};

use bootc_coordinator_rules::Input;
use bootc_daemon::Readiness;
use futures::StreamExt;
use jiff::Timestamp;

use super::rows::Status;
use crate::{
    cluster::Cluster,
    output::{self, Format},
    survey::Survey,
};

const MORE: &str = "(more below; name a pool, or make the window taller)";
const REDRAW: Duration = Duration::from_millis(500);

pub async fn run(
    cluster: &Cluster,
    mut survey: Survey,
    only: Option<&str>,
    format: Option<Format>,
) -> anyhow::Result<()> {
    let show = |survey: &Survey| output::format(&Status::of(survey, only), format);
    let redraws = std::io::stdout().is_terminal() && !matches!(format, Some(Format::Json | Format::Yaml));
    let mut changes = futures::stream::select_all(cluster.apis.public_watches(&Readiness::default()));
    let (mut shown, mut drawn) = (None, 0);
    loop {
        let world = &survey.world;
        let current = world.pools.synced && world.nodes.synced && world.slots.synced && world.targets.synced;
        // In a pipe the ages would make every frame differ, so frames are compared without them.
        let ageless = Status { now: Timestamp::UNIX_EPOCH, ..Status::of(&survey, only) };
        let state = (output::format(&ageless, format)?, current);
        let stale = if current { "" } else { "(waiting for the cluster; this may be out of date)\n" };
        if redraws {
            let size = terminal_size::terminal_size()
                .map_or((usize::MAX, usize::MAX), |(width, height)| (width.0.into(), height.0.into()));
            output::print(&redraw(&(stale.to_owned() + &show(&survey)?), size, &mut drawn));
        } else if shown.as_ref() != Some(&state) && current {
            output::print(&(show(&survey)? + if format == Some(Format::Yaml) { "---\n" } else { "\n" }));
        }
        shown = Some(state);

        let mut world = survey.world;
        let mut burst = std::pin::pin!(changes.by_ref().take_until(tokio::time::sleep(REDRAW)));
        while let Some(change) = burst.next().await {
            world.apply(Input::Watch(change));
        }
        world.forget_departed();
        survey = Survey::of(world, Timestamp::now());
    }
}

/// Draws over the `drawn` rows of the last frame, so that what is above them stays on the screen.
fn redraw(text: &str, (width, height): (usize, usize), drawn: &mut usize) -> String {
    let rows = |line: &str| {
        let colours: usize = line.split('\x1b').skip(1).filter_map(|code| Some(code.find('m')? + 2)).sum();
        (line.chars().count() - colours).div_ceil(width.max(1)).max(1)
    };
    let mut lines: Vec<_> = text.lines().collect();
    let total = |lines: &[&str]| lines.iter().map(|line| rows(line)).sum::<usize>();
    // The cursor needs a row too, and cannot go back up to one that has scrolled away.
    if total(&lines) >= height {
        let mut used = rows(MORE);
        lines.retain(|line| {
            used += rows(line);
            used < height
        });
        lines.push(MORE);
    }
    let up = if *drawn == 0 { String::new() } else { format!("\x1b[{drawn}A") };
    *drawn = total(&lines);
    format!("\r{up}\x1b[J{}\n", lines.join("\n"))
}

#[test]
fn a_frame_replaces_the_rows_of_the_last_and_fits_the_window() {
    let mut drawn = 0;
    let text = format!("\x1b[31m{}\x1b[0m\n\n{}\n", "a".repeat(60), "b".repeat(61));
    assert_eq!(redraw(&text, (60, 5), &mut drawn), format!("\r\x1b[J{text}"));
    assert_eq!(redraw(&"c\n".repeat(5), (60, 5), &mut drawn), format!("\r\x1b[4A\x1b[Jc\nc\nc\n{MORE}\n"));
    assert_eq!(drawn, 4);
}
