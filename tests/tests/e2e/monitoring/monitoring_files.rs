//! The alert rules, their runbooks, and how the chart installs them and the dashboard.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use crate::support::*;

pub const RULES: &str = "deploy/chart/files/alerts.yaml";
pub const DASHBOARD: &str = "deploy/chart/files/dashboard.json";
pub const MANUAL: &str = "docs/monitoring.md";
const CASES: &str = "tests/tests/e2e/monitoring/alert_cases.yaml";

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn read(path: &str) -> Result<String> {
    fs::read_to_string(in_checkout(path)).with_context(|| format!("reading {path}"))
}

pub fn parse(path: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&read(path)?)?)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

async fn render(settings: &str) -> Result<Vec<Value>> {
    let mut helm = Command::new(Tools::helm().await?);
    helm.args(["template", "--namespace", NAMESPACE, "--set", settings]).arg(in_checkout("deploy/chart"));
    let output = helm.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_saphyr::from_multiple(&String::from_utf8(output.stdout)?)?)
}

/// conda-forge's Prometheus comes without promtool, so this takes the one on PATH.
#[tokio::test]
async fn promtool_finds_that_each_alert_fires_when_it_should_and_only_then() -> Result<()> {
    let output = Command::new("promtool").args(["test", "rules"]).arg(in_checkout(CASES)).output().await;
    let output = output.context("this test needs promtool on PATH")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Ok(())
}

#[test]
fn each_alert_has_a_runbook_and_cases_both_ways() -> Result<()> {
    let (rules, cases, manual) = (parse(RULES)?, parse(CASES)?, read(MANUAL)?);
    let alerts: Vec<_> = items(&rules["groups"]).flat_map(|group| items(&group["rules"])).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        let name = text(&alert["alert"]);
        assert!(manual.contains(&format!("\n### {name}\n")), "{name} has no runbook");
        assert_eq!(alert["annotations"]["runbook"], format!("{MANUAL}#{}", name.to_lowercase()));
        for fires in [true, false] {
            let mut checks = items(&cases["tests"]).flat_map(|case| items(&case["alert_rule_test"]));
            let is_such = |check: &Value| check["alertname"] == name && check["exp_alerts"][0].is_object() == fires;
            assert!(checks.any(is_such), "{name} has no case in which firing is {fires}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_chart_installs_monitoring_only_when_asked_and_beside_the_coordinator() -> Result<()> {
    let all = "monitoring.serviceMonitor.enabled=true,monitoring.rules.enabled=true,monitoring.dashboard.enabled=true";
    let plain = render("mode=standalone").await?;
    let objects = render(&format!("{all},monitoring.rules.labels.release=ours")).await?;
    assert_eq!(objects.len(), plain.len() + 4);
    let find = |kind: &str| objects.iter().find(|it| it["kind"] == kind).with_context(|| format!("no {kind}"));

    let (service, monitor) = (find("Service")?, &find("ServiceMonitor")?["spec"]);
    let (pod, port) = (&find("Deployment")?["spec"]["template"], &service["spec"]["ports"][0]);
    assert_eq!(service["spec"]["selector"], pod["metadata"]["labels"]);
    assert_eq!(port["port"], pod["spec"]["containers"][0]["livenessProbe"]["httpGet"]["port"]);
    assert_eq!(monitor["selector"]["matchLabels"], service["metadata"]["labels"]);
    assert_eq!(monitor["endpoints"][0]["port"], port["name"]);
    assert_eq!(find("PrometheusRule")?["spec"], parse(RULES)?);
    assert_eq!(find("PrometheusRule")?["metadata"]["labels"]["release"], "ours");
    assert_eq!(find("ConfigMap")?["data"]["bootc-rollout.json"], read(DASHBOARD)?);

    assert_eq!(render(&format!("{all},mode=managed")).await?, render("mode=managed").await?);
    let refusal = render("monitoring.rules.enable=true").await.err().context("a misspelt value was accepted")?;
    assert!(refusal.to_string().contains("monitoring/rules"), "{refusal}");
    Ok(())
}
