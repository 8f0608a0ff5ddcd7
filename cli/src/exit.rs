//! Exit codes.

/// How a command that worked ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    Trouble = 3,
    TimedOut = 4,
}
