//! Keeping the pool's pull credentials on the host.

use bootc_model::{
    cause::{Cause, Reason},
    entry::Entry,
};
use jiff::Timestamp;

use crate::{
    decision::Effect,
    host::{HostAction, Progress},
    seen::Seen,
};

/// Without a pool, it takes ours off. The error says why a pull must wait.
pub fn sync(seen: &Seen, pool: Option<&Entry>) -> Result<Option<Effect>, Cause> {
    let host = &seen.host;
    if seen.booted().is_err_and(|cause| cause.reason != Reason::HostBusy) && host.auth.runtime.is_none() {
        return Ok(None);
    }
    let ours = pool.and_then(|pool| pool.pull_secret.as_ref()).map(|source| {
        let missing = format!("The coordinator has not yet copied the Secret {source} to bootc-pull-secrets.");
        seen.credentials.as_ref().ok_or_else(|| Reason::WaitingForCredentials.because(missing))
    });
    let images = pool.into_iter().flat_map(|pool| pool.target.iter().chain(&pool.last_good));
    let wanted = host.auth.wanted(ours.transpose()?, &Vec::from_iter(images.map(|it| &it.image)));
    let wanted = wanted.map_err(|problem| {
        Reason::StagingFailed.because(format!("Cannot put the pull secret on the host: {problem}."))
    })?;
    if wanted == host.auth.runtime {
        return Ok(None);
    }
    // New credentials deserve a try at once.
    let at_once = Progress::Failed { until: Timestamp::UNIX_EPOCH };
    let waiting =
        host.staging.present().filter(|it| matches!(it.progress, Progress::Failed { .. }) && it.progress != at_once);
    Ok(waiting.map_or(HostAction::WriteAuth(wanted), |ours| ours.at(at_once)).into())
}
