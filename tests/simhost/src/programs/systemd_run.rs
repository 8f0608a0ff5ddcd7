//! `systemd-run`, for oneshot services.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::args::Args;
use crate::store::Session;
use crate::unit_file;
use crate::units::{self, Exec, Service};

pub fn run(session: &Session, args: &[String]) -> Result<()> {
    let args = Args::parse(
        args,
        &["--quiet|-q", "--no-block", "--collect", "--unit|-u=", "--description=", "--property|-p="],
    )?;
    let generated = format!("run-p{}", std::process::id());
    let unit = args.value("--unit").unwrap_or(&generated);
    let name = format!("{}.service", unit.strip_suffix(".service").unwrap_or(unit));
    let mut supervisor = service(&args, session)
        .and_then(|service| units::start(session, &name, service))
        .context("Failed to start transient service unit")?;
    if !args.has("--no-block") {
        ensure!(supervisor.wait()?.success(), "Job for {name} failed.");
    }
    Ok(())
}

fn service(args: &Args, session: &Session) -> Result<Service> {
    let (by_hand, collect) = (session.by_hand, args.has("--collect"));
    let mut service = Service { start: vec![exec(&args.operands, false)?], by_hand, collect, ..Service::default() };
    let (mut oneshot, mut errors_apart) = (false, false);
    for property in args.values("--property") {
        match property.split_once('=') {
            Some(("Type", kind)) => oneshot = kind == "oneshot",
            Some(("RemainAfterExit", "yes" | "true")) => service.remain_after_exit = true,
            Some(("RemainAfterExit", "no" | "false")) => service.remain_after_exit = false,
            Some(("TimeoutStartSec", span)) => service.start_timeout = timeout(span)?,
            Some(("ExecStartPost", line)) => service.start.push(exec_line(line)?),
            Some(("ExecStopPost", line)) => service.stop_post.push(exec_line(line)?),
            Some(("StandardOutput", output)) if let Some(path) = output.strip_prefix("truncate:") => {
                service.output = Some(unit_file::under_root(&session.store, path)?)
            }
            Some(("StandardError", "journal")) => errors_apart = true,
            _ => bail!("Unknown assignment: {property}"),
        }
    }
    ensure!(oneshot, "only Type=oneshot is simulated");
    ensure!(service.output.is_none() || errors_apart, "errors that follow the output into its file are not simulated");
    Ok(service)
}

fn timeout(span: &str) -> Result<Option<Duration>> {
    if span == "infinity" {
        return Ok(None);
    }
    let seconds = span.strip_suffix('s').unwrap_or(span).parse();
    let seconds = seconds.with_context(|| format!("Failed to parse TimeoutStartSec={span}"))?;
    // To systemd, zero means no limit.
    Ok((seconds > 0).then(|| Duration::from_secs(seconds)))
}

fn exec_line(line: &str) -> Result<Exec> {
    let command = line.strip_prefix('-');
    let words: Vec<_> = command.unwrap_or(line).split_whitespace().collect();
    exec(&words, command.is_some())
}

fn exec(words: &[&str], may_fail: bool) -> Result<Exec> {
    let (program, args) = words.split_first().context("Command line to execute required.")?;
    Ok(Exec { program: (*program).to_owned(), args: args.iter().map(|&arg| arg.to_owned()).collect(), may_fail })
}
