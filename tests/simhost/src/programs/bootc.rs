//! `bootc status`, `switch`, `upgrade` and `rollback`.

use std::fs::File;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::args::Args;
use super::{Exit, say};
use crate::process::Process;
use crate::registry::{self, Reference};
use crate::state::{Entry, Image, ImageFault, Origin, Staged, State};
use crate::store::{IN_SCRIPT, Session};
use crate::{policy, power, status};

const NO_SPACE: &str = "No space left on device (os error 28)";

enum Verb {
    Status,
    Change { change: Change, soft_reboot: Option<SoftReboot>, apply: bool },
}

enum Change {
    Switch(Origin),
    Upgrade { download_only: bool },
    FromDownloaded,
    Rollback,
}

#[derive(Clone, Copy, PartialEq)]
enum SoftReboot {
    Auto,
    Required,
}

pub fn run(session: &Session, args: &[String]) -> Result<()> {
    let options = session.state()?.options;
    if args == ["--version"] {
        say(format_args!("bootc {}", options.bootc_version.map(|number| number.to_string()).join(".")));
        return Ok(());
    }
    let verb = parse(args, options.has_old_bootc()).map_err(|error| Exit { code: 2, message: error.to_string() })?;
    // As under SELinux: not started by systemd, it runs a copy of itself from a /tmp that may forbid that.
    ensure!(std::env::var_os(IN_SCRIPT).is_none(), "Preparing for write: execve: Permission denied (os error 13)");
    let in_container = std::env::var_os("container").is_some();
    let Verb::Change { change, soft_reboot, apply } = verb else {
        return print_status(session, in_container);
    };
    ensure!(!in_container, "Detected container; this command requires a booted host system.");
    ensure!(!options.not_ostree, "This command requires an ostree-booted host system");
    ensure!(!options.read_only, "Remounting /sysroot read-write: Read-only file system");

    let sysroot = lock_sysroot(session)?;
    let pending = match change {
        Change::Switch(origin) => switch(session, origin).context("Switching")?,
        Change::Upgrade { download_only } => upgrade(session, download_only).context("Upgrading")?,
        Change::FromDownloaded => unlock(session).context("Upgrading").map(|()| true)?,
        Change::Rollback => rollback(session).context("Rollback").map(|()| true)?,
    };
    if pending && let Some(mode) = soft_reboot {
        prepare_soft_reboot(session, mode).context("Preparing soft reboot")?;
    }
    drop(sysroot);
    if pending && apply {
        super::systemctl::reboot(session, false, false)?;
        // bootc now waits to be killed.
        session.wait_while(|_, _| true)?;
    }
    Ok(())
}

fn lock_sysroot(session: &Session) -> Result<File> {
    if session.state()?.options.has_old_bootc() && session.is_sysroot_locked() {
        say("Waiting for sysroot lock...");
    }
    let lock = session.lock_sysroot()?;
    session.wait_while(|_, faults| faults.bootc_hangs)?;
    Ok(lock)
}

