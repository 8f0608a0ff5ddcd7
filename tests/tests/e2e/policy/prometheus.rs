//! A real Prometheus on loopback, which scrapes one gauge, `app_errors`, from the test.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use axum::{Router, routing::get};
use tokio::{
    net::TcpListener,
    process::{Child, Command},
};

use crate::support::*;

pub struct Prometheus {
    address: SocketAddr,
    /// Until the start, this keeps the port and answers nothing.
    reservation: Option<TcpListener>,
    process: Option<Child>,
    errors: Arc<AtomicU32>,
}

impl Prometheus {
    pub async fn reserve() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        Ok(Self { address: listener.local_addr()?, reservation: Some(listener), process: None, errors: Arc::default() })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set_errors(&self, errors: u32) {
        self.errors.store(errors, Ordering::SeqCst);
    }

    pub async fn start(&mut self, dir: &Path) -> Result<()> {
        let (exporter, errors) = (TcpListener::bind("127.0.0.1:0").await?, Arc::clone(&self.errors));
        let job = json!({"job_name": "app", "static_configs": [{"targets": [exporter.local_addr()?]}]});
        let metrics = get(async move || format!("app_errors {}\n", errors.load(Ordering::SeqCst)));
        tokio::spawn(axum::serve(exporter, Router::new().route("/metrics", metrics)).into_future());

        let config = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
        fs::write(dir.join("prometheus.yml"), config.to_string())?;
        let mut command = Command::new(Tools::prometheus().await?);
        command.current_dir(dir).arg(format!("--web.listen-address={}", self.address)).kill_on_drop(true);
        command.stderr(File::create(dir.join("logs/prometheus.log"))?);
        self.reservation = None;
        self.process = Some(command.spawn()?);
        Ok(())
    }
}
