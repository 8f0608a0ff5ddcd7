//! A call's deadline, and its error.

use std::time::Duration;

use bootc_model::text::with_causes;

pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    pub(crate) action: String,
    pub(crate) cause: String,
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    /// The plural of the kind, if the call was a list.
    pub listed: Option<&'static str>,
    /// The name of the disruption budget that refused an eviction.
    pub budget: Option<String>,
}

impl ApiError {
    pub(crate) fn new(action: String, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let refusal =
                    causes.filter(|cause| cause.reason == "DisruptionBudget").map(|cause| &cause.message).next();
                // The API server names the budget nowhere else.
                let budget = refusal.and_then(|text| text.strip_prefix("The disruption budget ")?.split(' ').next());
                let cause =
                    refusal.iter().fold(status.message.trim().to_owned(), |text, more| format!("{text} {more}"));
                Self {
                    code: Some(status.code),
                    budget: budget.map(str::to_owned),
                    ..Self::other(&action, &format!("{cause} (HTTP {})", status.code))
                }
            }
            other => Self::other(&action, &with_causes(other)),
        }
    }

    pub(crate) fn unanswered(action: String) -> Self {
        Self::other(&action, &format!("no answer within {CALL_TIMEOUT:?}"))
    }

    pub fn other(action: &str, cause: &str) -> Self {
        Self { action: action.to_owned(), cause: cause.to_owned(), code: None, listed: None, budget: None }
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
