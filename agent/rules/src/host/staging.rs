//! The pull that we have asked of the host.

use bootc_model::{cause::Cause, image::PinnedImage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const STAGING_FILE: &str = "run/bootc-rollout/staging.json";
/// The name is fixed, so that a restarted agent finds its pull and two cannot run at once.
pub const STAGE_UNIT: &str = "bootc-rollout-stage.service";

/// Which image we are staging, and so which deployment is ours. It is kept in
/// `/run`, which lasts exactly as long as a locked deployment does.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staging {
    pub image: PinnedImage,
    pub progress: Progress,
    /// The pulls that have failed in a row, and why the last one did.
    pub attempts: u32,
    pub failure: Option<Cause>,
    /// Someone else had asked for a reboot before this pull, so that flag is not ours to remove.
    #[serde(default)]
    pub reboot_flag_before: bool,
    /// The host's signature policy has refused it since it was last staged.
    #[serde(default, skip_serializing_if = "bootc_model::stored::is_default")]
    pub refused: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Progress {
    Pulling,
    /// The unit succeeded and the status agreed.
    Staged,
    Failed {
        until: Timestamp,
    },
    /// It cannot be staged, but the rollback deployment has it. At `retry` it is pulled again.
    OnDisk {
        retry: Option<Timestamp>,
    },
}

#[cfg(test)]
mod tests {

    use bootc_model::stored::{self, Stored};

    use super::*;

    #[test]
    fn a_version_1_staging_file_opens() {
        for progress in [r#""pulling""#, r#""staged""#, r#"{"failed":{"until":"2027-01-01T00:00:00Z"}}"#] {
            let image = format!("registry.example/os@sha256:{}", "b".repeat(64));
            let rest =
                r#""attempts":1,"failure":{"reason":"StagingFailed","message":"A sentence."},"rebootFlagBefore":true"#;
            let sample = format!(r#"{{"version":1,"image":"{image}","progress":{progress},{rest}}}"#);
            assert_eq!(Stored::<Staging>::parse(Some(&sample)).present().map(stored::to_json), Some(sample.clone()));
            let in_second_step = sample.replace(r#""attempts""#, r#""deployed":true,"attempts""#);
            assert_eq!(Stored::<Staging>::parse(Some(&in_second_step)), Stored::parse(Some(&sample)));
        }
    }
}
