//! Gives the process that preloads it a wall clock of its own.
//!
//! The file that `SIMCLOCK_FILE` names holds the offset in seconds. It is read at every call, so the clock can be
//! stepped. As on a real host, a step leaves the monotonic clocks alone.

#![expect(unsafe_code, reason = "it stands in for a function of libc")]

use libc::{CLOCK_REALTIME, SYS_clock_gettime, c_int, clockid_t, time_t, timespec};

/// # Safety
///
/// `time` must be valid for reads and writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    // SAFETY: the system call asks of `time` what we ask of our caller.
    if unsafe { libc::syscall(SYS_clock_gettime, clock, time) } != 0 {
        return -1;
    }
    if clock == CLOCK_REALTIME {
        // SAFETY: the kernel has just filled it in.
        unsafe { (*time).tv_sec += offset().unwrap_or(0) };
    }
    0
}

fn offset() -> Option<time_t> {
    std::fs::read_to_string(std::env::var_os("SIMCLOCK_FILE")?).ok()?.parse().ok()
}
