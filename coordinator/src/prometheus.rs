//! Asking Prometheus whether a rollout may go on.

use std::time::Duration;

use bootc_model::{
    pool::Query,
    text::{one_line, some_of},
};
use bootc_registry::{LookupError, body};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone)]
pub struct Prometheus(Result<reqwest::Client, LookupError>);

impl Prometheus {
    pub fn new(timeout: Duration) -> Self {
        let client = reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none());
        Self(client.build().map_err(Into::into))
    }

    /// What is wrong: any result, no answer, or one that may be incomplete.
    pub async fn problem(&self, query: &Query) -> Option<String> {
        let answer = async {
            let response = self.0.as_ref().map_err(Clone::clone)?.get(query.0.clone()).send().await?;
            Ok::<_, LookupError>((response.status(), body(response).await?))
        };
        match answer.await {
            Ok((status, body)) => judge(status.as_u16(), &body),
            Err(error) => Some(format!("gives no answer: {}", error.message)),
        }
    }
}

/// Only Prometheus's own fields are repeated, so a pool cannot be used to read other servers.
fn judge(status: u16, body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(tag = "status", rename_all = "lowercase")]
    enum Answer {
        /// Thanos and Mimir tell of missing data in a warning, and VictoriaMetrics in `isPartial`.
        Success {
            data: Data,
            warnings: Option<Vec<String>>,
            #[serde(default, rename = "isPartial")]
            is_partial: bool,
        },
        Error {
            error: String,
        },
    }
    #[derive(Deserialize)]
    struct Data {
        result: Vec<Value>,
    }
    match serde_json::from_slice(body) {
        Ok(Answer::Success { data, warnings, is_partial }) if data.result.is_empty() && status == 200 => {
            let warning = warnings.iter().flatten().next().map(|it| format!("has a warning: {}", one_line(it, 300)));
            warning.or(is_partial.then(|| "has only a partial answer".to_owned()))
        }
        Ok(Answer::Success { data, .. }) if status == 200 => {
            let name = |series: &Value| {
                let name = ["alertname", "__name__"].iter().find_map(|label| series["metric"][label].as_str());
                one_line(name.unwrap_or("a value"), 80)
            };
            Some(format!("has results: {}", some_of(data.result.iter().map(name))))
        }
        Ok(Answer::Error { error }) => Some(format!("fails: {}", one_line(&error, 300))),
        _ => Some(format!("gives no answer: the server sent HTTP {status} and no query result")),
    }
}

#[cfg(test)]
mod tests {

    use bootc_model::pool::{PrometheusSpec, Query};

    use super::*;

    #[test]
    fn only_a_whole_and_empty_result_is_healthy() {
        for (status, body, problem) in [
            (200, r#"{"status":"success","data":{"result":[]}}"#, None),
            (
                200,
                r#"{"status":"success","data":{"result":[{"metric":{"alertname":"Down"}}]}}"#,
                Some("has results: Down"),
            ),
            (200, r#"{"status":"success","data":{"result":[1,"0"]}}"#, Some("has results: a value, a value")),
            (
                200,
                r#"{"status":"success","data":{"result":[]},"warnings":["no store"]}"#,
                Some("has a warning: no store"),
            ),
            (200, r#"{"status":"success","data":{"result":[]},"isPartial":true}"#, Some("has only a partial answer")),
            (200, r#"{"status":"success","data":{"result":[]},"warnings":[],"infos":["a hint"]}"#, None),
            (400, r#"{"status":"error","error":"parse error"}"#, Some("fails: parse error")),
            (200, "{}", Some("gives no answer: the server sent HTTP 200 and no query result")),
        ] {
            assert_eq!(judge(status, body.as_bytes()).as_deref(), problem);
        }
    }

    #[test]
    fn the_query_stays_text() {
        let query =
            Query::try_from(PrometheusSpec { url: "http://p.example/prefix/".into(), query: "a&b=#c".into() }).unwrap();
        assert_eq!(query.0.as_str(), "http://p.example/prefix/api/v1/query?query=a%26b%3D%23c");
    }
}
