//! What the chart renders and refuses, and the files that are generated from it.

use std::fs;

use crate::{install::shell::*, support::*};

const TEMPLATE: &str = "helm template bootc-rollout deploy/chart --namespace bootc-system";
const MANIFESTS: [&str; 5] =
    ["00-namespace.yaml", "10-rbac.yaml", "15-policies.yaml", "20-agent.yaml", "30-coordinator.yaml"];
const HEADER: &str = "# Generated from deploy/chart by `make generate`.\n";

/// Every optional part of the coordinator's pod.
pub fn management_values() -> Value {
    json!({
        "mode": "management",
        "management": {"kubeconfigSecret": {"name": "guest", "key": "value"}, "managedNamespace": "over-there"},
        "image": {"repository": "registry.example:5000/ops/bootc-rollout", "tag": "next"},
        "imagePullSecrets": [{"name": "ours"}],
        "registry": {
            "mirrors": {"a.example": "mirror.example/a", "b.example/os": "mirror.example/b"},
            "extraCAs": {"pem": "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "configMap": "bundle"},
            "proxy": {"httpsProxy": "http://proxy.example:3128", "noProxy": ".svc,10.0.0.0/8"},
        },
        "coordinator": {
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "extraArgs": ["--tag-resolution-interval=1m"],
            "extraEnv": [{"name": "RUST_LOG", "value": "debug"}],
            "runAsUser": 1_000_650_000,
        },
    })
}

async fn render(values: Value) -> Result<Vec<Object>> {
    let yaml = Shell::offline().await?.with_values(&values)?.run(&format!("{TEMPLATE} --values $VALUES")).await?;
    Ok(serde_saphyr::from_multiple::<Value>(&yaml)?.into_iter().map(Object).collect())
}

fn of_kind<'a>(objects: &'a [Object], kind: &str) -> Vec<&'a Object> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[tokio::test]
async fn the_shipped_manifests_are_what_the_chart_renders() -> Result<()> {
    let (shell, deploy) = (Shell::offline().await?, checkout().join("deploy"));
    let resources = MANIFESTS.map(|name| format!("  - {name}\n"));
    let kustomization = format!(
        "{HEADER}apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n{}",
        resources.concat()
    );
    let mut files = vec![("manifests/kustomization.yaml".to_owned(), kustomization)];
    for name in MANIFESTS {
        let yaml = shell.run(&format!("{TEMPLATE} --set namespace.create=true --show-only templates/{name}")).await?;
        let lines = yaml.lines().skip(1).filter(|line| !line.is_empty() && !line.starts_with("# Source: "));
        files.push((format!("manifests/{name}"), lines.fold(HEADER.to_owned(), |text, line| text + line + "\n")));
    }
    for (name, text) in files {
        let path = deploy.join(&name);
        let is_current = || fs::read_to_string(&path).is_ok_and(|shipped| shipped == text);
        if std::env::var_os("REGENERATE").is_some() && !is_current() {
            fs::write(&path, &text)?;
        }
        ensure!(is_current(), "deploy/{name} is stale; run `make generate`");
    }
    assert_eq!(fs::read_dir(deploy.join("manifests"))?.count(), MANIFESTS.len() + 1, "a stray file");

    let everything = render(json!({"namespace": {"create": true}})).await?;
    let shell = shell.with("KUBECTL", Tools::install().await?.path("kubectl").display());
    let kustomized = shell.run("\"$KUBECTL\" kustomize deploy/manifests").await?;
    assert_eq!(serde_saphyr::from_multiple::<Value>(&kustomized)?.len(), everything.len());
    let image = &of_kind(&everything, "DaemonSet")[0]["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("bootc-rollout:", env!("CARGO_PKG_VERSION")), "Chart.yaml has another version");
    shell.run("helm lint --strict deploy/chart").await.map(drop)
}

#[tokio::test]
async fn a_bad_value_is_refused_by_its_key() -> Result<()> {
    let pool = json!({"spec": {"nodeSelector": {}, "image": {"ref": "registry.example/os"}}});
    for (values, key) in [
        (json!({"imgae": {}}), "imgae"),
        (json!({"image": {"tag": 1}}), "image/tag"),
        (json!({"image": {"repository": "registry.example/bootc-rollout:0.1.0"}}), "image/repository"),
        (json!({"imagePullSecrets": ["name"]}), "imagePullSecrets"),
        (json!({"crd": {"install": "false"}}), "crd/install"),
        (json!({"mode": "hosted"}), "mode"),
        (json!({"mode": "management"}), "management.kubeconfigSecret.name"),
        (json!({"pools": {"workers": pool}}), "--set pools=null"),
        (json!({"agent": {"resources": {"limit": {}}}}), "limit"),
        (json!({"agent": {"resources": {"limits": {"memory": "1GB"}}}}), "limits/memory"),
        (json!({"agent": {"maxUnavailable": 0}}), "agent/maxUnavailable"),
        (json!({"coordinator": {"replicas": "two"}}), "coordinator/replicas"),
        (json!({"coordinator": {"tolerations": [{"operator": "Exists"}]}}), "coordinator.tolerations"),
        (json!({"registry": {"mirrors": {"a.example": "https://b.example"}}}), "mirrors/a.example"),
        (json!({"registry": {"extraCAs": {"pem": "ca.crt"}}}), "extraCAs/pem"),
        (json!({"registry": {"proxy": {"https": "http://proxy.example"}}}), "https"),
    ] {
        let shell = Shell::offline().await?.with_values(&values)?;
        let error = shell.refusal(&format!("{TEMPLATE} --values $VALUES")).await?;
        assert!(error.contains(key), "{values}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn no_role_has_a_wildcard_or_reads_secrets_everywhere() -> Result<()> {
    let objects = render(json!({"pullSecretNamespaces": ["team", NAMESPACE]})).await?;
    for role in objects.iter().filter(|object| object["rules"].is_array()) {
        let rules = role["rules"].to_string();
        assert!(!rules.contains('*') && (role["kind"] == "Role" || !rules.contains("secrets")), "{role:?}");
    }
    let elsewhere = of_kind(&objects, "Role").into_iter().filter(|role| role.name() == "bootc-pull-secrets");
    assert_eq!(elsewhere.map(|role| &role["metadata"]["namespace"]).collect::<Vec<_>>(), ["team"]);
    Ok(())
}

#[tokio::test]
async fn the_policy_on_evictions_can_be_left_out_alone() -> Result<()> {
    let (all, fewer) = (render(json!({})).await?, render(json!({"admissionPolicies": {"evictions": false}})).await?);
    let left_out = all.iter().filter(|object| !fewer.contains(object));
    assert_eq!(Vec::from_iter(left_out.map(Object::name)), ["bootc-agent-eviction"; 2]);
    Ok(())
}

#[tokio::test]
async fn the_two_sides_of_a_hosted_cluster_each_get_their_part() -> Result<()> {
    let managed = render(json!({"mode": "managed"})).await?;
    assert!(of_kind(&managed, "Deployment").is_empty());
    assert_eq!(managed.len() + 1, render(json!({})).await?.len());

    let management = render(management_values()).await?;
    let kinds: Vec<_> = management.iter().map(|object| &object["kind"]).collect();
    assert_eq!(kinds, ["ServiceAccount", "ConfigMap", "Role", "RoleBinding", "Deployment"]);
    let pod = &of_kind(&management, "Deployment")[0]["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(container["image"], "registry.example:5000/ops/bootc-rollout:next");
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "ours"}]));
    assert_eq!(pod["volumes"][0]["projected"]["sources"].as_array().map(Vec::len), Some(2));
    assert_eq!(pod["volumes"][1]["secret"]["secretName"], "guest");
    let env = container["env"].as_array().context("no variables")?;
    for (name, value) in [
        // Not KUBECONFIG, whose absence would make it manage the cluster that it runs in.
        ("BOOTC_KUBECONFIG", "/etc/managed/value"),
        ("BOOTC_NAMESPACE", "over-there"),
        ("BOOTC_LEADER_ELECTION_KUBECONFIG", "in-cluster"),
        ("BOOTC_REGISTRY_MIRRORS", "a.example=mirror.example/a,b.example/os=mirror.example/b"),
        ("HTTPS_PROXY", "http://proxy.example:3128"),
        ("NO_PROXY", ".svc,10.0.0.0/8"),
        ("SSL_CERT_DIR", "/etc/extra-cas"),
        ("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"),
    ] {
        assert!(env.contains(&json!({"name": name, "value": value})), "{name}: {env:?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_coordinator_gets_a_trust_root_and_the_manuals_credential_helper() -> Result<()> {
    let manual = fs::read_to_string(checkout().join("docs/images.md"))?;
    let example = manual.split("```yaml\n").find(|block| block.starts_with("registry:")).context("no example")?;
    let mut values: Value = serde_saphyr::from_str(example.split("```").next().unwrap_or_default())?;
    values["registry"]["sigstoreTrustedRoot"] = json!("\u{feff}{\"mediaType\": \"trustedroot\"}\r\n");
    values["coordinator"]["podLabels"] = json!({"azure.workload.identity/use": "true"});
    let objects = render(values.clone()).await?;

    assert_eq!(
        of_kind(&objects, "ConfigMap")[0]["data"],
        json!({"trusted_root.json": "{\"mediaType\": \"trustedroot\"}\r\n"})
    );
    let account = of_kind(&objects, "ServiceAccount").into_iter().find(|it| it.name() == "bootc-coordinator");
    assert_eq!(account.context("none")?["metadata"]["annotations"], values["coordinator"]["serviceAccountAnnotations"]);
    let pod = &of_kind(&objects, "Deployment")[0]["spec"]["template"];
    assert_eq!(pod["metadata"]["labels"]["azure.workload.identity/use"], "true");
    assert_eq!(pod["spec"]["initContainers"], values["coordinator"]["initContainers"]);
    let container = &pod["spec"]["containers"][0];
    for list in [&container["volumeMounts"], &pod["spec"]["volumes"]] {
        assert_eq!([&list[0]["name"], &list[1]["name"]], ["sigstore", "helpers"]);
    }
    let env = container["env"].as_array().context("no variables")?;
    for (name, value) in [
        ("BOOTC_SIGSTORE_TRUSTED_ROOT", "/etc/sigstore/trusted_root.json"),
        ("BOOTC_CREDENTIAL_HELPERS", "registry.example=/helpers/docker-credential-ecr-login"),
    ] {
        assert!(env.contains(&json!({"name": name, "value": value})), "{name}: {env:?}");
    }
    Ok(())
}
