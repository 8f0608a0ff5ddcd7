//! What both daemons need to run: flags, logs, probes, backoff and a clean stop.

mod backoff;
mod probes;

use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub use axum::Router as Routes;
pub use backoff::{Backoff, jitter};
pub use probes::Readiness;

#[derive(Debug, clap::Args)]
pub struct CommonFlags {
    /// The namespace that holds the targets and the slots
    #[arg(long, env = "BOOTC_NAMESPACE", default_value = "bootc-system")]
    pub namespace: String,
    /// The cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config or the pod's service account]
    #[arg(long, env = "BOOTC_KUBECONFIG", value_name = "PATH")]
    pub kubeconfig: Option<PathBuf>,
    /// How logs are written; RUST_LOG sets the level
    #[arg(long, env = "BOOTC_LOG_FORMAT", value_enum, default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Resolves when the process is asked to stop.
pub type Stop = futures::future::Shared<futures::future::BoxFuture<'static, ()>>;

/// Runs a daemon on one thread, beside its probes, until it returns or fails.
pub fn run(
    flags: &CommonFlags,
    probe_address: &str,
    routes: Routes,
    daemon: impl AsyncFnOnce(Readiness, Stop) -> anyhow::Result<()>,
) -> ExitCode {
    init_logs(flags.log_format);
    let outcome = block_on(async {
        let (readiness, stop) = (Readiness::default(), stop_signal()?);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        tokio::select! {
            error = probes::serve(probe_address, readiness.clone(), routes) => Err(error),
            outcome = daemon(readiness, stop) => outcome,
        }
    });
    match outcome {
        Ok(()) => {
            tracing::info!("stopped");
            ExitCode::SUCCESS
        }
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A DNS lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn stop_signal() -> anyhow::Result<Stop> {
    use futures::FutureExt;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let either = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    Ok(either.boxed().shared())
}

fn init_logs(format: LogFormat) {
    let wanted = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    // kube logs bodies that it cannot parse, and a body can be a Secret. We log its errors ourselves.
    let silenced = ["kube_client=off", "kube_runtime=off"].into_iter().filter_map(|directive| directive.parse().ok());
    let filter = silenced.fold(wanted, EnvFilter::add_directive);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
