//! `run` and `relay`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context as _, Result, bail};
use clap::Args;
use keyleash_sdk::{ConsoleClient, Identity, Proof, RefusedCall, printable};

use super::context::variable;
use super::output::{count, say};
use super::suggest::wanted_grant;
use super::tasks::TaskOptions;
use super::{Context, background};
use crate::broker::read_policy;
use crate::home::{Home, write_private};
use crate::sandbox::environment::exports;
use crate::sandbox::requests::SubAgent;
use crate::sandbox::{
    Ending, GatewayAddress, Invocation, Issuer, Job, LAUNCHER_VARIABLE, Launch, Outcome, Profile, Sidecar,
};

const LISTED_REFUSALS: usize = 10;

#[derive(Args)]
pub struct Run {
    /// [default: KEYLEASH_AGENT; inside a run, that run's]
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    options: TaskOptions,
    /// Leave confinement to a container, a virtual machine or another user
    #[arg(long, conflicts_with_all = ["publish", "forward", "profile"])]
    no_sandbox: bool,
    /// Show a port of the sandbox on this machine's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Let the command reach a port of this machine's loopback that its policy lists
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    forward: Vec<u16>,
    /// Keep a coding agent's state between runs [default: by the command's name]
    #[arg(long)]
    profile: Option<Profile>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<std::ffi::OsString>,
}

#[derive(Args)]
pub struct Relay {
    /// [default: KEYLEASH_AGENT]
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    options: TaskOptions,
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7709")]
    listen: SocketAddr,
    /// Ask clients for a password, which is in their variables; always so off loopback
    #[arg(long)]
    password: bool,
    /// Where to write the CA files, and `env` with the clients' variables [default: a temporary folder]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

/// How a launcher gets its token.
struct Access {
    address: GatewayAddress,
    issuer: Issuer,
    /// The agent's own credential, or what a local gateway reads outside its home.
    private_files: Vec<PathBuf>,
}

impl Run {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self { agent, options, no_sandbox, publish, forward, profile, command } = self;
        let profile =
            profile.or(command.first().map(|program| Profile::for_program(program))).unwrap_or(Profile::None);
        let folder =
            env::current_dir().and_then(fs::canonicalize).context("cannot find the working folder")?;
        let mut job = Job {
            invocation: Invocation { command, variables: Vec::new(), folder },
            profile,
            publish,
            forward,
        };
        if variable(LAUNCHER_VARIABLE).is_some() {
            job.invocation.variables = env::vars_os().collect();
            let sub_agent = SubAgent { agent, options: options.into(), job, without_sandbox: no_sandbox };
            return Ok(finish(sub_agent.run().await?));
        }

        let homes: Vec<Home> = [context.home.clone()].into_iter().chain(Home::usual()).collect();
        if no_sandbox {
            homes.iter().try_for_each(refuse_if_readable)?;
        }
        let Access { address, issuer, mut private_files } = access(context, agent).await?;
        private_files
            .extend(read_policy(&context.home).iter().flat_map(|policy| context.home.private_files(policy)));
        private_files.extend(homes.into_iter().flat_map(|home| [home.folder, home.policy_file]));
        let launch = Launch {
            address,
            issuer,
            options: options.into(),
            job,
            sandbox: !no_sandbox,
            own_paths: private_files,
        };
        let Outcome { task, ending, refused, notes } = launch.run().await?;
        notes.iter().for_each(|note| tell(note));
        if !refused.is_empty() {
            tell(&format!("refused {}:", count(refused.len(), "call")));
            summary(&refused).iter().for_each(|line| eprintln!("  {}", printable(line)));
            eprintln!(
                "  To see what would allow them: keyleash suggest --agent {} --task {}",
                task.agent, task.task_id
            );
        }
        Ok(finish(ending))
    }
}

