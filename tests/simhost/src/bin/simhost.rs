//! The simulated host's programs on their own, for this crate's tests.

use std::process::ExitCode;

fn main() -> ExitCode {
    simhost::dispatch().unwrap_or_else(|| {
        eprintln!("run this through a link in a simulated host's bin directory");
        ExitCode::FAILURE
    })
}
