//! `plan` takes what `kubectl apply` takes, and says what it does not know.

use crate::{plugin::user::User, support::*};

fn pool(name: &str, image: &str) -> Value {
    let spec = json!({"nodeSelector": {}, "image": {"ref": image}});
    json!({"apiVersion": "node.bootc.dev/v1alpha1", "kind": "BootcNodePool", "metadata": {"name": name}, "spec": spec})
}

fn with(mut document: Value, parent: &str, key: &str, value: Value) -> Value {
    document[parent][key] = value;
    document
}

#[test]
fn plan_agrees_with_kubectl_and_owns_up_to_what_it_cannot_know() {
    scenario(Options::with_nodes(2), async |s| {
        let (user, v1) = (User::of(s), s.push("v1").await?);
        let served = |crd: &Object| crd.condition("Established")["status"] == "True";
        s.wait(Kind::Crd, "bootcnodepools.node.bootc.dev", "to be served", served).await?;
        let (good, save) = (pool(POOL, &s.registry().tagged("v1")), |name: &str, document: &Value| {
            std::fs::write(s.dir().join(name), document.to_string())
        });
        let plan = async |document: &Value, code, words: &[&str]| {
            save("pool.json", document)?;
            user.bootc("plan -f pool.json", code, words).await
        };
        plan(&good, 0, &[&v1.digest, "Have not reported", "Up to 2 reboots"]).await?;
        plan(&pool(POOL, &s.registry().tagged("mistyped")), 3, &["mistyped", "no such image or tag"]).await?;
        let closed = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        plan(&pool(POOL, &format!("{closed}/os:v1")), 0, &["The image was not checked", "Up to"]).await?;
        let nobody = with(good.clone(), "spec", "nodeSelector", json!({"matchLabels": {"a": "b"}}));
        plan(&nobody, 0, &["selects no node"]).await?;

        let misspelt = with(good.clone(), "spec", "rolout", json!({}));
        for exists in [false, true] {
            for (document, refusal) in [
                (json!({"apiVersion": "v1", "kind": "List", "items": [good]}), None),
                (with(good.clone(), "metadata", "annotations", Value::Null), None),
                (misspelt.clone(), Some("spec.rolout")),
                (with(good.clone(), "metadata", "name", json!("Workers")), Some("lowercase")),
            ] {
                plan(&document, refusal.map_or(0, |_| 3), &[refusal.unwrap_or("selects 2 nodes")]).await?;
                user.run("kubectl apply --dry-run=server -f pool.json", refusal.map_or(0, |_| 1), &[]).await?;
            }
            if !exists {
                s.create_pool(&v1.reference(), json!({})).await?;
                s.wait_rolled_out(POOL, &v1).await?;
            }
        }
        user.run("kubectl get bnp -o yaml | kubectl bootc plan -f -", 0, &["Up to date: node-1, node-2"]).await?;

        std::fs::create_dir(s.dir().join("pools"))?;
        save("pools/a.yaml", &good)?;
        save("pools/b.json", &with(nobody, "metadata", "name", json!("spare")))?;
        save("pools/notes.txt", &misspelt)?;
        user.bootc("plan -f pools", 0, &["Pool workers selects 2", "Pool spare selects no node"]).await?;
        user.run("kubectl apply -f pools/b.json && kubectl bootc wait spare --timeout 60s", 0, &["NoNodesSelected"])
            .await?;
        user.bootc("doctor", 0, &["[WARNING] selectors", "spare"]).await?;
        let lost = user.bootc("doctor -n default", 3, &["[unknown] agents", "--namespace"]).await?;
        user.check(lost.matches("[ok]").count() == 1, "in the wrong namespace, more than the CRD was ok");

        let reader = format!(
            "kubectl create serviceaccount reader -n {NAMESPACE} && \
             kubectl create clusterrole reader --verb=list --resource=bootcnodepools,nodes,leases,configmaps && \
             kubectl create clusterrolebinding reader --clusterrole=reader --serviceaccount={NAMESPACE}:reader"
        );
        user.run(&reader, 0, &[]).await?;
        let token = service_account_token(&s.client(), "reader", None).await?;
        s.control_plane().endpoint()?.write_kubeconfig(&s.dir().join("reader"), &token)?;
        let words = ["selects 2 nodes", "not validated", "Pods and budgets were not checked"];
        user.bootc("plan -f pools/a.yaml --kubeconfig reader", 0, &words).await?;
        user.verdict()
    });
}
