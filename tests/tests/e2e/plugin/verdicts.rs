//! A verdict falls on the digest that was meant, and stays until it is lifted.

use crate::{plugin::user::User, support::*};

#[test]
fn a_verdict_names_its_image_and_rejections_add_up() {
    // The coordinator looks a tag up once, so it is still on the old digest after a push.
    let options = Options { coordinator_args: vec!["--tag-resolution-interval=1h".into()], ..Options::with_nodes(2) };
    scenario(options, async |s| {
        let user = User::of(s);
        let (v1, v2, v3) = (s.push("v1").await?, s.push("v2").await?, s.push("v3").await?);
        s.create_pool(&v1.reference(), json!({})).await?;
        s.wait_rolled_out(POOL, &v1).await?;
        s.registry().set_tag("stable", &v2).await?;
        let follow = json!({"image": {"ref": s.registry().tagged("stable")}, "rollout": {"approval": "Manual"}});
        s.patch(Kind::Pool, POOL, json!({"spec": follow})).await?;
        s.wait_condition(POOL, "Ready", "WaitingForApproval").await?;

        s.registry().set_tag("stable", &v3).await?;
        for verb in ["approve", "expedite", "reject"] {
            let words = ["has moved", &v2.digest, "(version v2)", &v3.digest, "(version v3)"];
            user.bootc(&format!("{verb} workers"), 1, &words).await?;
        }
        let pool = s.get(Kind::Pool, POOL).await?;
        user.check(["approved", "expedite", "rejected"].iter().all(|key| pool.ours(key).is_empty()), "one wrote");
        s.registry().set_tag("stable", &v2).await?;
        user.bootc("approve workers", 0, &[&format!("approved {} (version v2)", v2.digest)]).await?;
        s.wait_rolled_out(POOL, &v2).await?;

        let in_half_a_day = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(12);
        let [start, end] = ["%H:00", "%H:01"].map(|time| in_half_a_day.strftime(time).to_string());
        s.patch(Kind::Pool, POOL, json!({"spec": {"rollout": {"windows": [{"start": start, "end": end}]}}})).await?;
        user.bootc(&format!("reject workers {}", v2.digest), 0, &["(version v2)"]).await?;
        user.bootc(&format!("reject workers {}", v3.digest), 0, &["not its target"]).await?;
        let both = format!("{},{}", v2.digest, v3.digest);
        user.check(s.get(Kind::Pool, POOL).await?.ours("rejected") == both, "a rejection was lost");
        s.wait_node("node-1", "Staged", "OutsideWindow").await?;
        user.bootc("plan", 0, &["Going back to", &v1.digest, "2 reboots"]).await?;

        let expedite = format!("kubectl bootc expedite workers {}", v1.digest);
        let unreject = user.why("node-1", &[&expedite]).await?;
        user.run(&expedite, 0, &[]).await?;
        for node in ["node-1", "node-2"] {
            until("the way back", async || Ok(s.booted(node)? == "v1")).await?;
        }
        s.wait_node("node-2", "UpToDate", "RunsLastGoodImage").await?;
        s.wait_node("node-1", "UpToDate", "RunsLastGoodImage").await?;
        user.bootc("plan", 0, &["Up to date: node-1, node-2", "No node would update"]).await?;
        user.bootc("pause workers", 0, &[]).await?;
        user.run(&unreject, 0, &["no longer rejects", &v2.digest]).await?;
        user.run(&unreject, 1, &["has not rejected"]).await?;
        user.check(s.get(Kind::Pool, POOL).await?.ours("rejected") == v3.digest, "unreject lifted another verdict");
        user.verdict()
    });
}
