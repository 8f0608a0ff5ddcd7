//! Pools as people type them and editors save them.

use std::{fs, path::Path};

use crate::{failures::groups::*, policy::prometheus::Prometheus, support::*};

#[test]
fn ordinary_spellings_mean_the_same_and_mistakes_are_named() {
    scenario(Options::with_nodes(0), async |s| {
        let v2 = s.push("v2").await?;
        s.registry().set_tag("stable", &v2).await?;
        spellings_give_one_policy(s, &v2).await?;
        mistakes_are_refused_at_apply(s, &v2).await?;
        other_mistakes_are_reported(s, &v2).await?;
        the_examples_work_however_they_were_saved(s, &v2).await
    });
}

fn window(window: Value) -> Value {
    let mut whole = json!({"start": "1:00", "end": "2:00"});
    for (key, value) in window.as_object().into_iter().flatten() {
        whole[key] = value.clone();
    }
    json!({"rollout": {"windows": [whole]}})
}

async fn spellings_give_one_policy(s: &Scenario, image: &Image) -> Result<()> {
    let spec = |days: Value, start: &str, zone: &str, span: &str, count: Value| {
        let windows = json!([{"days": days, "start": start, "end": "24:00", "timeZone": zone}]);
        // The same spelling, but long enough to outlast the delay.
        let longer: Value = count.to_string().replace("60", "6000").parse().unwrap();
        let rollout = json!({
            "windows": windows, "stagingSpread": span, "settle": span, "canary": {"nodes": count, "soak": span},
            "maxUnavailable": count, "maxFailures": count, "drainTimeoutSeconds": longer, "rebootTimeoutSeconds": count,
        });
        json!({"rollout": rollout, "drain": {"loadBalancerDelay": span}, "join": {"timeout": span, "maxConcurrent": count}})
    };
    let specs = [
        spec(json!(["Fri", "Sat", "Sun", "Mon"]), "04:30", "Europe/Berlin", "90m", json!(60)),
        spec(json!(["Fri-Mon"]), "4:30", "Europe/Berlin", "1h30m", json!("60")),
        spec(json!(["friday - SUNDAY", "mon"]), " 4:30 ", "europe/berlin", "1 hour 30 minutes", json!(" 60 ")),
        spec(json!(["Mon, Fri–Sun"]), "4:30", " Europe/Berlin ", "1.5h", json!("060")),
    ];
    for (index, spec) in specs.iter().enumerate() {
        let (pool, spaces) = (format!("spelling-{index}"), " ".repeat(index));
        let reference = format!("{spaces}{}{spaces}", s.registry().tagged("stable"));
        s.create_named_pool(&pool, json!({"group": pool}), &reference, spec.clone()).await?;
        s.wait_rolled_out(&pool, image).await?;
    }
    let targets = s.get(Kind::ConfigMap, "bootc-targets").await?;
    let targets: Value = serde_json::from_str(targets["data"]["targets.json"].as_str().context("no targets")?)?;
    let policy = |index: usize| &targets["pools"][index]["policy"];
    assert_eq!([&policy(0)["stagingSpreadSeconds"], &policy(0)["drainTimeoutSeconds"]], [5400, 6000]);
    (1..specs.len()).for_each(|index| assert_eq!(policy(index), policy(0), "{}", specs[index]));
    Ok(())
}

async fn mistakes_are_refused_at_apply(s: &Scenario, image: &Image) -> Result<()> {
    let rollout = |rollout: Value| json!({"rollout": rollout});
    for (spec, field, advice) in [
        (rollout(json!({"maxUnavailable": -1})), "rollout.maxUnavailable", "from 0"),
        (rollout(json!({"maxUnavailable": "-1"})), "rollout.maxUnavailable", "from 0"),
        (json!({"join": {"maxConcurrent": "150%"}}), "join.maxConcurrent", "100%"),
        (rollout(json!({"maxFailures": 0})), "rollout.maxFailures", "from 1"),
        (rollout(json!({"canary": {"nodes": "one"}})), "rollout.canary.nodes", "from 1"),
        (rollout(json!({"drainTimeoutSeconds": "30m"})), "rollout.drainTimeoutSeconds", "number of seconds"),
        (rollout(json!({"settle": "30"})), "rollout.settle", "such as 90s"),
        (json!({"image": {"minAge": "-1h"}}), "image.minAge", "such as 90s"),
        (rollout(json!({"approval": "manual"})), "rollout.approval", "\"Manual\""),
        (rollout(json!({"after": vec!["pool"; 65]})), "rollout.after", "at most 64"),
        (window(json!({"start": "25:00"})), "windows[0].start", "22:00"),
        (window(json!({"end": "5pm"})), "windows[0].end", "22:00"),
        (window(json!({"days": ["Weekend"]})), "windows[0].days[0]", "Fri-Mon"),
        (json!({"drain": {"mode": "Delete"}}), "drain.mode", "\"Skip\""),
        (json!({"hooks": {"afterBoot": ["smoke test"]}}), "hooks.afterBoot[0]", "hook.bootc.dev/"),
        (json!({"health": {"units": ["kube*"]}}), "health.units[0]", "kubelet.service"),
    ] {
        let error =
            roll_out(s, "refused", image, spec.clone()).await.err().with_context(|| format!("{spec} was stored"))?;
        let Some(kube::Error::Api(status)) = error.downcast_ref() else { return Err(error) };
        assert!(status.message.contains(field) && status.message.contains(advice), "{}", status.message);
    }
    Ok(())
}

