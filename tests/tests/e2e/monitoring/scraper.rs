//! A real Prometheus on loopback, which scrapes the coordinator and evaluates the shipped rules.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
};

use jiff::Timestamp;
use kube::{Client, Config};
use tokio::process::{Child, Command};

use crate::{monitoring::monitoring_files::*, support::*};

pub struct Scraper {
    client: Client,
    dir: PathBuf,
    started: Timestamp,
    _process: Child,
}

impl Scraper {
    pub async fn start(s: &Scenario) -> Result<Self> {
        let (program, dir) = (Tools::prometheus().await?, s.dir().join("prometheus"));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [in_checkout(RULES)],
            "scrape_configs": [{"job_name": "coordinator", "file_sd_configs": [{"files": ["targets.json"]}]}],
        });
        fs::create_dir(&dir)?;
        fs::write(dir.join("prometheus.yml"), config.to_string())?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new(program);
        command.env_clear().current_dir(&dir).arg(format!("--web.listen-address={address}")).kill_on_drop(true);
        command.stderr(File::create(s.dir().join("logs/prometheus.log"))?);

        let mut config = Config::new(format!("http://{address}").parse()?);
        (config.root_cert, config.default_retry) = (Some(Vec::new()), false);
        let this = Self { client: config.try_into()?, dir, started: Timestamp::now(), _process: command.spawn()? };
        this.follow(&s.coordinator().start().await?)?;
        until("Prometheus to answer", async || Ok(this.get("query", &[("query", "up")]).await.is_ok())).await?;
        Ok(this)
    }

    /// Scrapes this coordinator in place of the last one.
    pub fn follow(&self, coordinator: &Daemon) -> Result<()> {
        let draft = self.dir.join("draft");
        fs::write(&draft, json!([{"targets": [coordinator.probe_address()]}]).to_string())?;
        Ok(fs::rename(draft, self.dir.join("targets.json"))?)
    }

    pub async fn get(&self, endpoint: &str, params: &[(&str, &str)]) -> Result<Value> {
        let encoded = reqwest::Url::parse_with_params("query:", params)?;
        let path = format!("/api/v1/{endpoint}?{}", encoded.query().unwrap_or_default());
        let answer = self.client.request::<Value>(http::Request::get(path).body(Vec::new())?).await;
        Ok(answer.with_context(|| format!("{endpoint} {params:?}"))?["data"].take())
    }

    /// Waits until the query gives a series, and returns the labels of the first.
    pub async fn wait(&self, query: &str) -> Result<Value> {
        eventually(query, async || {
            let answer = self.get("query", &[("query", query)]).await?;
            Ok(answer["result"].get(0).map(|series| series["metric"].clone()))
        })
        .await
    }

    /// Whether the query has given a number at any time since the start.
    pub async fn has_had_data(&self, query: &str) -> Result<bool> {
        let (start, end) = (self.started.to_string(), Timestamp::now().to_string());
        let params = [("query", query), ("start", &start), ("end", &end), ("step", "200ms")];
        let answer = self.get("query_range", &params).await?;
        let mut points = items(&answer["result"]).flat_map(|series| items(&series["values"]));
        Ok(points.any(|point| point[1] != "NaN"))
    }
}
