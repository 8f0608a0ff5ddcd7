//! `bootc-agent inspect`.

use std::{io::Write, process::ExitCode};

use bootc_agent_rules::host::Deployment;
use bootc_daemon as daemon;
use serde_json::json;

use crate::{flags::HostFlags, host::Host};

pub fn run(flags: &HostFlags) -> ExitCode {
    let printed = daemon::block_on(async {
        let status =
            Host::new(flags.clone()).reported_status().await.map_err(|cause| anyhow::anyhow!(cause.message))?;
        let describe = |deployment: &Option<Deployment>| {
            deployment.as_ref().map(|it| json!({"image": it.reference, "digest": it.digest, "version": it.version}))
        };
        let report = json!({
            "booted": describe(&status.booted),
            "staged": describe(&status.staged),
            "rollback": describe(&status.rollback),
            "stagedLocked": status.staged.as_ref().is_some_and(|staged| staged.locked == Some(true)),
            "problem": status.updatable().err(),
        });
        Ok(writeln!(std::io::stdout(), "{report:#}")?)
    });
    match printed {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bootc-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}
