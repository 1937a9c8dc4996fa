//! The command's parent, and the first process of its sandbox.
//!
//! It holds no token. It starts the command, passes signals on, meters the tree, and takes the tree down
//! when the command ends or the launcher goes away. It also makes sockets for the launcher: a socket stays
//! in the network namespace in which it was made.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use keyleash_sdk::SandboxLimits;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::table::{self, Process};
use super::terminal::PASSED_SIGNALS;
use super::{Ending, Invocation};
use crate::sandbox::channel::Channel;

const METER_INTERVAL: Duration = Duration::from_millis(50);
/// The unit of `/proc`, whatever the kernel's own rate.
const TICKS_PER_SECOND: u64 = 100;

#[derive(Serialize, Deserialize)]
pub enum Order {
    MakeTcpSocket,
    MakeUdpSocket,
    #[cfg(target_os = "linux")]
    MakeNetlinkSocket,
    /// With the command's standard input, output and error attached.
    Start(Invocation, SandboxLimits),
    Signal(i32),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready,
    /// With the socket attached.
    Socket,
    Ended(Ending),
}

pub async fn run() -> Result<()> {
    withhold_inherited_files()?;
    crate::process::forbid_core_dumps()?;
    // In a sandbox it leads a session already.
    let _ = process::setsid();
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    // The command shares this process group, and what is meant for it must not end its keeper.
    for passed in PASSED_SIGNALS {
        drop(signal(SignalKind::from_raw(passed.as_raw()))?);
    }

    let mut launcher = Channel::to_parent()?;
    launcher.send(&Report::Ready, &[]).await?;
    let ending = keep(&mut launcher).await;
    // In a sandbox the kernel does this when the first process exits.
    if !in_sandbox() {
        kill_descendants();
    }
    if let Ok(Some(ending)) = &ending {
        launcher.send(&Report::Ended(ending.clone()), &[]).await?;
    }
    #[cfg(not(target_os = "linux"))]
    process::kill_current_process_group(Signal::KILL)?;
    ending.map(drop)
}

/// Returns when the command has ended, or with none when the launcher has gone.
async fn keep(launcher: &mut Channel) -> Result<Option<Ending>> {
    let mut child_changed = signal(SignalKind::child())?;
    let mut meter = tokio::time::interval(METER_INTERVAL);
    let mut command = None;
    let mut limits = SandboxLimits::default();
    loop {
        tokio::select! {
            order = launcher.receive() => match order? {
                None => return Ok(None),
                Some(Order::MakeTcpSocket) => send_socket(launcher, AddressFamily::INET, SocketType::STREAM).await?,
                Some(Order::MakeUdpSocket) => send_socket(launcher, AddressFamily::INET, SocketType::DGRAM).await?,
                #[cfg(target_os = "linux")]
                Some(Order::MakeNetlinkSocket) => send_socket(launcher, AddressFamily::NETLINK, SocketType::RAW).await?,
                Some(Order::Signal(number)) => pass_signal(number, command),
                Some(Order::Start(invocation, its_limits)) => {
                    limits = its_limits;
                    cap_forks(&limits)?;
                    match start(&invocation, launcher.take_stdio()?) {
                        Ok(started) => command = Some(started),
                        Err(error) => return Ok(Some(not_started(&error))),
                    }
                }
            },
            _ = child_changed.recv() => {
                if let Some(status) = reap(command) {
                    return Ok(Some(Ending { status, cause: None }));
                }
            }
            _ = meter.tick(), if limits != SandboxLimits::default() => {
                if let Some(excess) = excess(&limits) {
                    return Ok(Some(Ending::stopped(&excess)));
                }
            }
        }
    }
}

fn in_sandbox() -> bool {
    process::getpid().is_init()
}

