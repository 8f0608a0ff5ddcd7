//! The agent's entry point.

fn main() -> std::process::ExitCode {
    bootc_agent::main()
}
