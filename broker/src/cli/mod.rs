//! The `keyleash` command.

mod approvals;
mod audit;
mod background;
mod chain;
mod connect;
mod console;
mod context;
mod demo;
mod detections;
mod diff;
mod explain;
mod freeze;
mod identities;
mod import;
mod inside;
mod kill;
mod manual;
mod mcp;
mod notify;
mod output;
mod policy_draft;
mod report;
mod run;
mod secrets;
mod serve;
mod service;
mod setup;
mod store;
mod suggest;
mod tasks;
mod trace;
mod verify;
mod watch;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use keyleash_sdk::printable_lines;
use tokio::runtime::Builder;

pub(crate) use self::context::variable;
pub use self::context::{Console, Context};
pub(crate) use self::diff::short;
pub(crate) use self::output::{count, inert_json, joined, table};

/// A credential broker and step-up authorization gateway for AI agents.
#[derive(Parser)]
#[command(name = "keyleash", version)]
struct Cli {
    /// The policy file [default: keyleash.toml in KEYLEASH_HOME]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print data as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See the whole story against built-in stand-in APIs, in a throwaway home
    Demo(demo::Demo),
    /// Make the home: a starter policy, keys and the user `admin`
    Init,
    /// Run the gateway and the console
    Serve,
    /// Say whether a gateway is running, and where
    Status,
    /// Stop this home's gateway
    Stop,
    /// Run an agent in a sandbox whose only way out is the gateway
    Run(run::Run),
    /// Hold an agent's token for clients beside this process, as a sidecar
    Relay(run::Relay),
    /// Inside a run: show the task, its grants and what is left of its budget
    #[command(name = "self")]
    Own,
    /// Inside a run: wait until a person has decided a held call
    Wait(inside::Wait),
    /// Move the keys of a .env file into the store, and leave placeholders
    Import(import::Import),
    /// Show the narrowest change of the policy that would have allowed an agent's refused calls
    Suggest(suggest::Suggest),
    #[command(subcommand, hide = true)]
    Helper(crate::sandbox::Helper),
    /// Check the policy file, and run its tests
    Check,
    /// Put the policy file in force
    Reload,
    /// Show how the policy decides a request, without sending it
    Explain(explain::Explain),
    /// Print the certificate that agents' clients must trust
    Ca,
    /// Add, show and import services
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Review the tools of an MCP server
    #[command(subcommand)]
    Mcp(mcp::Mcp),
    /// Manage the secrets that Keyleash attaches to calls
    #[command(subcommand)]
    Secret(secrets::Secret),
    /// Give a service a person's OAuth consent
    Connect(connect::Connect),
    /// List agents and issue their client secrets
    #[command(subcommand)]
    Agent(identities::Agent),
    /// Manage the people who approve, kill and administer
    #[command(subcommand)]
    User(identities::UserCommand),
    /// Start, list and end tasks
    #[command(subcommand)]
    Task(tasks::Task),
    /// Open the console in a browser, signed in
    Console(console::Open),
    /// Show the calls that wait for a person
    Approvals(approvals::List),
    /// Let a held call run, once
    Approve(approvals::Approve),
    /// Refuse a held call
    Reject(approvals::Reject),
    /// Try the channels that announce approvals, and see how they are doing
    #[command(subcommand)]
    Notify(notify::Notify),
    /// End tokens with all their descendants, streams and held calls
    Kill(kill::KillCommand),
    /// Let a killed agent start new tasks
    Revive(kill::ReviveCommand),
    /// Let only reads pass: everywhere, or for an agent, service or environment
    Freeze(freeze::FreezeCommand),
    /// Lift a freeze
    Thaw(freeze::ThawCommand),
    /// Show the freezes in force
    Freezes,
    /// Manage the values that no request may carry
    #[command(subcommand)]
    Canary(detections::CanaryCommand),
    /// Show what the detections have found
    Alerts,
    /// Read the audit log
    Audit(audit::Audit),
    /// Draw the path of a task: its sub-agents, calls, approvals and end
    Trace(trace::TraceCommand),
    /// Gather what an incident report needs to know of an agent
    Report(report::ReportCommand),
    /// Print a signed account of a task, or check one
    Receipt(report::ReceiptCommand),
    /// Try an agent's walls from inside its sandbox: the release gate
    Verify(verify::VerifyCommand),
    /// Show who gains or loses what between two policies, and replay recorded calls
    Diff(diff::DiffCommand),
    /// Put an earlier policy back in force
    Rollback(diff::RollbackCommand),
    #[command(hide = true)]
    Prober,
    /// List the nodes of the cluster, and fail if their policies differ
    Nodes,
    /// Write secrets, keys and users to an encrypted file
    Backup(store::Backup),
    /// Replace the store's content with a backup's; stop the gateway first
    Restore(store::Restore),
    /// Replace one of the gateway's own keys
    #[command(subcommand)]
    Rotate(store::RotateCommand),
    /// Print the script that completes this command in a shell
    Completions(manual::Completions),
    /// Print the man page
    Man(manual::Man),
    /// Print the policy file's JSON Schema, or an API's OpenAPI description
    Schema(manual::Schema),
}

pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(code) => code,
        // The reader has all that it wants, as with `| head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("keyleash: {}", printable_lines(format!("{error:#}").trim_end()));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    // On one core, handing tasks between threads only costs.
    let is_parallel =
        matches!(cli.command, Command::Serve) && std::thread::available_parallelism()?.get() > 1;
    let runtime = if is_parallel { Builder::new_multi_thread() } else { Builder::new_current_thread() }
        .enable_all()
        .build()?;
    let code = runtime.block_on(dispatch(cli.command, &Context::new(cli.config.as_deref(), cli.json)?));
    // A thread may still be blocked on the terminal.
    runtime.shutdown_background();
    code
}

async fn dispatch(command: Command, context: &Context) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(demo) => demo.run().await?,
        Command::Init => setup::init(context).await?,
        Command::Serve => serve::serve(context).await?,
        Command::Status => return background::status(context).await,
        Command::Stop => background::stop(context).await?,
        Command::Run(run) => return run.run(context).await,
        Command::Relay(relay) => relay.run(context).await?,
        Command::Own => inside::show_self(context).await?,
        Command::Wait(wait) => wait.run(context).await?,
        Command::Import(import) => import.run(context).await?,
        Command::Suggest(suggest) => suggest.run(context).await?,
        Command::Helper(helper) => return Ok(helper.run().await?.into()),
        Command::Check => setup::check(context)?,
        Command::Reload => setup::reload(context).await?,
        Command::Explain(explain) => explain.run(context)?,
        Command::Ca => setup::ca(context).await?,
        Command::Connect(connect) => connect.run(context).await?,
        Command::Service(service) => service.run(context).await?,
        Command::Mcp(mcp) => mcp.run(context).await?,
        Command::Secret(secret) => secret.run(context).await?,
        Command::Agent(agent) => agent.run(context).await?,
        Command::User(user) => user.run(context).await?,
        Command::Task(task) => task.run(context).await?,
        Command::Console(open) => open.run(context).await?,
        Command::Approvals(list) => list.run(context).await?,
        Command::Approve(approve) => approve.run(context).await?,
        Command::Reject(reject) => reject.run(context).await?,
        Command::Notify(notify) => notify.run(context).await?,
        Command::Kill(kill) => kill.run(context).await?,
        Command::Revive(revive) => revive.run(context).await?,
        Command::Nodes => store::nodes(context).await?,
        Command::Backup(backup) => backup.run(context)?,
        Command::Restore(restore) => restore.run(context).await?,
        Command::Rotate(rotate) => rotate.run(context).await?,
        Command::Freeze(freeze) => freeze.run(context).await?,
        Command::Thaw(thaw) => thaw.run(context).await?,
        Command::Freezes => freeze::list(context).await?,
        Command::Canary(canary) => canary.run(context).await?,
        Command::Alerts => detections::alerts(context).await?,
        Command::Audit(audit) => audit.run(context).await?,
        Command::Completions(completions) => completions.run()?,
        Command::Man(man) => man.run()?,
        Command::Schema(schema) => schema.run()?,
        Command::Trace(trace) => trace.run(context).await?,
        Command::Report(report) => report.run(context).await?,
        Command::Receipt(receipt) => receipt.run(context).await?,
        Command::Verify(verify) => return Ok(verify.run(context).await),
        Command::Diff(diff) => diff.run(context).await?,
        Command::Rollback(rollback) => rollback.run(context).await?,
        Command::Prober => crate::verify::prober::serve().await?,
    }
    Ok(ExitCode::SUCCESS)
}
