//! Services and timers: their states, and the detached supervisor that runs each one.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::journal;
use crate::process::Process;
use crate::programs;
use crate::state::{Phase, State};
use crate::store::{IN_SCRIPT, Session, Store};
use crate::unit_file::{self, UnitFile};

/// The `argv[0]` of a supervisor.
pub const SUPERVISOR: &str = "simhost-unit";

/// systemd's default for `TimeoutStopSec=`.
const STOP_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Service {
    pub kind: Kind,
    /// `ExecStart=`, then every `ExecStartPost=`.
    pub start: Vec<Exec>,
    pub stop_post: Vec<Exec>,
    pub remain_after_exit: bool,
    pub start_timeout: Option<Duration>,
    pub by_hand: bool,
    /// It is forgotten even if it fails.
    pub collect: bool,
    /// The file that takes its standard output in place of the journal.
    pub output: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Kind {
    /// A transient unit, which counts as starting while its commands run.
    #[default]
    Oneshot,
    /// A shell script, which counts as active while it runs in `directory`.
    Simple {
        directory: PathBuf,
    },
    Timer {
        delay: Duration,
        starts: Box<UnitFile>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exec {
    pub program: String,
    pub args: Vec<String>,
    /// The command had a `-` in front.
    pub may_fail: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unit {
    service: Service,
    pub invocation: String,
    pub activity: Activity,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    Starting { supervisor: Process },
    Exited,
    Stopping { supervisor: Process },
    Failed,
}

/// systemd's `Result`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Success,
    ExitCode,
    Signal,
    Timeout,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::ExitCode => "exit-code",
            Self::Signal => "signal",
            Self::Timeout => "timeout",
        }
    }
}

impl Unit {
    fn new(service: Service, activity: Activity, outcome: Outcome) -> Self {
        let invocation = format!("{:032x}", rand::random::<u128>());
        Self { service, invocation, activity, outcome }
    }

    /// One of the image's own services, which has run and failed.
    pub fn failed() -> Self {
        Self::new(Service::default(), Activity::Failed, Outcome::ExitCode)
    }

    /// Whether this unit runs a switch, or still cleans up after one that did not succeed.
    pub fn is_switching(&self) -> bool {
        let busy = match self.activity {
            Activity::Starting { .. } => true,
            Activity::Stopping { .. } => self.outcome != Outcome::Success,
            Activity::Exited | Activity::Failed => false,
        };
        busy && self
            .service
            .start
            .first()
            .is_some_and(|exec| exec.program == "bootc" && exec.args.first().is_some_and(|verb| verb == "switch"))
    }

    /// systemd's `ActiveState` and `SubState`.
    pub fn states(&self) -> (&'static str, &'static str) {
        match (self.activity, &self.service.kind) {
            (Activity::Starting { .. }, Kind::Oneshot) => ("activating", "start"),
            (Activity::Starting { .. }, Kind::Simple { .. }) => ("active", "running"),
            (Activity::Starting { .. }, Kind::Timer { .. }) => ("active", "waiting"),
            (Activity::Exited, Kind::Timer { .. }) => ("active", "elapsed"),
            (Activity::Exited, _) => ("active", "exited"),
            (Activity::Stopping { .. }, _) => ("deactivating", "stop-post"),
            (Activity::Failed, _) => ("failed", "failed"),
        }
    }

    pub fn supervisor(&self) -> Option<Process> {
        match self.activity {
            Activity::Starting { supervisor } | Activity::Stopping { supervisor } => Some(supervisor),
            Activity::Exited | Activity::Failed => None,
        }
    }

    /// Call it within an update, so that no process dies halfway through one of its own.
    pub fn kill(&self) -> Result<()> {
        self.supervisor().map_or(Ok(()), Process::kill_group)
    }
}

/// Starts a unit. The supervisor ends when the unit has started, and succeeds if the unit did.
pub fn start(session: &Session, name: &str, service: Service) -> Result<Child> {
    for exec in service.start.iter().chain(&service.stop_post) {
        programs::resolve(&session.store, &exec.program)?;
    }
    session.update(|state| {
        ensure!(state.phase == Phase::Up, "Transaction for {name}/start is destructive");
        ensure!(!state.units.contains_key(name), "Unit {name} was already loaded or has a fragment file");
        let (child, supervisor) = spawn_supervisor(&session.store, name, &service)?;
        let unit = Unit::new(service, Activity::Starting { supervisor }, Outcome::Success);
        state.units.insert(name.to_owned(), unit);
        Ok(child)
    })
}

/// Starts a unit from its file, unless its condition fails. Call it within an update.
pub fn activate(store: &Store, state: &mut State, file: &UnitFile) -> Result<()> {
    if state.phase == Phase::Up && file.condition_holds() {
        let (mut child, supervisor) = spawn_supervisor(store, &file.name, &file.service)?;
        let unit = Unit::new(file.service.clone(), Activity::Starting { supervisor }, Outcome::Success);
        state.units.insert(file.name.clone(), unit);
        // Whoever boots a host lives long, and would collect zombies.
        std::thread::spawn(move || child.wait());
    }
    Ok(())
}

/// Kills a unit's processes and starts its `ExecStopPost=` commands, unless it is at rest.
///
/// Those get a supervisor of their own, so a stop goes through even if whoever asked for it dies.
pub fn stop(store: &Store, name: &str, unit: &mut Unit) -> Result<Option<Child>> {
    match unit.activity {
        Activity::Failed => return Ok(None),
        // For a oneshot, unlike a daemon, systemd counts death by its own SIGTERM as a failure.
        Activity::Starting { .. } if matches!(unit.service.kind, Kind::Oneshot) => unit.outcome = Outcome::Signal,
        Activity::Starting { .. } | Activity::Exited | Activity::Stopping { .. } => {}
    }
    unit.kill()?;
    let (child, supervisor) = spawn_supervisor(store, name, &unit.service)?;
    unit.activity = Activity::Stopping { supervisor };
    Ok(Some(child))
}

fn spawn_supervisor(store: &Store, name: &str, service: &Service) -> Result<(Child, Process)> {
    let child = store
        .command(&store.exe(), service.by_hand)
        .arg0(SUPERVISOR)
        .arg(name)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // A group of its own outlives the caller's, and is killed as one.
        .process_group(0)
        .spawn()
        .with_context(|| format!("starting the supervisor of {name}"))?;
    let process = Process::find(child.id())?;
    Ok((child, process))
}

/// The supervisor's `main`. It fails if the unit does.
pub fn supervise(store: Store, by_hand: bool, name: &str) -> Result<()> {
    let me = Process::current()?;
    // The lock is free only once our parent has recorded us, or has died without doing so.
    let (unit, boot) = store.update(|state| Ok((own_unit(state, name, me)?.clone(), state.boots)))?;
    let session = Session::begin(store, by_hand)?;
    let run = Run { session: &session, name, unit: &unit, boot };

    let mut outcome = unit.outcome;
    if matches!(unit.activity, Activity::Starting { .. }) {
        if let Kind::Timer { delay, starts } = &unit.service.kind {
            std::thread::sleep(*delay);
            session.update(|state| activate(&session.store, state, starts))?;
        }
        outcome = run.all(&unit.service.start, unit.service.start_timeout);
        let remains = outcome == Outcome::Success && unit.service.remain_after_exit;
        session.update(|state| {
            let unit = own_unit(state, name, me)?;
            unit.outcome = outcome;
            unit.activity = if remains { Activity::Exited } else { Activity::Stopping { supervisor: me } };
            Ok(())
        })?;
        if remains {
            return Ok(());
        }
    }

    let cleanup = run.all(&unit.service.stop_post, Some(STOP_TIMEOUT));
    if outcome == Outcome::Success {
        outcome = cleanup;
    }
    session.update(|state| {
        let unit = own_unit(state, name, me)?;
        if outcome == Outcome::Success || unit.service.collect {
            state.units.remove(name);
            return Ok(());
        }
        (unit.activity, unit.outcome) = (Activity::Failed, outcome);
        let remark = format!("{name}: Failed with result '{}'.", outcome.name());
        journal::write(&session.store, boot, name, None, &remark)
    })?;
    ensure!(outcome == Outcome::Success, "{name} failed");
    Ok(())
}

fn own_unit<'a>(state: &'a mut State, name: &str, me: Process) -> Result<&'a mut Unit> {
    let unit = state.units.get_mut(name).filter(|unit| unit.supervisor() == Some(me));
    unit.with_context(|| format!("{name} is not this supervisor's"))
}