impl Relay {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Access { address, issuer, .. } = access(context, self.agent).await?;
        let temporary = self
            .dir
            .is_none()
            .then(|| tempfile::Builder::new().prefix("keyleash-relay-").tempdir())
            .transpose()?;
        let folder =
            self.dir.as_deref().or(temporary.as_ref().map(|folder| folder.path())).context("no folder")?;
        let folder = std::path::absolute(folder)?;
        let (listen, password) = (self.listen, self.password);
        let sidecar =
            Sidecar { address, issuer, options: self.options.into(), listen, password, folder: &folder };
        let ready = |variables: &[(String, String)]| {
            // Whole or not at all, so that a client can wait for it. The folder's mode says who reads it.
            let file = folder.join("env");
            let draft = folder.join("env.new");
            write_private(&draft, exports(variables).as_bytes())?;
            fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
            fs::rename(draft, file)?;
            if context.json {
                return context
                    .show(&variables.iter().cloned().collect::<std::collections::BTreeMap<_, _>>(), |_| "");
            }
            Ok(say(exports(variables))?)
        };
        let outcome = sidecar.run(ready).await;
        let _ = fs::remove_file(folder.join("env"));
        outcome
    }
}

/// With an agent's credential, a remote gateway; else the console, whose gateway is started if need be.
async fn access(context: &Context, agent: Option<String>) -> Result<Access> {
    let agent = agent.or_else(|| variable("KEYLEASH_AGENT")).context("name the agent with --agent")?;
    let gateway = variable("KEYLEASH_GATEWAY");
    let has_secret = variable("KEYLEASH_AGENT_SECRET").is_some();
    if has_secret || (gateway.is_some() && variable("KEYLEASH_URL").is_none()) {
        let url = gateway.context("KEYLEASH_AGENT_SECRET needs KEYLEASH_GATEWAY, the gateway's URL")?;
        let proof = Proof::from_env().context("KEYLEASH_GATEWAY needs the agent's own credential")?;
        let private_files = proof.file().map(std::path::absolute).into_iter().collect::<Result<_, _>>()?;
        let address = GatewayAddress { url, certificate_name: None };
        return Ok(Access { address, issuer: Issuer::Agent(Identity { agent, proof }), private_files });
    }
    let console = background::console_of_running_gateway(context).await?;
    let running = console.running.clone();
    let address = GatewayAddress {
        url: console.gateway().await?.url().to_owned(),
        certificate_name: running.as_ref().and_then(|running| running.certificate_name.clone()),
    };
    let issuer = Issuer::User { console: Box::new(ConsoleClient::clone(&console)), agent };
    Ok(Access { address, issuer, private_files: running.map(|running| running.files).unwrap_or_default() })
}

fn refuse_if_readable(home: &Home) -> Result<()> {
    if [home.store_file(), home.admin_key_file()].iter().any(|file| fs::File::open(file).is_ok()) {
        bail!(
            "without a sandbox the command could read the Keyleash home {}, and so every secret. Run the gateway in a \
             container or under its own user, and set KEYLEASH_GATEWAY and KEYLEASH_AGENT_SECRET; see docs/no-sandbox.md",
            home.folder.display()
        );
    }
    Ok(())
}

/// One line for each kind of refusal, in the order of their first.
fn summary(refused: &[RefusedCall]) -> Vec<String> {
    let mut kinds: Vec<(String, usize)> = Vec::new();
    for call in refused {
        let target = format!("{} {}{}", call.method, call.host.as_deref().unwrap_or_default(), call.path);
        let kind = format!("{}: {}", call.code, wanted_grant(call).unwrap_or(target));
        match kinds.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, times)) => *times += 1,
            None => kinds.push((kind, 1)),
        }
    }
    let more = kinds
        .len()
        .checked_sub(LISTED_REFUSALS)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    let listed = kinds.iter().take(LISTED_REFUSALS).map(|(kind, times)| format!("{times} × {kind:.160}"));
    listed.chain(more).collect()
}

fn finish(ending: Ending) -> ExitCode {
    ending.cause.iter().for_each(|cause| tell(cause));
    ending.status.into()
}

fn tell(text: &str) {
    eprintln!("keyleash: {}", printable(text));
}
