//! Shutting down and booting: where a staged deployment is applied, or lost.

use std::fs;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::etc::{self, Saved};
use crate::events::HostEventKind;
use crate::journal;
use crate::state::{Entry, ImageFault, Phase, State};
use crate::store::{Store, unless_absent};
use crate::units::{self, Unit};
use crate::{unit_file, update_timer};

const NEXT_ROOT: &str = "run/nextroot";
const FINALIZE_UNIT: &str = "ostree-finalize-staged.service";
const BOOT_COMPLETE_UNIT: &str = "ostree-boot-complete.service";
const FINALIZE_ERROR: &str = "Installing kernel: Copying initramfs.img: No space left on device";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Power {
    Up(Boot),
    /// A reboot was asked for. Commands still work, but no unit starts.
    ShuttingDown,
    Off,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Boot {
    pub boot_id: String,
    /// Since the kernel started.
    pub soft_reboots: u32,
    /// False on an image with the `not-ready` fault.
    pub kubelet_runs: bool,
    /// True on an image with the `crashes-pods` fault.
    pub pods_crash: bool,
    /// The image's, if it has an unusual one.
    pub kubelet_version: Option<String>,
}

pub fn of(state: &State) -> Power {
    match state.phase {
        Phase::Up => Power::Up(Boot {
            boot_id: state.boot_id.clone(),
            soft_reboots: state.soft_reboots,
            kubelet_runs: state.kubelet_runs(),
            kubelet_version: state.booted.image.kubelet.clone(),
            pods_crash: state.booted.image.fault == Some(ImageFault::CrashesPods),
        }),
        Phase::ShuttingDown { .. } => Power::ShuttingDown,
        Phase::Off { .. } => Power::Off,
    }
}

/// Prepares `/run/nextroot`, or with `None` removes it.
pub fn set_next_root(store: &Store, state: &mut State, entry: Option<Entry>) -> Result<()> {
    let path = store.root().join(NEXT_ROOT);
    match entry {
        Some(_) => fs::create_dir_all(path)?,
        None => unless_absent(fs::remove_dir_all(path))?,
    }
    state.next_root = entry;
    Ok(())
}

/// The reboot is a soft one if `soft` asks for that, or if `/run/nextroot` is prepared.
pub fn request_reboot(store: &Store, state: &mut State, soft: bool, by_hand: bool) -> Result<()> {
    ensure!(!state.is_off(), "the host is off");
    if state.phase == Phase::Up {
        state.phase = Phase::ShuttingDown { soft: soft || state.next_root.is_some() };
        store.log(HostEventKind::RebootRequested { by_hand })?;
    }
    Ok(())
}

pub fn shut_down(store: &Store) -> Result<()> {
    let stopping = store.update(|state| {
        match state.phase {
            Phase::Off { .. } => return Ok(Vec::new()),
            Phase::Up => state.phase = Phase::ShuttingDown { soft: false },
            Phase::ShuttingDown { .. } => {}
        }
        store.end_epoch(state)?;
        state.units.iter_mut().map(|(name, unit)| units::stop(store, name, unit)).collect()
    })?;
    for mut supervisor in stopping.into_iter().flatten() {
        supervisor.wait()?;
    }
    store.update(|state| {
        // The power may have been cut meanwhile.
        let Phase::ShuttingDown { soft } = state.phase else {
            return Ok(());
        };
        let soft = finalize(store, state, soft)?;
        go_off(store, state, soft)
    })
}

/// Chooses the deployment to boot next, and returns whether the reboot is still a soft one.
fn finalize(store: &Store, state: &mut State, soft: bool) -> Result<bool> {
    let next = if soft {
        // The lock has no say here.
        state.next_root.clone()
    } else {
        state.staged.clone().filter(|staged| !staged.locked).map(|staged| staged.entry)
    };
    let Some(next) = next else {
        return Ok(soft);
    };
    state.staged = None;
    if next.image.fault == Some(ImageFault::FinalizeFails) {
        journal::write(store, state.boots, FINALIZE_UNIT, None, &format!("error: {FINALIZE_ERROR}"))?;
        state.finalize_error = Some(FINALIZE_ERROR.to_owned());
        return Ok(false);
    }
    state.finalized = Some(next);
    Ok(soft)
}

pub fn cut(store: &Store) -> Result<()> {
    store.update(|state| go_off(store, state, false))
}

fn go_off(store: &Store, state: &mut State, soft: bool) -> Result<()> {
    if !state.is_off() {
        store.log(HostEventKind::Down)?;
    }
    state.phase = Phase::Off { soft };
    store.end_epoch(state)?;
    state.units.values().try_for_each(Unit::kill)?;
    // systemd carries failed units over a soft reboot, and ostree keeps what is staged in /run.
    state.units.retain(|_, unit| soft && unit.supervisor().is_none());
    if !soft && let Some(staged) = state.staged.take() {
        state.abandoned = Some(staged.entry);
    }
    set_next_root(store, state, None)
}

pub fn boot(store: &Store) -> Result<Power> {
    store.update(|state| {
        if let Phase::Off { soft } = state.phase
            && !store.faults()?.hold_boot
            && next_deployment(state, soft).image.fault != Some(ImageFault::NoBoot)
        {
            enter_next_deployment(store, state, soft)?;
            start_userspace(store, state, soft)?;
        }
        Ok(of(state))
    })
}

/// Makes the next boot a full one into the deployment that last ran.
pub fn choose_previous(store: &Store) -> Result<()> {
    store.update(|state| {
        ensure!(state.is_off(), "the host is not off");
        go_off(store, state, false)?;
        if let Some(abandoned) = state.finalized.take() {
            etc::save(store, Saved::Of(&abandoned))?;
            state.rollback = Some(abandoned);
        }
        state.rollback_queued = false;
        Ok(())
    })
}

fn next_deployment(state: &State, soft: bool) -> &Entry {
    // A queued rollback is the boot loader's business, which a soft reboot skips.
    let queued = state.rollback.as_ref().filter(|_| state.rollback_queued && !soft);
    state.finalized.as_ref().or(queued).unwrap_or(&state.booted)
}

fn enter_next_deployment(store: &Store, state: &mut State, soft: bool) -> Result<()> {
    let next = next_deployment(state, soft).clone();
    if next.serial != state.booted.serial {
        etc::save(store, Saved::Of(&state.booted))?;
        // A new deployment takes over today's /etc; an earlier one comes back with its own.
        if state.finalized.take().is_none() {
            etc::restore(store, Saved::Of(&next))?;
        }
        state.rollback = Some(std::mem::replace(&mut state.booted, next));
        state.rollback_queued = false;
    }
    if state.options.transient_etc {
        etc::restore(store, Saved::Installed)?;
    }
    Ok(())
}

fn start_userspace(store: &Store, state: &mut State, soft: bool) -> Result<()> {
    // A unit that cannot be simulated keeps the host off, which no test can overlook.
    let timers = unit_file::enabled_timers(store)?;
    if soft {
        state.soft_reboots += 1;
    } else {
        start_kernel(store, state)?;
    }
    update_timer::load(store, state)?;
    state.phase = Phase::Up;
    state.userspace_started = Timestamp::now().as_second();

    let faults = store.faults()?;
    let saved = state.finalize_error.take().filter(|_| faults.finalize_error_saved);
    let complaint = saved
        .map(|cause| format!("error: {FINALIZE_UNIT} failed on previous boot: {cause}"))
        .or_else(|| faults.boot_complete_fails.then(|| "error: Remounting /boot: Invalid argument".to_owned()));
    if let Some(complaint) = complaint {
        let unit = Unit::failed();
        journal::write(store, state.boots, BOOT_COMPLETE_UNIT, Some(&unit.invocation), &complaint)?;
        state.units.insert(BOOT_COMPLETE_UNIT.to_owned(), unit);
    }
    timers.iter().try_for_each(|timer| units::activate(store, state, timer))?;
    store.log(HostEventKind::Booted { boot_id: state.boot_id.clone(), soft })
}

fn start_kernel(store: &Store, state: &mut State) -> Result<()> {
    state.boots += 1;
    state.soft_reboots = 0;
    state.boot_id = format!("{:032x}", rand::random::<u128>());
    for dash in [8, 13, 18, 23] {
        state.boot_id.insert(dash, '-');
    }
    store.write_host_file("proc/sys/kernel/random/boot_id", &format!("{}\n", state.boot_id))?;
    let run = store.root().join("run");
    unless_absent(fs::remove_dir_all(&run))?;
    fs::create_dir_all(run.join("ostree"))?;
    if !state.options.composefs && !state.options.not_ostree {
        store.write_host_file("run/ostree-booted", "")?;
    }
    if state.options.volatile_journal {
        journal::clear(store)?;
    }
    Ok(())
}
