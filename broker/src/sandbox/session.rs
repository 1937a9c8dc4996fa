//! One command with one token: its keeper, its relay, and watching over both until it ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, UnixListener};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::DropGuard;

use super::channel::Channel;
use super::confine::{Mount, bubblewrap};
use super::launcher::Launcher;
use super::network::{Network, SocketWish, on_loopback};
use super::process::keeper::{Order, Report};
use super::process::terminal::Streams;
use super::relay::{Gate, GrantedNames, Relay};
use super::requests::Desk;
use super::session_folder::{LAUNCHER_SOCKET, SessionFolder};
use super::tasks::Tasks;
use super::{Ending, Invocation, Lease, Profile, profile};

const COVER_CHECK: Duration = Duration::from_millis(50);
/// How long a keeper has to take its tree down before it is killed.
const KEEPER_GRACE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub invocation: Invocation,
    pub profile: Profile,
    /// Ports of the sandbox that appear on the host's loopback.
    pub publish: Vec<u16>,
    /// Ports of the host's loopback that appear in the sandbox.
    pub forward: Vec<u16>,
}

/// Dropping it stops the command.
pub(super) struct Session {
    launcher: Arc<Launcher>,
    lease: Arc<Lease>,
    invocation: Invocation,
    keeper: Keeper,
    relay: Arc<Relay>,
    names: Arc<GrantedNames>,
    wishes: mpsc::Receiver<SocketWish>,
    _tasks: DropGuard,
    _folder: SessionFolder,
}

struct Keeper {
    channel: Channel,
    id: u32,
    _dismissal: oneshot::Sender<()>,
}

impl Session {
    /// Sets everything up but the command itself.
    pub async fn open(launcher: Arc<Launcher>, lease: Arc<Lease>, job: Job) -> Result<Self> {
        let folder = SessionFolder::new(&launcher)?;
        let mut variables: BTreeMap<OsString, OsString> = job.invocation.variables.iter().cloned().collect();
        let command = keeper_command(&launcher, &lease, job.profile, &folder, &mut variables)?;
        let mut keeper = Keeper::start(command, &launcher).await?;
        crate::process::raise_descriptor_limit();

        let (tasks, stop_tasks) = Tasks::new();
        let (wish, wishes) = mpsc::channel(1);
        let names = Arc::new(GrantedNames::of(&lease.info.services));
        let gate = match launcher.sandbox {
            Some(_) => Gate::Open,
            None if cfg!(target_os = "linux") => Gate::Family(keeper.id),
            None => Gate::new_password(),
        };
        let relay = Relay::new(Arc::clone(&lease), gate, tasks.clone())?;
        let address = if launcher.sandbox.is_some() {
            let mut network = Network { keeper: &mut keeper.channel, tasks: &tasks };
            let address = network.open_relay(&relay, &names).await?;
            network.open_ports(&lease, &job, &wish).await?;
            address
        } else {
            listen_on_host(&relay).await?
        };
        let urls = (relay.gate().proxy_url(address), relay.gate().base_url(address));
        folder.furnish(&launcher, &lease.info.services, (&urls.0, &urls.1), &mut variables)?;

        let desk = Desk {
            launcher: Arc::clone(&launcher),
            lease: Arc::clone(&lease),
            keeper: keeper.id,
            forward: job.forward,
        };
        desk.open(UnixListener::bind(folder.path().join(LAUNCHER_SOCKET))?, &tasks);
        let invocation = Invocation { variables: variables.into_iter().collect(), ..job.invocation };
        Ok(Self {
            launcher,
            lease,
            invocation,
            keeper,
            relay,
            names,
            wishes,
            _tasks: stop_tasks,
            _folder: folder,
        })
    }

    pub fn relay(&self) -> Arc<Relay> {
        Arc::clone(&self.relay)
    }

    pub fn names(&self) -> Arc<GrantedNames> {
        Arc::clone(&self.names)
    }

    pub async fn run(mut self, streams: Streams) -> Ending {
        let (lease, launcher) = (Arc::clone(&self.lease), Arc::clone(&self.launcher));
        tokio::select! {
            ending = self.attend(streams) => ending.unwrap_or_else(|error| Ending::stopped(&format!("{error:#}"))),
            reason = lease.keep() => Ending::stopped(&reason),
            reason = uncovered(&launcher) => Ending::stopped(&reason),
        }
    }

