//! What a release stored must open, whole, in every later one. The samples under `formats/` never change.

use bootc_shared::{
    claim::Claim,
    record::Record,
    slot::{Lane, Outcome, Slot},
    stored::{self, Stored},
    targets::Targets,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Nothing that the sample says is lost by reading it and writing it again.
fn assert_opens_whole<T: Serialize + DeserializeOwned + std::fmt::Debug>(sample: &str) {
    fn contains(whole: &Value, part: &Value) -> bool {
        match (whole, part) {
            (Value::Object(whole), Value::Object(part)) => {
                part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| contains(whole, part)))
            }
            (Value::Array(whole), Value::Array(part)) => {
                whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| contains(whole, part))
            }
            _ => whole == part,
        }
    }
    let parsed = Stored::<T>::parse(Some(sample));
    let written = stored::to_json(parsed.present().unwrap_or_else(|| panic!("{parsed:?}")));
    assert!(contains(&serde_json::from_str(&written).unwrap(), &serde_json::from_str(sample).unwrap()), "{written}");
}

#[test]
fn version_1_records_open_in_every_stage() {
    include_str!("formats/1/records.jsonl").lines().for_each(assert_opens_whole::<Record>);
}

#[test]
fn version_1_targets_open() {
    assert_opens_whole::<Targets>(include_str!("formats/1/targets.json"));
}

#[test]
fn a_version_1_slot_opens_and_a_newer_one_is_known_for_what_it_is() {
    let sample = include_str!("formats/1/slot.json");
    let slot: Slot = serde_json::from_str(sample).unwrap();
    assert_eq!(
        (slot.lane, &*slot.node, &*slot.node_uid, &*slot.pool_uid),
        (Lane::Update, "n1", "node-uid", "pool-uid")
    );
    assert_eq!(
        (slot.outcome, slot.excused.as_deref(), slot.duration.as_secs()),
        (Some(Outcome::Updated), Some("Expired"), 60)
    );
    assert!(slot.image.is_some() && slot.renewed.is_some() && slot.fenced && !slot.newer);
    assert!(serde_json::from_str::<Slot>(&sample.replace(r#"version": "1""#, r#"version": "2""#)).unwrap().newer);
}

#[test]
fn a_version_1_claim_record_is_undone() {
    let claim: Claim = serde_json::from_str(include_str!("formats/1/claim.json")).unwrap();
    let undo = json!({"bootc.dev/claim-record": null, "karpenter.sh/do-not-disrupt": null, "karpenter.sh/do-not-repair": "false"});
    assert_eq!(claim.release().unwrap()["metadata"]["annotations"], undo);
}
