//! The guest's disk: Debian with a simulated bootc, or Debian as a real bootc has installed it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use sha2::{Digest, Sha256};
use testbed::{FIRST_IMAGE, ImageSpec, Testbed, cache_dir};
use tokio::process::Command;

use crate::guest::{Boot, Forward, Guest, KERNEL_ARGUMENTS};
use crate::images::Images;
use crate::prepare::{REGISTRY, run, search_path};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/node");
/// Those of the sources that go into an installed disk.
const INPUTS: [&str; 5] = ["assemble.sh", "bootable.sh", "bootstrap.sh", "guest", "real"];
/// What a run needs of an installation.
const CACHED: [&str; 4] = ["disk", "loader", "os.tar.gz", "pause.tar"];

pub async fn simulated(testbed: &Testbed, dir: &Path) -> Result<Boot> {
    let booted = json!({"image": {
        "image": {"image": testbed.registry().tagged(FIRST_IMAGE), "transport": "registry"},
        "imageDigest": ImageSpec::new(FIRST_IMAGE).digest(),
        "version": FIRST_IMAGE,
    }});
    let status = json!({"booted": booted, "staged": null, "rollback": null, "rollbackQueued": false});
    let state = dir.join("files/var/lib/test-node");
    fs::create_dir_all(&state)?;
    fs::write(state.join("status.json"), status.to_string())?;
    assemble("simulated", &[(kubelet(testbed), "usr/local/bin/kubelet")], dir).await?;
    Ok(Boot::Direct)
}

/// Copies an installation from the cache into `dir`, and pushes its image.
pub async fn installed(testbed: &Testbed, bootc: &Path, forwards: &[Forward], dir: &Path) -> Result<Boot> {
    let programs = [(kubelet(testbed), "usr/local/bin/kubelet"), (bootc.to_owned(), "usr/bin/bootc")];
    let mut key = Sha256::new_with_prefix(install_command());
    for path in INPUTS.iter().map(|name| Path::new(SOURCES).join(name)) {
        hash_tree(&mut key, &path)?;
    }
    for (program, _) in &programs {
        key.update(run(Command::new("sha256sum").stdin(File::open(program)?)).await?);
    }
    let cached = cache_dir()?.join(format!("node-{:.12x}", key.finalize()));

    if !cached.exists() {
        let work = dir.with_file_name("installer");
        assemble("real", &programs, &work).await?;
        Images::push_first(testbed, &work).await?;
        install(forwards, &work).await?;
        let partial = tempfile::TempDir::with_prefix_in("node-partial-", cache_dir()?)?;
        copy(&work, partial.path()).await?;
        fs::rename(partial.path(), &cached).with_context(|| format!("creating {}", cached.display()))?;
        fs::remove_dir_all(work)?;
    }
    fs::create_dir_all(dir)?;
    copy(&cached, dir).await?;
    Images::push_first(testbed, dir).await?;
    Ok(Boot::Loader)
}

fn kubelet(testbed: &Testbed) -> PathBuf {
    testbed.control_plane().tools().path("kubelet")
}

/// Each of `programs` is a file here, and its path in the guest.
async fn assemble(variant: &str, programs: &[(PathBuf, &str)], dir: &Path) -> Result<()> {
    println!("\nMaking the guest's system. The first time, that downloads Debian.");
    for (source, path) in programs {
        let copy = dir.join("files").join(path);
        fs::create_dir_all(copy.parent().context("a program needs a directory")?)?;
        fs::copy(source, &copy).with_context(|| format!("copying {}", source.display()))?;
        fs::set_permissions(copy, fs::Permissions::from_mode(0o755))?;
    }
    let mut command = Command::new(Path::new(SOURCES).join("assemble.sh"));
    run(command.arg(variant).arg(dir).env("PATH", search_path())).await.map(drop)
}

/// Debian has no bootupd, with which bootc would install GRUB.
fn install_command() -> String {
    let arguments: Vec<_> = KERNEL_ARGUMENTS.split(' ').map(|argument| format!("--karg={argument}")).collect();
    format!(
        "bootc install to-filesystem --source-imgref=docker://{REGISTRY}/os:{FIRST_IMAGE} --bootloader=none {} /mnt",
        arguments.join(" ")
    )
}

/// Boots the system in `dir` as it is, has its bootc install the image of it, and makes the result `disk`.
async fn install(forwards: &[Forward], dir: &Path) -> Result<()> {
    println!("bootc installs it on an empty disk, in a guest. The disk is kept for the next run.");
    let mut format = Command::new("mkfs.ext4");
    format.args(["-q", "-E", "lazy_itable_init=0", "target", "6G"]).current_dir(dir).env("PATH", search_path());
    run(&mut format).await?;
    let mut guest = Guest::start(dir, Boot::Installer, forwards).await?;
    guest.booted().await?;
    guest.until("systemctl is-active test-node-network && mount /dev/vdb /mnt").await?;
    guest.run(&install_command()).await?;
    guest.run("umount --recursive /mnt").await?;
    Ok(fs::rename(dir.join("target"), dir.join("disk"))?)
}

async fn copy(from: &Path, to: &Path) -> Result<()> {
    run(Command::new("cp").arg("--sparse=always").args(CACHED.map(|name| from.join(name))).arg(to)).await.map(drop)
}

fn hash_tree(hash: &mut Sha256, path: &Path) -> Result<()> {
    hash.update(path.strip_prefix(SOURCES)?.as_os_str().as_encoded_bytes());
    if path.is_file() {
        hash.update(fs::read(path)?);
        return Ok(());
    }
    let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| hash_tree(hash, entry))
}