    async fn attend(&mut self, Streams { stdio, mut signals }: Streams) -> Result<Ending> {
        let keeper = &mut self.keeper.channel;
        let start = Order::Start(self.invocation.clone(), self.launcher.limits.clone());
        keeper.send(&start, &stdio.each_ref().map(AsFd::as_fd)).await?;
        drop(stdio);
        let mut waiting: Option<SocketWish> = None;
        loop {
            tokio::select! {
                report = keeper.receive() => match report?.context("its keeper was killed")? {
                    Report::Ended(ending) => return Ok(ending),
                    Report::Ready => {}
                    Report::Socket => drop(waiting.take().context("a stray socket")?.send(keeper.take_file()?)),
                },
                signal = signals.recv() => keeper.send(&Order::Signal(signal.context("its caller has gone")?), &[]).await?,
                Some(wish) = self.wishes.recv(), if waiting.is_none() => {
                    waiting = Some(wish);
                    keeper.send(&Order::MakeTcpSocket, &[]).await?;
                }
            }
        }
    }
}

impl Keeper {
    async fn start(mut command: Command, launcher: &Launcher) -> Result<Self> {
        let (mut channel, input) = Channel::to_child()?;
        command.args(["helper", "keeper"]).stdin(input).stderr(Stdio::piped());
        let mut process = command.spawn().context("cannot start the command's keeper")?;
        // It holds the other end of the channel, which would never be seen to close.
        drop(command);
        let (id, errors) = process.id().zip(process.stderr.take()).context("the keeper has gone")?;
        let (dismissal, dismissed) = oneshot::channel();
        launcher.keepers.spawn(outlast(process, dismissed));

        if let Ok(Some(Report::Ready)) = channel.receive().await {
            return Ok(Self { channel, id, _dismissal: dismissal });
        }
        let mut complaint = String::new();
        errors.take(4096).read_to_string(&mut complaint).await?;
        Err(anyhow!(if launcher.sandbox.is_some() {
            bubblewrap::explain_failure(&complaint)
        } else {
            complaint
        }))
    }
}

/// Bubblewrap exits only when every process of its sandbox has.
async fn outlast(mut keeper: Child, dismissed: oneshot::Receiver<()>) {
    let _ = dismissed.await;
    if tokio::time::timeout(KEEPER_GRACE, keeper.wait()).await.is_err() {
        let _ = keeper.kill().await;
    }
}

fn keeper_command(
    launcher: &Launcher,
    lease: &Lease,
    profile: Profile,
    folder: &SessionFolder,
    variables: &mut BTreeMap<OsString, OsString>,
) -> Result<Command> {
    let Some((bubblewrap, plan)) = &launcher.sandbox else {
        let mut command = Command::new(std::env::current_exe()?);
        command.env_clear().env("HOME", "/").stdout(Stdio::null());
        return Ok(command);
    };
    let mut layout = plan.layout.without_replaced();
    if let Some((name, variable)) = profile.state() {
        // A sub-agent must not leave settings for its parent to run.
        let lasting =
            profile::state_root().filter(|_| lease.info.depth == 0).map(|root| root.join(&lease.info.agent));
        let source = lasting.unwrap_or_else(|| folder.path().to_owned()).join(name);
        profile.furnish(&source)?;
        layout.put(plan.home.join(name), Mount::From { source, writable: true });
        variables.insert(variable.into(), plan.home.join(name).into());
        variables.extend(profile.variables().iter().map(|(name, value)| (name.into(), value.into())));
    }
    let mut command = bubblewrap.command(layout, folder.path(), launcher.limits.memory)?;
    // Ctrl-C is for the launcher to pass on; it would kill bubblewrap.
    command.process_group(0);
    Ok(command)
}

async fn listen_on_host(relay: &Arc<Relay>) -> Result<SocketAddr> {
    let listener = TcpListener::bind(on_loopback(0)).await?;
    let address = listener.local_addr()?;
    relay.serve(listener);
    Ok(address)
}

/// Returns only if something that must be absent has come into the sandbox's sight.
async fn uncovered(launcher: &Launcher) -> String {
    let Some((_, plan)) = launcher.sandbox.as_ref().filter(|(_, plan)| plan.can_be_uncovered()) else {
        return std::future::pending().await;
    };
    loop {
        if let Some(path) = plan.uncovered() {
            return format!(
                "{} was replaced, which uncovers it; keep it out of the working folder",
                path.display()
            );
        }
        tokio::time::sleep(COVER_CHECK).await;
    }
}
