//! Runs the test runner, and keeps API servers for its tests to borrow in turn.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use testbed::ControlPlane;

/// Runs a command whose testbeds borrow their API servers, where they would each start one.
#[derive(Parser)]
struct Cli {
    program: OsString,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    let mut command = tokio::process::Command::new(cli.program);
    command.args(cli.args);
    let status = ControlPlane::lend_to(command).await?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
