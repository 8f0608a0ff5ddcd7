//! Maintenance windows, and whose turn it is when one opens.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp, tz::Offset};
use simhost::Power;

use crate::{failures::groups::*, policy::turns::*, support::*};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

/// The first whole minute that is at least `span` from now.
fn minute_after(span: SignedDuration) -> Result<Timestamp> {
    Ok(Timestamp::from_second(((Timestamp::now() + span).as_second() / 60 + 1) * 60)?)
}

/// The part of a spec with one weekly window of two hours, in a zone that is 5:45 ahead all year.
fn window_from(start: Timestamp) -> Result<Value> {
    let offset = Offset::from_seconds(5 * 3600 + 45 * 60)?;
    let local = |at, format| offset.to_datetime(at).strftime(format).to_string();
    let window = json!({
        "days": [local(start, "%A")],
        "start": local(start, "%H:%M"),
        "end": local(start + 2 * HOUR, "%H:%M"),
        "timeZone": "Asia/Kathmandu",
    });
    Ok(json!({"rollout": {"windows": [window]}}))
}

pub fn shut_window() -> Result<Value> {
    window_from(minute_after(HOUR)?)
}

fn open_window() -> Result<Value> {
    window_from(minute_after(-HOUR)?)
}

async fn shut(s: &Scenario, pool: &str) -> Result<()> {
    edit(s, pool, shut_window()?).await?;
    s.wait_condition(pool, "Ready", "OutsideWindow").await.map(drop)
}

#[test]
fn nodes_stage_at_any_time_drain_only_in_a_window_and_take_turns_across_targets() {
    scenario(busy_groups(&[("timed", 1), ("late", 1), ("fair", 6)]), async |s| {
        let v2 = s.push("v2").await?;
        let later = minute_after(HOUR)?;
        roll_out(s, "timed", &v2, window_from(later)?).await?;
        assert_says(&wait_held(s, "timed-1", &v2, "OutsideWindow").await?, &later.to_string());
        assert!(s.wait_condition("timed", "Ready", "OutsideWindow").await?.contains(&later.to_string()));
        assert_eq!(time(&s.get(Kind::Pool, "timed").await?["status"]["nextWindowTime"])?, later);
        let soon = minute_after(SignedDuration::from_secs(3))?;
        edit(s, "timed", window_from(soon)?).await?;

        a_slot_is_given_back_if_the_window_shuts_before_the_cordon(s, &v2).await?;
        three_windows_with_three_targets_give_six_nodes_a_turn_each(s).await?;

        assert!(s.wait_rolled_out("timed", &v2).await?["status"]["nextWindowTime"].is_null());
        assert!(first_grant(&s.history().await?, "timed-1")? >= soon);
        Ok(())
    });
}

async fn a_slot_is_given_back_if_the_window_shuts_before_the_cordon(s: &Scenario, image: &Image) -> Result<()> {
    let mut spec = open_window()?;
    spec["hooks"] = json!({"beforeDrain": ["slow"]});
    roll_out(s, "late", image, spec).await?;
    s.wait_node("late-1", "Draining", "WaitingForHook").await?;
    shut(s, "late").await?;
    wait_held(s, "late-1", image, "OutsideWindow").await?;
    until("the slot to be freed", async || Ok(slot_of(s, "late-1").await?.is_none())).await?;
    assert!(versions(&s.history().await?, "late-1").all(|(_, node)| !node.is_cordoned()));
    Ok(())
}

/// Each window shuts while its two nodes are rebooting.
async fn three_windows_with_three_targets_give_six_nodes_a_turn_each(s: &Scenario) -> Result<()> {
    let nodes: Vec<_> = (1..=6).map(|i| format!("fair-{i}")).collect();
    let mut spec = shut_window()?;
    spec["rollout"]["maxUnavailable"] = json!(2);
    s.create_named_pool("fair", json!({"group": "fair"}), &s.push("v2").await?.reference(), spec).await?;

    for version in ["v2", "v3", "v4"] {
        let image = s.push(version).await?;
        edit(s, "fair", json!({"image": {"ref": image.reference()}})).await?;
        for node in &nodes {
            wait_held(s, node, &image, "OutsideWindow").await?;
            set_faults(s, node, |faults| faults.hold_boot = true)?;
        }
        edit(s, "fair", open_window()?).await?;
        let mut down = BTreeSet::new();
        until("two nodes to go down", async || {
            for node in &nodes {
                down.extend((s.machine(node)?.host().power()? == Power::Off).then_some(node));
            }
            Ok(down.len() == 2)
        })
        .await?;
        shut(s, "fair").await?;
        for node in &down {
            release_boot(s, node).await?;
        }
        for node in down {
            assert!(!wait_updated(s, node, &image).await?.is_cordoned());
        }
        wait_progress(s, "fair", &["2/6 updated", "4 staged"]).await?;
    }
    let history = s.history().await?;
    assert_eq!(nodes.iter().map(|node| history.reboots(node)).collect::<Vec<_>>(), [1; 6]);
    Ok(())
}
