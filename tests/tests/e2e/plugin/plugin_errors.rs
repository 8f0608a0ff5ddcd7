//! The usual mistakes each get one clear line.

use crate::{plugin::user::User, support::*};

async fn one_line(user: &User<'_>, args: &str, words: &[&str]) -> Result<()> {
    let text = user.bootc(args, 1, words).await?;
    user.check(text.starts_with("error: ") && text.lines().count() == 1, format!("`{args}` is not one line"));
    Ok(())
}

#[test]
fn no_cluster_no_crd_no_permission_and_a_wrong_name_each_get_one_line() {
    scenario(Options { coordinator: false, ..Options::with_nodes(1) }, async |s| {
        let user = User::of(s);
        let closed = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut config: Value = serde_json::from_slice(&std::fs::read(s.control_plane().kubeconfig())?)?;
        config["clusters"][0]["cluster"]["server"] = json!(format!("https://{closed}"));
        std::fs::write(s.dir().join("closed"), config.to_string())?;
        for command in ["status", "wait workers", "doctor"] {
            one_line(&user, &format!("{command} --kubeconfig closed"), &["the cluster does not answer"]).await?;
        }
        one_line(&user, "status --kubeconfig absent", &["absent"]).await?;
        one_line(&user, "status --context elsewhere", &["elsewhere"]).await?;

        for command in ["status", "why node-1", "pause workers"] {
            one_line(&user, command, &["not installed", "no BootcNodePool CRD"]).await?;
        }
        user.bootc("doctor", 3, &["[FAILED] crd"]).await?;

        s.coordinator().start().await?;
        let served = |crd: &Object| crd.condition("Established")["status"] == "True";
        s.wait(Kind::Crd, "bootcnodepools.node.bootc.dev", "to be served", served).await?;
        let v1 = s.push("v1").await?;
        eventually("a pool to be accepted", async || Ok(s.create_pool(&v1.reference(), json!({})).await.ok())).await?;
        s.wait_rolled_out(POOL, &v1).await?;

        user.run(&format!("kubectl create serviceaccount nobody -n {NAMESPACE}"), 0, &[]).await?;
        let token = service_account_token(&s.client(), "nobody", None).await?;
        s.control_plane().endpoint()?.write_kubeconfig(&s.dir().join("nobody"), &token)?;
        one_line(&user, "status --kubeconfig nobody", &["you lack a permission", "list", "bootcnodepools"]).await?;

        for command in ["status wrokers", "wait worker", "pause workes", "plan Workers"] {
            one_line(&user, command, &["there is no pool", r#"did you mean "workers"?"#]).await?;
        }
        for command in ["why node1", "skip node1", "release node1"] {
            one_line(&user, command, &["there is no node", r#"did you mean "node-1"?"#]).await?;
        }
        user.bootc("stauts", 2, &["status"]).await?;
        user.verdict()
    });
}