fn parse(args: &[String], old_bootc: bool) -> Result<Verb> {
    let (verb, rest) = args.split_first().context("a subcommand is required")?;
    let (known, recent): (&[&str], &[&str]) = match verb.as_str() {
        "status" => (&["--json", "--format=", "--format-version="], &[]),
        "switch" => (&["--quiet", "--apply", "--enforce-container-sigpolicy"], &["--soft-reboot="]),
        "upgrade" => (&["--quiet", "--apply"], &["--soft-reboot=", "--download-only", "--from-downloaded"]),
        "rollback" => (&["--apply"], &[]),
        _ => bail!("unrecognized subcommand '{verb}'"),
    };
    let args = Args::parse(rest, &[known, if old_bootc { &[] } else { recent }].concat())?;
    let download_only = args.has("--download-only");
    for other in ["--apply", "--from-downloaded"] {
        ensure!(!(download_only && args.has(other)), "the argument '--download-only' cannot be used with '{other}'");
    }
    let change = match (verb.as_str(), &args.operands[..]) {
        ("status", []) => {
            ensure!(
                args.value("--format").is_none_or(|format| format == "json")
                    && args.value("--format-version").is_none_or(|version| version == "1"),
                "only JSON of format version 1 is simulated"
            );
            return Ok(Verb::Status);
        }
        ("switch", [reference]) => Change::Switch(Origin {
            reference: (*reference).to_owned(),
            transport: "registry".to_owned(),
            // Not inherited: a switch without the flag drops the setting.
            enforce_sigpolicy: args.has("--enforce-container-sigpolicy"),
        }),
        ("upgrade", []) if args.has("--from-downloaded") => Change::FromDownloaded,
        ("upgrade", []) => Change::Upgrade { download_only },
        ("rollback", []) => Change::Rollback,
        (_, operands) => bail!("wrong number of arguments for '{verb}': {operands:?}"),
    };
    let soft_reboot = match args.value("--soft-reboot") {
        None => None,
        Some("auto") => Some(SoftReboot::Auto),
        Some("required") => Some(SoftReboot::Required),
        Some(other) => bail!("invalid value '{other}' for '--soft-reboot'"),
    };
    Ok(Verb::Change { change, soft_reboot, apply: args.has("--apply") })
}

fn print_status(session: &Session, in_container: bool) -> Result<()> {
    if in_container {
        say(status::of_no_host());
        return Ok(());
    }
    let _sysroot = lock_sysroot(session)?;
    let faults = session.store.faults()?;
    ensure!(!faults.status_fails, "Status: Loading sysroot: Input/output error");
    match faults.status_output {
        Some(text) => say(text),
        None => say(status::document(&session.state()?)),
    }
    Ok(())
}

/// Returns whether it staged anything.
fn switch(session: &Session, mut origin: Origin) -> Result<bool> {
    let state = session.state()?;
    origin.enforce_sigpolicy &= !state.options.composefs;
    if state.spec() == Some(&origin) {
        say("Image specification is unchanged.");
        return Ok(false);
    }
    let mark = |switch| {
        session.update(|state| {
            state.switch = switch;
            Ok(())
        })
    };
    mark(Some(Process::current()?))?;
    let staged = pull(session, &origin).and_then(|image| {
        ensure!(
            !state.options.composefs || state.entries().all(|entry| entry.image != image),
            "Target image has the same fs-verity digest as the existing deployment."
        );
        stage(session, origin, image, false)
    });
    mark(None)?;
    staged.map(|()| true)
}

/// Returns whether a deployment now waits for a reboot.
fn upgrade(session: &Session, download_only: bool) -> Result<bool> {
    let state = session.state()?;
    ensure!(
        !state.booted.layered_packages,
        "Deployment contains local rpm-ostree modifications; cannot upgrade via bootc"
    );
    let origin = state.spec().context("No image source specified")?.clone();
    let image = pull(session, &origin)?;
    if state.staged.is_some_and(|staged| staged.entry.image.digest == image.digest) {
        set_lock(session, download_only && !state.options.composefs)?;
        say("Staged update present, not changed.");
    } else if state.booted.image.digest == image.digest {
        say(format_args!("No changes in {}", origin.reference));
        return Ok(false);
    } else {
        stage(session, origin, image, download_only)?;
    }
    Ok(!download_only)
}

fn unlock(session: &Session) -> Result<()> {
    set_lock(session, false)?;
    say("Staged deployment will now be applied on reboot");
    Ok(())
}

fn set_lock(session: &Session, locked: bool) -> Result<()> {
    session.update(|state| {
        state.staged.as_mut().context("No staged deployment found")?.locked = locked;
        Ok(())
    })
}