/// A file or socket that the user's shell left open would be a way out.
fn withhold_inherited_files() -> io::Result<()> {
    for entry in std::fs::read_dir("/dev/fd")? {
        let Some(number @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        #[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
        // SAFETY: it is listed as open, and nothing else runs that could close it.
        let file = unsafe { BorrowedFd::borrow_raw(number) };
        fcntl_setfd(file, FdFlags::CLOEXEC)?;
    }
    Ok(())
}

/// Holds a fork bomb between two readings of the meter. The kernel exempts root.
fn cap_forks(limits: &SandboxLimits) -> io::Result<()> {
    let Some(processes) = limits.processes.filter(|_| in_sandbox()) else { return Ok(()) };
    let allowed = process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
    let cap = Some(allowed.min(processes.saturating_mul(2).saturating_add(16)));
    Ok(process::setrlimit(Resource::Nproc, Rlimit { current: cap, maximum: cap })?)
}

async fn send_socket(launcher: &Channel, family: AddressFamily, kind: SocketType) -> io::Result<()> {
    let socket = rustix::net::socket(family, kind, None)?;
    launcher.send(&Report::Socket, &[socket.as_fd()]).await
}

fn start(invocation: &Invocation, stdio: [OwnedFd; 3]) -> Result<Pid> {
    if let Some(terminal) = stdio.iter().find(|file| file.is_terminal()) {
        // This fails for a terminal that another session has, which is then simply not this one's.
        let _ = process::ioctl_tiocsctty(terminal);
    }
    let (program, arguments) = invocation.command.split_first().context("no command was given")?;
    std::env::set_current_dir(&invocation.folder)
        .with_context(|| format!("cannot enter {}", invocation.folder.display()))?;
    let [input, output, errors] = stdio;
    let child = Command::new(program)
        .args(arguments)
        .env_clear()
        .envs(invocation.variables.iter().cloned())
        .stdin(input)
        .stdout(output)
        .stderr(errors)
        .spawn()
        .with_context(|| format!("cannot run `{}`", program.display()))?;
    Ok(Pid::from_child(&child))
}

fn not_started(error: &anyhow::Error) -> Ending {
    let missing =
        error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::NotFound);
    Ending { status: if missing { 127 } else { 126 }, ..Ending::failed(error) }
}

/// A terminal sends its signals to the whole group; `kill` sends to one process.
fn pass_signal(number: i32, command: Option<Pid>) {
    let _ = match (PASSED_SIGNALS.into_iter().find(|passed| passed.as_raw() == number), command) {
        (Some(signal @ (Signal::INT | Signal::QUIT | Signal::HUP)), _) => {
            process::kill_current_process_group(signal)
        }
        (Some(signal), Some(command)) => process::kill_process(command, signal),
        _ => Ok(()),
    };
}

/// Collects ended children, and gives the command's status if it is among them.
fn reap(command: Option<Pid>) -> Option<u8> {
    while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
        if Some(child) != command {
            continue;
        }
        match status.exit_status().or(status.terminating_signal().map(|number| 128 + number)) {
            Some(status) => return Some(status as u8),
            // It has suspended itself, and there is no shell in here to resume it.
            None => drop(process::kill_current_process_group(Signal::CONT)),
        }
    }
    None
}

fn excess(limits: &SandboxLimits) -> Option<String> {
    // The command can lower this process's own limits until it can read nothing.
    let Some(keeper) = Process::read(std::process::id()) else {
        return Some("its limits cannot be measured".to_owned());
    };
    let tree = table::descendants(keeper.id);
    let total = |measure: fn(&Process) -> u64| tree.iter().map(measure).sum::<u64>();
    let ticks = keeper.reaped_ticks + total(|process| process.ticks + process.reaped_ticks);
    let measured = [
        ("memory", limits.memory, total(Process::memory)),
        ("cpu_time", limits.cpu_seconds, ticks / TICKS_PER_SECOND),
        ("processes", limits.processes, total(|process| process.threads)),
    ];
    let (name, ..) = measured.iter().find(|(_, limit, used)| limit.is_some_and(|limit| *used > limit))?;
    Some(format!("it went over the `{name}` limit of its sandbox"))
}

/// Goes round again for those that were being forked meanwhile.
fn kill_descendants() {
    const MAX_ROUNDS: usize = 500;
    for _ in 0..MAX_ROUNDS {
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        let tree = table::descendants(std::process::id());
        if tree.is_empty() {
            return;
        }
        for id in tree.iter().filter_map(|process| Pid::from_raw(process.id.try_into().ok()?)) {
            let _ = process::kill_process(id, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
