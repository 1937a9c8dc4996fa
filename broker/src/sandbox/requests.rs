//! What a command asks of its launcher: a sub-agent, or a note in git's settings.
//!
//! The launcher starts a sub-agent's sandbox beside its parent's, not inside it. All of a request comes
//! from the agent, so none of it chooses what is mounted.

use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use keyleash_sdk::TokenOptions;
use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc};

use super::channel::Channel;
use super::launcher::{Launcher, MAX_SUB_AGENTS};
use super::process::table;
use super::process::terminal::{self, Streams};
use super::session::Session;
use super::tasks::{Tasks, keep_trying};
use super::workspace::Tracking;
use super::{Ending, Issuer, Job, LAUNCHER_VARIABLE, Lease};

#[derive(Serialize, Deserialize)]
pub struct SubAgent {
    /// Only to be compared with the parent's.
    pub agent: Option<String>,
    pub options: TokenOptions,
    pub job: Job,
    pub without_sandbox: bool,
}

#[derive(Serialize, Deserialize)]
enum Request {
    /// With the streams attached. Signal numbers follow.
    SubAgent(Box<SubAgent>),
    Track(Tracking),
}

/// The launcher's side, for one session.
pub(super) struct Desk {
    pub launcher: Arc<Launcher>,
    pub lease: Arc<Lease>,
    pub keeper: u32,
    pub forward: Vec<u16>,
}

impl SubAgent {
    pub async fn run(self) -> Result<Ending> {
        let mut launcher = connect().await?;
        let (Streams { stdio, mut signals }, _terminal) = terminal::attach()?;
        let sent =
            launcher.send(&Request::SubAgent(Box::new(self)), &stdio.each_ref().map(AsFd::as_fd)).await;
        drop(stdio);
        sent?;
        loop {
            tokio::select! {
                ending = launcher.receive() => return ending?.context("the launcher has gone"),
                Some(signal) = signals.recv() => launcher.send(&signal, &[]).await?,
            }
        }
    }
}

pub(super) async fn track(tracking: Tracking) -> Result<()> {
    let mut launcher = connect().await?;
    launcher.send(&Request::Track(tracking), &[]).await?;
    let Ending { cause, .. } = launcher.receive().await?.context("the launcher has gone")?;
    cause.map_or(Ok(()), |cause| bail!(cause))
}

async fn connect() -> Result<Channel> {
    let socket = std::env::var_os(LAUNCHER_VARIABLE).context("this is not inside `keyleash run`")?;
    Ok(Channel::new(UnixStream::connect(socket).await.context("cannot reach the launcher")?))
}

impl Desk {
    pub fn open(self, listener: UnixListener, tasks: &Tasks) {
        let (desk, each) = (Arc::new(self), tasks.clone());
        let room = Arc::new(Semaphore::new(2 * MAX_SUB_AGENTS));
        tasks.spawn(async move {
            while let Ok(place) = Arc::clone(&room).acquire_owned().await {
                let (caller, _) = keep_trying(|| listener.accept()).await;
                let answered = Arc::clone(&desk).answer(caller);
                each.spawn(async move { (answered.await, place) });
            }
        });
    }

    /// Boxed, since a sub-agent's session opens a desk in turn.
    fn answer(self: Arc<Self>, caller: UnixStream) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> {
        Box::pin(async move {
            ensure!(self.is_own(&caller), "the caller is not of this command");
            let mut caller = Channel::new(caller);
            let ending = match caller.receive().await?.context("no request")? {
                Request::SubAgent(request) => self.sub_agent(*request, &mut caller).await,
                Request::Track(tracking) => self.track(&tracking).map(|()| Ending { status: 0, cause: None }),
            };
            Ok(caller.send(&ending.unwrap_or_else(|error| Ending::failed(&error)), &[]).await?)
        })
    }

    /// No other sandbox has the socket, and elsewhere than on Linux only its folder's mode guards it.
    fn is_own(&self, caller: &UnixStream) -> bool {
        if self.launcher.sandbox.is_some() || !cfg!(target_os = "linux") {
            return true;
        }
        let id = caller.peer_cred().ok().and_then(|peer| u32::try_from(peer.pid()?).ok());
        table::descendants(self.keeper).iter().any(|process| Some(process.id) == id)
    }

    fn track(&self, tracking: &Tracking) -> Result<()> {
        let Launcher { survey, folder, .. } = &*self.launcher;
        ensure!(
            survey.still_guards_git_settings(&tracking.config),
            "that is no repository of the working folder"
        );
        survey.git.track(tracking, folder.path())
    }

    async fn sub_agent(&self, request: SubAgent, caller: &mut Channel) -> Result<Ending> {
        let stdio = caller.take_stdio()?;
        self.check(&request)?;
        let _place = self.launcher.sub_agents.try_acquire().ok();
        ensure!(_place.is_some(), "a run has at most {MAX_SUB_AGENTS} sub-agents at once");
        let SubAgent { mut options, job, .. } = request;
        options.sandbox = self.lease.sandbox_word();
        let parent = Issuer::Parent(Arc::clone(&self.lease));
        let lease = Arc::new(Lease::start(self.lease.address.clone(), parent, options).await?);

        let (signal, signals) = mpsc::channel(1);
        let work = async {
            let session = Session::open(Arc::clone(&self.launcher), Arc::clone(&lease), job).await?;
            Ok(session.run(Streams { stdio, signals }).await)
        };
        let listen = async move {
            while let Ok(Some(number)) = caller.receive().await
                && signal.send(number).await.is_ok()
            {}
            // With this the session hears that its caller has gone.
            drop(signal);
            std::future::pending().await
        };
        let ending = tokio::select! { ending = work => ending, never = listen => never };
        let _ = lease.end().await;
        ending
    }

    fn check(&self, SubAgent { agent, job, without_sandbox, .. }: &SubAgent) -> Result<()> {
        let own = &self.lease.info.agent;
        ensure!(
            agent.as_ref().is_none_or(|agent| agent == own),
            "inside a run of `{own}`, a sub-agent is `{own}` too"
        );
        ensure!(!without_sandbox || self.launcher.sandbox.is_none(), "a sub-agent cannot leave the sandbox");
        ensure!(job.publish.is_empty(), "only the user can publish a port");
        ensure!(
            job.forward.iter().all(|port| self.forward.contains(port)),
            "a sub-agent can have only the ports that were forwarded to its parent"
        );
        Ok(())
    }
}
