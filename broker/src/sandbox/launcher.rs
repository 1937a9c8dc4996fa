//! One run from start to end: the task, the working folder, the command, and the tidying after it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use keyleash_sdk::{RefusedCall, SandboxLimits, SelfInfo, TokenOptions};
use tempfile::TempDir;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::confine::bubblewrap::Bubblewrap;
use super::confine::{self, Plan};
use super::janitor::{Chore, Janitor};
use super::process::terminal;
use super::session::Session;
use super::workspace::{Placeholders, Setting, Survey};
use super::{Ending, GatewayAddress, Issuer, Job, Lease, leftovers, profile};

pub(super) const MAX_SUB_AGENTS: usize = 32;

pub struct Launch {
    pub address: GatewayAddress,
    pub issuer: Issuer,
    pub options: TokenOptions,
    pub job: Job,
    pub sandbox: bool,
    /// Keyleash's own files and folders, which no agent may see.
    pub own_paths: Vec<PathBuf>,
}

pub struct Outcome {
    pub task: SelfInfo,
    pub ending: Ending,
    pub refused: Vec<RefusedCall>,
    /// What else the user should know.
    pub notes: Vec<String>,
}

/// What the sessions of one run share.
pub(super) struct Launcher {
    pub sandbox: Option<(Bubblewrap, Plan)>,
    pub limits: SandboxLimits,
    pub survey: Survey,
    pub git_identity: Vec<Setting>,
    pub ca_pem: String,
    /// Out of every sandbox's sight.
    pub folder: TempDir,
    pub keepers: TaskTracker,
    pub sub_agents: Semaphore,
}

impl Launch {
    pub async fn run(self) -> Result<Outcome> {
        let Self { address, issuer, mut options, job, sandbox, own_paths } = self;
        crate::process::forbid_core_dumps()?;
        let bubblewrap = sandbox
            .then(|| {
                confine::check_working_folder(&job.invocation.folder)?;
                Bubblewrap::find(&job.invocation.folder)
            })
            .transpose()?;
        options.sandbox = Some(if sandbox { "bubblewrap" } else { "none" }.to_owned());

        let lease = Arc::new(Lease::start(address, issuer, options).await?);
        let janitor = Janitor::hire(&lease).await?;
        let mut outcome = work(&lease, &janitor, job, bubblewrap, own_paths).await;
        if let (Err(error), Ok(outcome)) = (lease.end().await, &mut outcome) {
            outcome.notes.push(format!("the task was not ended, and its token will expire: {error}"));
        }
        janitor.dismiss().await;
        outcome
    }
}

async fn work(
    lease: &Arc<Lease>,
    janitor: &Janitor,
    job: Job,
    bubblewrap: Option<Bubblewrap>,
    own_paths: Vec<PathBuf>,
) -> Result<Outcome> {
    let sandboxed = bubblewrap.is_some();
    let _placeholders = sandboxed.then(|| Placeholders::lay(&job.invocation.folder));
    let launcher = Arc::new(Launcher::prepare(lease, &job, bubblewrap, own_paths).await?);
    janitor.assign(Chore::Remove(launcher.folder.path().to_owned())).await?;
    if sandboxed {
        janitor.assign(Chore::Sweep(Box::new(launcher.survey.clone()))).await?;
    }

    let session =
        Session::open(Arc::clone(&launcher), Arc::clone(lease), launcher.with_inherited(job, lease)).await?;
    let (relay, names) = (session.relay(), session.names());
    let (streams, terminal) = terminal::attach()?;
    let ending = session.run(streams).await;
    launcher.keepers.close();
    launcher.keepers.wait().await;
    drop(terminal);

    let mut notes = if sandboxed { launcher.survey.sweep() } else { Vec::new() };
    // Sessions that are winding down may still hold the folder.
    let _ = fs::remove_dir_all(launcher.folder.path());
    let unknown = Vec::from_iter(names.unknown());
    if !unknown.is_empty() {
        notes.push(format!(
            "no granted service has these names, so they did not resolve: {}",
            unknown.join(", ")
        ));
    }
    let asked = relay.was_used() || lease.has_delegated();
    let refused =
        if asked { lease.gateway.refusals(&lease.token()).await.unwrap_or_default() } else { Vec::new() };
    Ok(Outcome { task: lease.info.clone(), ending, refused, notes })
}

impl Launcher {
    async fn prepare(
        lease: &Lease,
        job: &Job,
        bubblewrap: Option<Bubblewrap>,
        mut own: Vec<PathBuf>,
    ) -> Result<Self> {
        let (working_folder, settings) = (&job.invocation.folder, &lease.info.sandbox);
        let home = dirs::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .unwrap_or_else(|| "/nonexistent".into());
        let runs = folder_of_runs()?;
        let folder = tempfile::Builder::new().prefix("run-").tempdir_in(&runs)?;
        own.extend(profile::state_root().into_iter().chain([runs]));

        let survey = match bubblewrap {
            Some(_) => Survey::take(
                working_folder,
                &home,
                confine::private_paths(working_folder, &home, &own, settings)?,
            )?,
            None => Survey::of_key_files(working_folder, &home),
        };
        leftovers::refuse_any(lease, survey.likely_key_files()).await?;
        let program = job.invocation.command.first().context("no command was given")?;
        let plan = |bubblewrap| anyhow::Ok((bubblewrap, Plan::new(&survey, &own, settings, program)?));
        let sandbox = bubblewrap.map(plan).transpose()?;
        Ok(Self {
            git_identity: if sandbox.is_some() { survey.git.identity(working_folder) } else { Vec::new() },
            sandbox,
            limits: settings.limits.clone(),
            survey,
            ca_pem: lease.gateway.ca_pem().await?,
            folder,
            keepers: TaskTracker::new(),
            sub_agents: Semaphore::new(MAX_SUB_AGENTS),
        })
    }

    /// Gives the first command its share of the user's variables. A sub-agent brings its parent's.
    fn with_inherited(&self, mut job: Job, lease: &Lease) -> Job {
        let settings = &lease.info.sandbox;
        let mut variables = match &self.sandbox {
            Some((_, plan)) => confine::inherited_in_sandbox(&settings.env)
                .into_iter()
                .chain(plan.variables.clone())
                .collect(),
            None => confine::inherited_without_sandbox(),
        };
        variables.extend(settings.set.iter().map(|(name, value)| (name.into(), value.into())));
        job.invocation.variables = variables.into_iter().collect();
        job
    }
}

/// One place for all of this user's runs, so that each sandbox can be kept from the others' files.
fn folder_of_runs() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let is_private = |folder: &Path| {
        folder.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
    };
    let parent = dirs::runtime_dir().filter(|folder| is_private(folder)).unwrap_or_else(|| "/tmp".into());
    let folder = parent.canonicalize()?.join(format!("keyleash-runs-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    ensure!(is_private(&folder), "{} must be a folder of this user's alone; remove it", folder.display());
    Ok(folder)
}
