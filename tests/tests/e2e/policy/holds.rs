//! What holds a whole rollout back: the image's age, a missing approval, and other pools.

use jiff::{SignedDuration, Timestamp};

use crate::{failures::groups::*, policy::turns::*, policy::windows::shut_window, support::*};

#[test]
fn a_rollout_waits_for_its_images_age_its_approval_and_other_pools_unless_it_is_expedited() {
    scenario(groups(&[("aged", 1), ("urgent", 2), ("manual", 1), ("second", 1)]), async |s| {
        let v2 = s.push("v2").await?;
        the_age_of_an_image_survives_the_coordinator(s, &v2).await?;
        futures::try_join!(
            expediting_skips_age_spread_window_and_soak(s, &v2),
            an_approval_is_for_one_digest_and_a_later_pool_waits_for_it(s, &v2),
            a_cycle_of_any_length_is_invalid(s, &v2),
        )
        .map(drop)
    });
}

async fn follow_tag(s: &Scenario, pool: &str, image: &Image, spec: Value) -> Result<()> {
    s.registry().set_tag(pool, image).await?;
    s.create_named_pool(pool, json!({"group": pool}), &s.registry().tagged(pool), spec).await.map(drop)
}

async fn the_age_of_an_image_survives_the_coordinator(s: &Scenario, image: &Image) -> Result<()> {
    follow_tag(s, "aged", image, json!({"image": {"minAge": "1h"}})).await?;
    wait_held(s, "aged-1", image, "ImageTooYoung").await?;
    s.wait_condition("aged", "Ready", "ImageTooYoung").await?;
    let since = time(&s.get(Kind::Pool, "aged").await?["status"]["targetSince"])?;

    s.coordinator().kill();
    s.coordinator().start().await?;
    edit(s, "aged", json!({"image": {"minAge": "2h"}})).await?;
    let due = format!("{:.0}", since + SignedDuration::from_hours(2));
    assert!(s.wait_condition("aged", "Ready", "ImageTooYoung").await?.contains(&due));

    let age = Timestamp::now().duration_since(since).as_secs() + 3;
    edit(s, "aged", json!({"image": {"minAge": format!("{age}s")}})).await?;
    assert_eq!(time(&s.wait_rolled_out("aged", image).await?["status"]["targetSince"])?, since);
    assert!(first_grant(&s.history().await?, "aged-1")? >= since + SignedDuration::from_secs(age));
    Ok(())
}

async fn expediting_skips_age_spread_window_and_soak(s: &Scenario, image: &Image) -> Result<()> {
    let mut spec = shut_window()?;
    spec["image"] = json!({"minAge": "1h"});
    spec["rollout"]["canary"] = json!({"soak": "1h"});
    spec["rollout"]["stagingSpread"] = json!("300d");
    follow_tag(s, "urgent", image, spec).await?;
    s.annotate(Kind::Pool, "urgent", "bootc.dev/expedite", Some(&ImageSpec::new("other").digest())).await?;
    s.wait_condition("urgent", "Ready", "ImageTooYoung").await?;
    s.wait_node("urgent-1", "Staging", "WaitingForSpread").await?;

    s.annotate(Kind::Pool, "urgent", "bootc.dev/expedite", Some(&image.digest)).await?;
    s.wait_rolled_out("urgent", image).await.map(drop)
}

async fn an_approval_is_for_one_digest_and_a_later_pool_waits_for_it(s: &Scenario, v2: &Image) -> Result<()> {
    roll_out(s, "second", v2, json!({"rollout": {"after": ["manual"]}})).await?;
    assert!(s.wait_condition("second", "Degraded", "UnknownPool").await?.contains("manual"));
    wait_held(s, "second-1", v2, "WaitingForPools").await?;

    follow_tag(s, "manual", v2, json!({"rollout": {"approval": "Manual"}})).await?;
    wait_held(s, "manual-1", v2, "WaitingForApproval").await?;
    let advice = s.wait_condition("manual", "Ready", "WaitingForApproval").await?;
    assert!(advice.contains(&format!("bootc.dev/approved={}", v2.digest)), "{advice}");
    assert!(s.wait_condition("second", "Ready", "WaitingForPools").await?.contains("manual"));
    s.annotate(Kind::Pool, "manual", "bootc.dev/approved", Some(&v2.digest)).await?;
    s.wait_rolled_out("second", v2).await?;
    let history = s.history().await?;
    assert!(first_grant(&history, "second-1")? > uncordoned_at(&history, "manual-1")?);

    // Haste is no approval.
    let v3 = s.push("v3").await?;
    s.annotate(Kind::Pool, "manual", "bootc.dev/expedite", Some(&v3.digest)).await?;
    s.registry().set_tag("manual", &v3).await?;
    wait_held(s, "manual-1", &v3, "WaitingForApproval").await?;
    assert_eq!(grants(&s.history().await?, "manual-1").len(), 1);
    s.annotate(Kind::Pool, "manual", "bootc.dev/approved", Some(&v3.reference())).await?;
    s.wait_rolled_out("manual", &v3).await.map(drop)
}

async fn a_cycle_of_any_length_is_invalid(s: &Scenario, image: &Image) -> Result<()> {
    let links = [("itself", "itself"), ("rock", "paper"), ("paper", "scissors"), ("scissors", "rock")];
    for (pool, after) in links {
        roll_out(s, pool, image, json!({"rollout": {"after": [after]}})).await?;
    }
    for (pool, after) in links {
        let message = s.wait_condition(pool, "Degraded", "InvalidSpec").await?;
        assert!(message.contains("rollout.after") && message.contains(after), "{message}");
    }
    edit(s, "scissors", json!({"rollout": {"after": null}})).await?;
    s.wait_rolled_out("rock", image).await.map(drop)
}
