//! A call's deadline, and its error.

use std::time::Duration;

use crate::text::with_causes;

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    action: String,
    cause: String,
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
}

impl ApiError {
    pub(super) fn new(action: String, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let budgets = causes.filter(|cause| cause.reason == "DisruptionBudget");
                let cause =
                    budgets.fold(status.message.trim().to_owned(), |text, cause| format!("{text} {}", cause.message));
                Self { action, cause: format!("{cause} (HTTP {})", status.code), code: Some(status.code) }
            }
            other => Self { action, cause: with_causes(other), code: None },
        }
    }

    pub(super) fn unanswered(action: String) -> Self {
        Self { action, cause: format!("no answer within {CALL_TIMEOUT:?}"), code: None }
    }

    pub fn other(action: &str, cause: &str) -> Self {
        Self { action: action.to_owned(), cause: cause.to_owned(), code: None }
    }

    /// As though the server had refused a precondition.
    pub fn outdated(action: &str) -> Self {
        Self { code: Some(409), ..Self::other(action, "the object has changed") }
    }

    /// Whether the object changed or went away since we read it: not a fault,
    /// but a reason to read and decide again.
    pub fn is_outdated(&self) -> bool {
        matches!(self.code, Some(404 | 409))
    }
}

/// Gives an API call its deadline, and its error the name of what was tried.
pub async fn call<T>(action: String, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(answer) => answer.map_err(|error| ApiError::new(action, &error)),
        Err(_) => Err(ApiError::unanswered(action)),
    }
}
