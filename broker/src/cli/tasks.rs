//! `task start`, `renew`, `list` and `end`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use clap::{Args, Subcommand};
use keyleash_sdk::oauth::parse_limit;
use keyleash_sdk::{StartTask, TaskInfo, TaskQuery, TokenOptions, TokenReply};

use super::kill::receipt;
use super::output::{parse_duration, relative, say, table};
use super::{Console, Context};
use crate::sandbox::TrustFiles;
use crate::sandbox::environment::client_variables;

#[derive(Subcommand)]
pub enum Task {
    /// Start a task, and print the variables that point an agent's clients at Keyleash
    Start {
        #[arg(long)]
        agent: String,
        #[command(flatten)]
        options: TaskOptions,
    },
    /// Get a fresh token for a task that you started
    Renew {
        id: String,
        #[arg(long, value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// List live tasks
    List {
        #[arg(long)]
        agent: Option<String>,
        /// Also those whose token has expired but can still be renewed
        #[arg(long)]
        all: bool,
    },
    /// End a task and all its tokens
    End { id: String },
}

#[derive(Args)]
pub struct TaskOptions {
    /// A grant, such as billing:@read; repeat it for more [default: all of the agent's]
    #[arg(long, value_name = "GRANT")]
    scope: Vec<String>,
    /// How long the token lives [default: the agent's `ttl`]
    #[arg(long, value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// A lower limit than the agent's `budget`, such as calls=100; repeat it for more
    #[arg(long, value_name = "NAME=NUMBER", value_parser = parse_limit)]
    budget: Vec<(String, u64)>,
    /// What the task is for; approvers see it
    #[arg(long, value_name = "TEXT")]
    purpose: Option<String>,
    /// Goes on the audit record of each call
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
}

impl From<TaskOptions> for TokenOptions {
    fn from(TaskOptions { scope, ttl, budget, purpose, labels }: TaskOptions) -> Self {
        Self {
            scope,
            ttl: ttl.map(|ttl| ttl.as_secs()),
            purpose,
            budget: budget.into_iter().collect(),
            labels: labels.into_iter().collect(),
            sandbox: None,
        }
    }
}

impl Task {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Start { agent, options } => {
                let console = context.running_console().await?;
                show_token(
                    context,
                    &console,
                    console.start_task(&StartTask { agent, options: options.into() }).await?,
                )
                .await
            }
            Self::Renew { id, ttl } => {
                let console = context.running_console().await?;
                show_token(context, &console, console.renew_task(&id, ttl.map(|ttl| ttl.as_secs())).await?)
                    .await
            }
            Self::List { agent, all } => {
                context.show(&context.console().await?.tasks(&TaskQuery { agent, all }).await?, |tasks| {
                    table(
                        ["TASK", "AGENT", "TOKENS", "EXPIRES", "PURPOSE"],
                        tasks.iter().map(row),
                        "No live tasks.",
                    )
                })
            }
            Self::End { id } => {
                context.show(&context.console().await?.end_task(&id).await?, |ended| receipt("Ended", ended))
            }
        }
    }
}

async fn show_token(context: &Context, console: &Console, token: TokenReply) -> anyhow::Result<()> {
    if context.json {
        return context.show(&token, |_| "");
    }
    let (gateway, jwt) = (console.gateway().await?, &token.access_token);
    let own = gateway.whoami(jwt).await?;
    // Outside the home, which the agent must not be able to read.
    let folder = tempfile::Builder::new()
        .prefix("keyleash-trust-")
        .permissions(Permissions::from_mode(0o755))
        .tempdir()?;
    let trust = TrustFiles::write(&folder.keep(), &gateway.ca_pem().await?)?;
    let proxy = gateway.url().replacen("://", &format!("://agent:{jwt}@"), 1);

    say(format!("# Task {} of {}; its token expires {}.", token.task_id, own.agent, relative(own.expires)))?;
    say("# Paste this into the agent's shell: another user's, so that it cannot read Keyleash's home.")?;
    let own_names = [("KEYLEASH_GATEWAY", gateway.url()), ("KEYLEASH_TOKEN", jwt)]
        .map(|(name, value)| (name.into(), value.into()));
    for (name, value) in
        own_names.into_iter().chain(client_variables(&proxy, gateway.url(), Some(jwt), &trust, &own.services))
    {
        say(format!("export {name}='{}'", value.replace('\'', r"'\''")))?;
    }
    Ok(())
}

fn row(task: &TaskInfo) -> [String; 5] {
    let expires = task.tokens.first().map(|root| relative(root.expires)).unwrap_or_default();
    [
        task.task_id.clone(),
        task.agent.clone(),
        task.tokens.len().to_string(),
        expires,
        task.purpose.clone().unwrap_or_default(),
    ]
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}