/// One invocation of a unit.
struct Run<'a> {
    session: &'a Session,
    name: &'a str,
    unit: &'a Unit,
    boot: u32,
}

impl Run<'_> {
    /// Runs commands in turn, up to the first failure that counts.
    fn all(&self, commands: &[Exec], timeout: Option<Duration>) -> Outcome {
        let began = Instant::now();
        for exec in commands {
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()));
            let outcome = self.one(exec, left).unwrap_or_else(|error| {
                self.print(&format!("Failed at step EXEC spawning {}: {error:#}", exec.program));
                Outcome::ExitCode
            });
            if outcome == Outcome::Timeout || (outcome != Outcome::Success && !exec.may_fail) {
                return outcome;
            }
        }
        Outcome::Success
    }

    fn one(&self, exec: &Exec, timeout: Duration) -> Result<Outcome> {
        let store = &self.session.store;
        let (output, writer) = std::io::pipe()?;
        let stdout: Stdio = match &self.unit.service.output {
            Some(path) => std::fs::File::create(path)?.into(),
            None => writer.try_clone()?.into(),
        };
        let mut child = self.command(exec)?.args(&exec.args).stdout(stdout).stderr(writer).spawn()?;
        let (closed, on_close) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                BufReader::new(output).lines().map_while(Result::ok).for_each(|line| self.print(&line));
                drop(closed);
            });
            if on_close.recv_timeout(timeout) == Err(mpsc::RecvTimeoutError::Timeout) {
                // Within an update for the same reason as `Unit::kill`, but even if that fails.
                if store.update(|_| Ok(child.kill()?)).is_err() {
                    child.kill()?;
                }
                child.wait()?;
                return Ok(Outcome::Timeout);
            }
            Ok(match child.wait()?.code() {
                Some(0) => Outcome::Success,
                Some(_) => Outcome::ExitCode,
                None => Outcome::Signal,
            })
        })
    }

    fn command(&self, exec: &Exec) -> Result<Command> {
        let Session { store, by_hand, .. } = self.session;
        let Kind::Simple { directory } = &self.unit.service.kind else {
            return Ok(store.command(&programs::resolve(store, &exec.program)?, *by_hand));
        };
        exec.args.iter().try_for_each(|script| unit_file::check_script(&directory.join(script)))?;
        let mut shell = store.command(unit_file::SHELL.as_ref(), *by_hand);
        shell.current_dir(directory).env(IN_SCRIPT, "1");
        Ok(shell)
    }

    fn print(&self, message: &str) {
        // A supervisor has nowhere but the journal to say that the journal failed.
        let _ = journal::write(&self.session.store, self.boot, self.name, Some(&self.unit.invocation), message);
    }
}
