//! What `make fuzz` checks: for each parser, its seeds and what must hold for any input.

mod damage;
mod documents;
mod scene;
mod words;

use std::sync::OnceLock;

use rand::{SeedableRng, rngs::SmallRng};
use serde_json::Value;

pub struct Target {
    pub name: &'static str,
    /// JSON documents one after another, or else one input a line.
    seeds: &'static str,
    documents: OnceLock<Vec<Value>>,
    check: fn(&str) -> bool,
}

pub static TARGETS: [Target; 9] = [
    Target::new("record", include_str!("../../../shared/tests/formats/1/records.jsonl"), documents::record),
    Target::new("targets", include_str!("../../../shared/tests/formats/1/targets.json"), documents::targets),
    Target::new("slot", include_str!("../../../shared/tests/formats/1/slot.json"), documents::slot),
    Target::new("pool", include_str!("../seeds/pool.json"), documents::pool),
    Target::new("status", include_str!("../seeds/status.json"), documents::status),
    Target::new("auth", include_str!("../seeds/auth.json"), documents::auth),
    Target::new("ref", include_str!("../seeds/ref.txt"), words::reference),
    Target::new("window", include_str!("../seeds/window.json"), words::window),
    Target::new("duration", include_str!("../seeds/duration.txt"), words::duration),
];

impl Target {
    const fn new(name: &'static str, seeds: &'static str, check: fn(&str) -> bool) -> Self {
        Self { name, seeds, documents: OnceLock::new(), check }
    }

    /// Panics if a property does not hold, and says whether the input parsed. Every parser takes text.
    pub fn check(&self, input: &[u8]) -> bool {
        str::from_utf8(input).is_ok_and(self.check)
    }

    pub fn seeds(&self) -> Vec<String> {
        match self.documents() {
            [] => self.seeds.lines().map(str::to_owned).collect(),
            documents => documents.iter().map(Value::to_string).collect(),
        }
    }

    /// `input` with one change, which `chance` picks. `garble` changes bytes.
    pub fn damage(&self, input: &[u8], chance: u64, garble: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        damage::damage(input, self.documents(), &mut SmallRng::seed_from_u64(chance), garble)
    }

    fn documents(&self) -> &[Value] {
        self.documents.get_or_init(|| {
            let documents = serde_json::Deserializer::from_str(self.seeds).into_iter();
            if self.seeds.starts_with('{') { documents.map(Result::unwrap).collect() } else { Vec::new() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_holds_for_its_seeds_and_for_some_damage_to_them() {
        for target in &TARGETS {
            let seeds = target.seeds();
            seeds.iter().for_each(|seed| assert!(target.check(seed.as_bytes()), "this seed no longer parses: {seed}"));
            for (chance, seed) in (0..100).zip(seeds.iter().cycle()) {
                let cut = |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() * chance / 100);
                let input = target.damage(seed.as_bytes(), chance as u64, cut);
                println!("{}: {}", target.name, String::from_utf8_lossy(&input));
                target.check(&input);
            }
        }
    }
}
