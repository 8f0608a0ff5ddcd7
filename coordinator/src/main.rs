//! The coordinator's entry point.

fn main() -> std::process::ExitCode {
    bootc_coordinator::main()
}
