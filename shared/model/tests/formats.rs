//! What a release stored must open, whole, in every later one. The samples under `shared/tests/formats` never change.

use bootc_model::{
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
    include_str!("../../tests/formats/1/records.jsonl").lines().for_each(assert_opens_whole::<Record>);
}

#[test]
fn version_1_targets_open() {
    assert_opens_whole::<Targets>(include_str!("../../tests/formats/1/targets.json"));
}

#[test]
fn a_version_1_slot_opens_and_a_newer_one_is_known_for_what_it_is() {
    let sample = include_str!("../../tests/formats/1/slot.json");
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
    let claim: Claim = serde_json::from_str(include_str!("../../tests/formats/1/claim.json")).unwrap();
    let undo = json!({"bootc.dev/claim-record": null, "karpenter.sh/do-not-disrupt": null, "karpenter.sh/do-not-repair": "false"});
    assert_eq!(claim.release().unwrap()["metadata"]["annotations"], undo);
}

#[test]
fn what_is_newer_in_one_entry_leaves_the_others_as_they_are() {
    let sample: Value = serde_json::from_str(include_str!("../../tests/formats/1/targets.json")).unwrap();
    let open = |targets: &Value| Stored::<Targets>::parse(Some(&targets.to_string()));
    let known = open(&sample).present().unwrap().pools[0].clone();
    assert_eq!(known.unsupported, None);
    for (field, value, unsupported) in [
        ("hold", json!("Frozen"), Some("the value of hold")),
        ("retreat", json!({"by": "zone"}), Some("the value of retreat")),
        ("needs", json!(["recovery", "surge"]), Some("the feature surge")),
        ("policy", json!({"surge": true}), Some("the field policy.surge")),
        ("remark", json!("not for agents"), None),
    ] {
        let mut newer = sample["pools"][0].clone();
        newer[field] = value;
        let targets = open(&json!({"version": 1, "pools": [newer, sample["pools"][0]]}));
        let [held, other] = &targets.present().unwrap().pools[..] else { panic!("{targets:?}") };
        assert_eq!((held.unsupported.as_deref(), &held.last_good, other), (unsupported, &known.last_good, &known));
    }
    let nameless = json!({"version": 1, "pools": [{"uid": "u", "selector": {}, "policy": {}}]});
    assert!(matches!(open(&nameless), Stored::Unreadable(_)));
}
