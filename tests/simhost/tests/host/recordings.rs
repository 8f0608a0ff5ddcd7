//! The simulated host against a real one: `make test-node` recorded what was run there, and what bootc then said.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::registry::Mode;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../node/recordings");

#[test]
fn the_simulated_host_says_what_a_real_one_said_after_each_step() {
    let mut files: Vec<_> = fs::read_dir(RECORDINGS).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    assert!(!files.is_empty(), "there are no recordings");
    let mut replay = Replay { f: Fixture::new(), references: BTreeMap::new() };
    let (mut real_names, mut simulated_names) = (Names::default(), Names::default());
    let mut differences = Vec::new();
    for file in files {
        let recording: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        recording["after"].as_array().unwrap().iter().for_each(|event| replay.play(event));
        let status = serde_json::from_str(&replay.f.ok("bootc status --json --format-version 1")).unwrap();
        let mut real = real_names.fields(&recording["status"]);
        let mut simulated = simulated_names.fields(&status);
        real.insert("/run/reboot-required".into(), recording["rebootRequired"].clone());
        simulated.insert("/run/reboot-required".into(), replay.f.has("run/reboot-required").into());

        let name = file.file_name().unwrap().display();
        let show = |value: Option<&Value>| value.map_or("absent".to_owned(), Value::to_string);
        for path in real.keys().chain(simulated.keys().filter(|path| !real.contains_key(*path))) {
            let (real, simulated) = (show(real.get(path)), show(simulated.get(path)));
            if real != simulated {
                differences.push(format!("{name}: {path} is {real} on the real host, and {simulated} here"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

struct Replay {
    f: Fixture,
    /// By `{name}`, as commands have them.
    references: BTreeMap<String, String>,
}

impl Replay {
    fn play(&mut self, event: &Value) {
        let (kind, detail) = event.as_object().unwrap().iter().next().unwrap();
        match kind.as_str() {
            "pushed" => self.push(detail),
            "registryUp" => self.f.registry.set_mode(if detail == true { Mode::Open } else { Mode::Failing(503) }),
            "ran" if detail == "systemctl reboot" => drop(self.f.reboot()),
            "ran" => drop(self.f.ok(&self.command(detail))),
            "failed" => self.f.fails(&self.command(detail), 1, "error: "),
            _ => panic!("unknown event {event}"),
        }
    }

    fn push(&mut self, os: &Value) {
        let name = os["name"].as_str().unwrap();
        let mut labels = vec![("kernel", "next")];
        // The other faults are in units, which bootc does not see.
        labels.extend(os["fault"].as_str().filter(|&fault| fault == "bound-image-fails").map(|fault| ("fault", fault)));
        let image = self.f.registry.image(name, &labels);
        let reference = if os["index"] == true { self.f.registry.index(&image, "amd64") } else { image };
        self.references.insert(format!("{{{name}}}"), reference);
    }

    fn command(&self, line: &Value) -> String {
        let words = line.as_str().unwrap().split(' ');
        words.map(|word| self.references.get(word).map_or(word, String::as_str)).collect::<Vec<_>>().join(" ")
    }
}

/// The two hosts have different images, so each digest is replaced by a name that says where it was first seen.
#[derive(Default)]
struct Names(BTreeMap<String, String>);

impl Names {
    /// Every value of a status, by its path.
    fn fields(&mut self, document: &Value) -> BTreeMap<String, Value> {
        for entry in ["booted", "staged", "rollback"].map(|entry| &document["status"][entry]) {
            let Some(version) = entry["image"]["version"].as_str() else { continue };
            let mut name = |value: &Value, what: &str| {
                let key = value.as_str().unwrap().rsplit('@').next().unwrap().to_owned();
                self.0.entry(key).or_insert(format!("the {what} of {version}"));
            };
            name(&entry["image"]["imageDigest"], "manifest");
            // The real host was installed by tag, and the simulated one by digest.
            name(&entry["image"]["image"]["image"], if version == "v1" { "manifest" } else { "index" });
            name(&entry["ostree"]["checksum"], "commit");
        }
        let mut fields = BTreeMap::new();
        self.flatten(String::new(), document, &mut fields);
        fields
    }

    fn flatten(&self, path: String, value: &Value, fields: &mut BTreeMap<String, Value>) {
        if let Some(members) = value.as_object() {
            return members.iter().for_each(|(key, member)| self.flatten(format!("{path}/{key}"), member, fields));
        }
        let name = value.as_str().and_then(|text| self.0.get(text.rsplit('@').next()?));
        fields.insert(path, name.map_or_else(|| value.clone(), |name| json!(name)));
    }
}