fn pull(session: &Session, origin: &Origin) -> Result<Image> {
    session.wait_while(|_, faults| faults.hold_pulls || faults.bootc_hangs)?;
    let state = session.state()?;
    let fetch = || {
        ensure!(origin.transport == "registry", "no such image in {}", origin.transport);
        let reference = Reference::parse(&origin.reference)?;
        // Only the same reference finds it, and only its own manifest's digest vouches for it.
        let stored = state.stored.get(&origin.reference);
        let offline = state.options.bootc_version >= [1, 5, 0] && !state.options.composefs;
        if let Some(stored) = stored.filter(|stored| offline && stored.digest == reference.version) {
            return Ok(stored.clone());
        }
        let credentials = registry::host_credentials(&session.store.root(), &reference)?;
        let image = registry::pull(&reference, &state.options.architecture, credentials)?;
        ensure!(!session.store.faults()?.disk_full, "Writing content object: {NO_SPACE}");
        if origin.enforce_sigpolicy && stored != Some(&image) {
            policy::check(&session.store, &reference)?;
        }
        Ok(image)
    };
    fetch().context("Creating importer").context("Pulling")
}

fn stage(session: &Session, origin: Origin, image: Image, locked: bool) -> Result<()> {
    let reference = origin.reference.clone();
    session.update(|state| {
        state.stored.insert(reference.clone(), image.clone());
        state.last_serial += 1;
        let abandoned = state.abandoned.take();
        let copies = state.entries().chain(&abandoned).filter(|other| other.image.digest == image.digest);
        let entry = Entry {
            serial: state.last_serial,
            copy: copies.map(|other| other.copy + 1).max().unwrap_or(0),
            origin: Some(origin),
            image: image.clone(),
            // Whatever was layered is dropped without a word.
            layered_packages: false,
        };
        state.staged = Some(Staged { entry, locked });
        Ok(())
    })?;

    // Bound images come after staging, so their failure leaves the deployment behind.
    session.wait_while(|_, faults| faults.hold_bound_images || faults.bootc_hangs)?;
    ensure!(!session.store.faults()?.disk_full, "Staging: Pulling bound images: {NO_SPACE}");
    ensure!(
        image.fault != Some(ImageFault::BoundImageFails),
        "Staging: Pulling bound images: Failed to pull image: manifest unknown"
    );
    session.update(|state| {
        let used: Vec<_> = state.entries().filter_map(|entry| Some(entry.origin.as_ref()?.reference.clone())).collect();
        state.stored.retain(|reference, _| used.contains(reference));
        Ok(())
    })?;
    announce(session, &image)?;
    say(format_args!("Queued for next boot: {reference}\n  Digest: {}", image.digest));
    Ok(())
}

fn rollback(session: &Session) -> Result<()> {
    let (queued, image) = session.update(|state| {
        let entry = state.rollback.as_ref().context("No rollback available")?;
        ensure!(entry.origin.is_some(), "Rollback is not container image based");
        state.staged = None;
        state.rollback_queued = !state.rollback_queued;
        Ok((state.rollback_queued, entry.image.clone()))
    })?;
    announce(session, &image)?;
    say(if queued { "Next boot: rollback deployment" } else { "Next boot: current deployment" });
    Ok(())
}

fn prepare_soft_reboot(session: &Session, mode: SoftReboot) -> Result<()> {
    let capable = |state: &State| {
        let staged = state.staged.as_ref().map(|staged| &staged.entry);
        staged.filter(|entry| state.soft_reboot_capable(entry)).cloned()
    };
    session.update(|state| {
        let Some(entry) = capable(state) else {
            ensure!(mode == SoftReboot::Auto, "Soft reboot was required, but the deployment is not capable of it");
            return Ok(());
        };
        ensure!(!session.store.faults()?.soft_reboot_fails, "Soft reboot requires composefs");
        power::set_next_root(&session.store, state, Some(entry))
    })
}

/// Tells kured, and whoever watches `/ostree/bootc`. The composefs backend tells neither.
fn announce(session: &Session, image: &Image) -> Result<()> {
    if session.state()?.options.composefs {
        return Ok(());
    }
    let flag = format!("bootc: Reboot required for image: {}", image.digest);
    session.store.write_host_file("run/reboot-required", &flag)?;
    File::open(session.store.root().join("ostree/bootc"))
        .and_then(|dir| dir.set_modified(SystemTime::now()))
        .context("touching /ostree/bootc")
}
