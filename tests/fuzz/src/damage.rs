//! Damage that leaves JSON well-formed. Changed bytes alone would seldom get past the syntax.

use std::sync::LazyLock;

use rand::{RngExt, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

/// Values that can stand in for each other: the ends of each range, and the variants of each enum.
static FAMILIES: LazyLock<Vec<Vec<Value>>> = LazyLock::new(|| {
    let digests = ["a", "b", "c", "d"].map(|digit| format!("sha256:{}", digit.repeat(64)));
    let families = json!([
        [0, 1, -1, 127, 255, 1440, 2880, u16::MAX, i32::MAX, u32::MAX, i64::MAX, i64::MIN, u64::MAX, 0.5],
        [true, false],
        [null, "", " ", "\n", "é", [], {}],
        [
            "2027-01-01T00:00:00Z",
            "2027-01-01T00:10:00.999999999Z",
            "2027-03-28T01:00:00Z",
            "1970-01-01T00:00:00Z",
            "1969-12-31T23:59:59.5Z",
            jiff::Timestamp::MIN,
            jiff::Timestamp::MAX,
        ],
        digests,
        digests.iter().map(|digest| format!("registry.example/os@{digest}")).collect::<Vec<_>>(),
        ["Updated", "Failed", "Declined"],
        ["update", "join"],
        ["Paused", "Halted", "Invalid", "TooYoung", "Unapproved", "OtherPools", "Canary", "Active"],
        ["Retry", "Fail", "Force", "Evict", "Skip"],
        ["In", "NotIn", "Exists", "DoesNotExist"],
        ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia", "Antarctica/Troll", "UTC"],
    ]);
    serde_json::from_value(families).expect("each family is a list")
});

/// `donors` are whole documents, whose parts may be grafted on.
pub fn damage(input: &[u8], donors: &[Value], random: &mut SmallRng, garble: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (Ok(mut document), Some(donor), 1..) =
        (serde_json::from_slice::<Value>(input), donors.choose(random), random.random_range(0..8))
    else {
        let mut bytes = input.to_vec();
        garble(&mut bytes);
        return bytes;
    };
    let (place, donors_place) = (some_place(&document, random), some_place(donor, random));
    match (random.random_range(0..8), document.pointer_mut(&place)) {
        (0, _) => put(&mut document, &place, None),
        (1, _) => put(&mut document, &donors_place, donor.pointer(&donors_place).cloned()),
        (2, Some(value)) => *value = stand_in(&Value::Null, random),
        (3..6, Some(Value::String(text))) => {
            let mut bytes = text.clone().into_bytes();
            garble(&mut bytes);
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
        (_, Some(value)) => *value = stand_in(value, random),
        (_, None) => {}
    }
    document.to_string().into_bytes()
}

/// Another of the value's family. One with none, or a null, gets any.
fn stand_in(value: &Value, random: &mut SmallRng) -> Value {
    let is_kin = |other: &Value| !value.is_null() && (other == value || (other.is_number() && value.is_number()));
    let family = FAMILIES.iter().find(|family| family.iter().any(is_kin)).or_else(|| FAMILIES.choose(random));
    family.and_then(|family| family.choose(random)).cloned().unwrap_or_default()
}

/// A JSON pointer to any of the values in `document`.
fn some_place(document: &Value, random: &mut SmallRng) -> String {
    let mut places = vec![(String::new(), document)];
    let mut next = 0;
    while let Some((path, value)) = places.get(next).cloned() {
        let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
        let members = value.as_object().into_iter().flatten().map(|(key, value)| (escaped(key), value));
        let items = value.as_array().into_iter().flatten().enumerate().map(|(index, value)| (index.to_string(), value));
        places.extend(members.chain(items).map(|(key, value)| (format!("{path}/{key}"), value)));
        next += 1;
    }
    places.swap_remove(random.random_range(0..next)).0
}

/// Adds a value or removes one, if `document` has such a place.
fn put(document: &mut Value, place: &str, value: Option<Value>) {
    let change = json!([{"op": if value.is_some() { "add" } else { "remove" }, "path": place, "value": value}]);
    let patch: json_patch::Patch = serde_json::from_value(change).expect("the place is a JSON pointer");
    _ = json_patch::patch(document, &patch);
}
