//! The testbed's own runtime, and locking that survives a failed test.

use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Handle, Runtime};

/// Ignores poisoning: a test that panicked must still stop its processes.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the kubelets and proxies apart from the caller's runtime, so that a
/// test which blocks on a command stops neither heartbeats nor the registry.
/// Dropping it ends every task.
pub(crate) struct Background {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Background {
    /// What the tasks log goes to the file `log`.
    pub(crate) fn start(log: &Path) -> Result<Self> {
        let file = File::create(log).with_context(|| format!("creating {}", log.display()))?;
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(Mutex::new(file)).finish();
        let dispatch = tracing::Dispatch::new(subscriber);
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            // The subscriber is to last as long as the thread.
            .on_thread_start(move || std::mem::forget(tracing::dispatcher::set_default(&dispatch)))
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Returns once no task runs any more.
    pub(crate) fn stop(&mut self) {
        // Tokio refuses to wait for one runtime from inside another.
        let runtime = self.runtime.take();
        let _ = std::thread::spawn(move || drop(runtime)).join();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop();
    }
}
