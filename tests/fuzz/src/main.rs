//! libFuzzer's entry points, for the target that `FUZZ_TARGET` names. `run.sh` builds and starts this.

#![no_main]

use std::{env, fs, path::PathBuf, process, sync::LazyLock};

use bootc_model::image::Target;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        // `run.sh` reads the names from here.
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(2)
    })
});

fn plant_seeds() {
    let seeds = TARGET.seeds();
    let Some(corpus) = env::var_os("FUZZ_CORPUS").map(PathBuf::from) else { return };
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("FUZZ_CORPUS is a folder that we can write to");
    }
}

fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    TARGET.check(input);
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, limit: usize, chance: u32| {
    let damaged = TARGET.damage(&buffer[..size], chance.into(), |bytes| {
        let size = bytes.len();
        bytes.resize(size + 16, 0);
        let size = fuzzer_mutate(bytes, size, size + 16);
        bytes.truncate(size);
    });
    let size = damaged.len().min(limit);
    buffer[..size].copy_from_slice(&damaged[..size]);
    size
});
