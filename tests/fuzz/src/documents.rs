//! The properties of the JSON that we read from the cluster and the host.

use std::fmt::Debug;

use bootc_agent_rules::host::{AuthFiles, AuthText, Status};
use bootc_model::{
    image::{PinnedImage, digest_in},
    pool::Pool,
    record::Record,
    slot::Slot,
    stored::{self, Stored},
    targets::Targets,
};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    scene::{Scene, TIMES},
    words::assert_opens_as_it_says,
};

const RECORDS: &str = include_str!("../../../shared/tests/formats/1/records.jsonl");

pub fn assert_reads_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    assert_eq!(&serde_json::from_str::<T>(&serde_json::to_string(value).unwrap()).unwrap(), value);
}

/// Parses a stored document, which must then survive being stored.
fn open<T: Serialize + DeserializeOwned + PartialEq + Debug>(text: &str) -> Stored<T> {
    let found = Stored::parse(Some(text));
    match &found {
        Stored::Present(document) => assert_eq!(Stored::parse(Some(&stored::to_json(document))), found),
        Stored::Unreadable(problem) => assert_is_a_line(&problem.to_string()),
        Stored::Absent => panic!("damage was taken for no document at all"),
    }
    found
}

pub fn assert_is_a_line(text: &str) {
    assert!(text.chars().count() <= 1024 && !text.contains(bootc_model::text::is_deceptive), "{text:?}");
}

/// The input's length picks the time: trying them all would cost more inputs than it gains.
fn some_time(input: &str) -> Timestamp {
    TIMES[[0, 0, 1, 2][input.len() / 8 % 4]]
}

/// Likewise, it picks one of the records, or none.
fn play_in_some_stage(scene: Scene, input: &str) {
    match RECORDS.lines().nth(input.len() % 8) {
        Some(record) => scene.with_record(record).play(some_time(input)),
        None => scene.play(some_time(input)),
    }
}

pub fn record(text: &str) -> bool {
    Scene::new().with_record(text).play(some_time(text));
    open::<Record>(text).present().is_some()
}

pub fn targets(text: &str) -> bool {
    // An entry that is not understood is never stored again as it is.
    let targets = match Stored::<Targets>::parse(Some(text)) {
        Stored::Present(held) if held.pools.iter().any(|pool| pool.unsupported.is_some()) => Stored::Present(held),
        _ => open(text),
    };
    for pool in targets.present().into_iter().flat_map(|targets| &targets.pools) {
        assert_opens_as_it_says(&pool.policy.windows, some_time(text));
    }
    let parsed = targets.present().is_some();
    play_in_some_stage(Scene { targets, ..Scene::new() }, text);
    parsed
}

pub fn slot(text: &str) -> bool {
    let Ok(mut slot) = serde_json::from_str::<Slot>(text) else { return false };
    assert!(!slot.duration.is_zero(), "its holder would renew without a pause");
    let scene = Scene::new();
    slot.id.uid.clone_from(&scene.slot.id.uid);
    play_in_some_stage(Scene { slot, ..scene }, text);
    true
}

pub fn pool(text: &str) -> bool {
    let Ok(pool) = serde_json::from_str::<Pool>(text) else { return false };
    let usable = pool.settings.is_ok();
    let mut scene = Scene { pool, ..Scene::new() };
    scene.targets = scene.coordinate(TIMES[0]);
    play_in_some_stage(scene, text);
    usable
}

pub fn status(text: &str) -> bool {
    let Ok(status) = Status::parse(text) else { return false };
    for deployment in [&status.booted, &status.staged, &status.rollback].into_iter().flatten() {
        let pinned = deployment.pinned();
        assert_is_a_line(&pinned);
        assert_is_a_line(deployment.version.as_deref().unwrap_or_default());
        // The coordinator knows what a node runs from this annotation alone.
        let reported = format!("registry.example/os@{}", digest_in(&pinned).expect("it names a digest"));
        assert!(deployment.runs(&reported.parse::<PinnedImage>().unwrap().into()));
    }
    play_in_some_stage(Scene { status, ..Scene::new() }, text);
    true
}

/// The host's own auth file: ours are added to it once, and it is given back as it would be without them.
pub fn auth(text: &str) -> bool {
    let login = json!({"auth": "ours"});
    let ours = AuthText(json!({"auths": {"registry.example": login}}).to_string());
    let file = Some(AuthText(text.to_owned()));
    for before in [AuthFiles { runtime: file.clone(), persistent: None }, AuthFiles { runtime: None, persistent: file }]
    {
        let image = format!("registry.example/team/os@sha256:{}", "a".repeat(64)).parse().unwrap();
        let Ok(runtime) = before.wanted(Some(&ours), &[&image]) else { return false };
        let merged: Value = serde_json::from_str(&runtime.as_ref().unwrap().0).unwrap();
        assert_eq!(merged["auths"]["registry.example"], login);
        let after = AuthFiles { runtime, ..before.clone() };
        let text = |files: &AuthFiles, ours| files.wanted(ours, &[&image]).map(|text| text.map(|text| text.0));
        assert_eq!(text(&after, Some(&ours)), text(&before, Some(&ours)), "the agent would write it for ever");
        assert_eq!(text(&after, None), text(&before, None));
    }
    true
}
