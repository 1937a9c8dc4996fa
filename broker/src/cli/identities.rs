//! `agent` and `user`.

use clap::Subcommand;
use keyleash_sdk::{AgentInfo, Role, User};

use super::Context;
use super::output::{joined, table};

#[derive(Subcommand)]
pub enum Agent {
    /// Issue an agent's client secret, cancelling the one before
    Key { name: String },
    /// List the policy's agents and their state
    List,
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// Add a person, and print their key and enrolment link
    Add {
        name: String,
        /// approver, security or admin; give it once for each
        #[arg(long = "role", value_name = "ROLE", required = true, num_args = 1.., value_delimiter = ',')]
        roles: Vec<Role>,
    },
    /// Print a new one-time link with which a person creates a passkey
    Enroll { name: String },
    /// List people and their roles
    List,
    /// Remove a person, ending their key and sign-ins
    Rm { name: String },
}

impl Agent {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let console = context.console().await?;
        match self {
            Self::Key { name } => context.show(&console.issue_agent_key(&name).await?, |key| {
                format!(
                    "# Shown only this once.\nKEYLEASH_AGENT={}\nKEYLEASH_AGENT_SECRET={}",
                    key.client_id, key.client_secret
                )
            }),
            Self::List => context.show(&console.agents().await?, |agents| {
                table(
                    ["NAME", "OWNER", "TASKS", "STATE"],
                    agents.iter().map(agent_row),
                    "The policy names no agent.",
                )
            }),
        }
    }
}

fn agent_row(agent: &AgentInfo) -> [String; 4] {
    let state = agent.killed.as_ref().map_or("active".to_owned(), |stop| format!("killed by {}", stop.by));
    [agent.name.clone(), agent.owner.clone(), agent.live_tasks.to_string(), state]
}

impl UserCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let console = context.console().await?;
        match self {
            Self::Add { name, roles } => {
                let added = console.add_user(&User { name, roles: roles.into_iter().collect() }).await?;
                context.show(&added, |added| {
                    format!(
                        "Added `{}`. Their key, shown only this once:\nKEYLEASH_KEY={}\n\
                         They create a passkey for the console here, once and within 24 hours:\n{}",
                        added.name, added.key, added.enroll_url
                    )
                })
            }
            Self::Enroll { name } => context.show(&console.enroll_link(&name).await?, |link| {
                format!("`{name}` creates a passkey here, once and within 24 hours:\n{}", link.url)
            }),
            Self::List => context.show(&console.users().await?, |users| {
                table(
                    ["NAME", "ROLES"],
                    users.iter().map(|user| [user.name.clone(), joined(&user.roles)]),
                    "No users.",
                )
            }),
            Self::Rm { name } => {
                context.show(&console.remove_user(&name).await?, |_| format!("Removed `{name}`."))
            }
        }
    }
}