async fn other_mistakes_are_reported(s: &Scenario, image: &Image) -> Result<()> {
    let health = |health: Value| json!({"health": health});
    let terms: Vec<_> = (0..6000).map(|i| format!("{i:060}")).collect();
    let cases = [
        (window(json!({"timeZone": "Berlin"})), ["windows[0].timeZone", "\"Berlin\"", "Europe/Berlin"]),
        (window(json!({"days": ["Mondy"]})), ["windows[0].days", "Mondy", "Fri-Mon"]),
        (window(json!({"end": "01:00"})), ["windows[0].end", "01:00", "24:00"]),
        (json!({"image": {"minAge": "2 fortnights"}}), ["image.minAge", "2 fortnights", "1h30m"]),
        (json!({"rollout": {"topologyKey": "my zone"}}), ["rollout.topologyKey", "my zone", "label key"]),
        (json!({"rollout": {"after": ["My Pool"]}}), ["rollout.after", "My Pool", "pool's name"]),
        (
            health(json!({"nodeConditions": [{"type": "A", "status": "no"}]})),
            ["health.nodeConditions", "\"no\"", "False"],
        ),
        (health(json!({"prometheus": {"url": "no url", "query": "up"}})), ["health.prometheus.url", "HTTP", "http://"]),
        (
            json!({"nodeSelector": {"matchExpressions": [{"key": "id", "operator": "In", "values": terms}]}}),
            ["KiB", "bootc-targets", "shorter selectors"],
        ),
    ];
    for (index, (spec, words)) in cases.into_iter().enumerate() {
        let pool = format!("mistake-{index}");
        roll_out(s, &pool, image, spec).await.with_context(|| words[0])?;
        let message = s.wait_condition(&pool, "Degraded", "InvalidSpec").await?;
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
    Ok(())
}

/// Gives the spec that `kubectl create` makes of a file with these bytes.
async fn create_from(s: &Scenario, bytes: &[u8], dry_run: &str) -> Result<Object> {
    let file = s.dir().join("example.yaml");
    fs::write(&file, bytes)?;
    let arguments = ["create", &format!("--dry-run={dry_run}"), "--validate=strict", "--output=json", "--filename"];
    let output = s.kubectl().args(arguments).arg(file).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(Object(serde_json::from_slice(&output.stdout)?))
}

async fn the_examples_work_however_they_were_saved(s: &Scenario, image: &Image) -> Result<()> {
    let prometheus = Prometheus::reserve().await?;
    let mut found = 0;
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/examples"))? {
        let entry = entry?;
        let name = entry.file_name().display().to_string();
        if !name.starts_with("pool") {
            continue;
        }
        let text = fs::read_to_string(entry.path())?
            .replace("registry.example/os", &s.registry().repository())
            .replace("http://prometheus.monitoring:9090", &prometheus.url());
        let written = &serde_saphyr::from_str::<Value>(&text)?["spec"];
        let url = &written["health"]["prometheus"]["url"];
        let is_local =
            written["image"]["ref"] == s.registry().tagged("stable") && (url.is_null() || *url == prometheus.url());
        ensure!(is_local, "{name} names a server that is not the test's");

        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for (how, bytes) in [
            ("CRLF", text.replace('\n', "\r\n").into_bytes()),
            ("a BOM", windows.clone().into_bytes()),
            ("UTF-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("trailing blanks", text.replace('\n', " \t\n").trim_end().into()),
        ] {
            let pool = create_from(s, &bytes, "server").await.with_context(|| format!("{name} with {how}"))?;
            assert_eq!(&pool["spec"], written, "{name} with {how}");
        }
        let pool = create_from(s, text.as_bytes(), "none").await.with_context(|| name.clone())?;
        assert_eq!(s.wait_rolled_out(pool.name(), image).await?.condition("Degraded")["reason"], "Healthy", "{name}");
        found += 1;
    }
    ensure!(found >= 4, "there are only {found} example pools");
    Ok(())
}
