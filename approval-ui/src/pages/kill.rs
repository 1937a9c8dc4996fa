//! The kill switch: confirm, kill, receipt. And its undoing.

use askama::Template;
use axum::extract::{Query, State};
use axum::{Extension, Form};
use keyleash_sdk::{Code, Kill, KillReceipt, KillTarget, Revive};
use serde::Deserialize;

use super::filled;
use crate::guard::Viewer;
use crate::reply::{Page, Section, Then};
use crate::routes::Broker;
use crate::{Failure, Result, filters};

#[derive(Deserialize)]
pub struct Order {
    what: Scope,
    #[serde(default)]
    name: String,
    #[serde(default)]
    reason: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Scope {
    Agent,
    Task,
    Token,
    All,
}

#[derive(Template)]
#[template(path = "kill.html")]
struct Confirm<'a> {
    what: &'a str,
    name: &'a str,
    heading: String,
    effect: &'a str,
}

#[derive(Template)]
#[template(path = "receipt.html")]
struct Receipt {
    receipt: KillReceipt,
}

pub async fn confirm(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Query(Order { what, name, .. }): Query<Order>,
) -> Page {
    let gone =
        |what| Failure::new(Code::NotFound, format!("there is no such {what}; it may have ended already"));
    let (what, heading, effect) = match what {
        Scope::All => (
            "all",
            "Kill all agents?".into(),
            "Every token dies and every client secret is cancelled. No agent can start a task until it is revived.",
        ),
        Scope::Agent => {
            broker
                .agents(&viewer.user)
                .await?
                .iter()
                .find(|agent| agent.name == name)
                .ok_or_else(|| gone("agent"))?;
            let effect = "Its tokens die, with all that they delegated, and its client secret is cancelled. \
                          It cannot start a task until it is revived.";
            ("agent", format!("Kill the agent {name}?"), effect)
        }
        Scope::Task => {
            let tasks = broker.tasks(&viewer.user).await?;
            let task = tasks.iter().find(|task| task.task_id == name).ok_or_else(|| gone("task"))?;
            let effect = "All of its tokens die. The agent can still start another task.";
            ("task", format!("Kill this task of {}?", task.agent), effect)
        }
        Scope::Token => {
            let tasks = broker.tasks(&viewer.user).await?;
            let mut tokens = tasks.iter().flat_map(|task| &task.tokens);
            let token = tokens.find(|token| token.token_id == name).ok_or_else(|| gone("token"))?;
            let effect = "It dies, with every token below it. The rest of the task carries on.";
            ("token", format!("Kill this token of {}?", token.agent), effect)
        }
    };
    viewer.page(&broker, Some(Section::AGENTS), "Kill", Confirm { what, name: &name, heading, effect })
}

pub async fn kill(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Form(Order { what, name, reason }): Form<Order>,
) -> Result<Then> {
    let target = match what {
        Scope::Agent => KillTarget::Agent(name),
        Scope::Task => KillTarget::Task(name),
        Scope::Token => KillTarget::Token(name),
        Scope::All => KillTarget::All,
    };
    Then::show(Receipt {
        receipt: broker.kill(&viewer.user, Kill { target, reason: filled(&reason) }).await?,
    })
}

pub async fn revive(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Form(Order { what, name, .. }): Form<Order>,
) -> Result<Then> {
    let revive = match what {
        Scope::Agent => Revive::Agent(name),
        Scope::All => Revive::All,
        Scope::Task | Scope::Token => {
            return Err(Failure::new(Code::InvalidRequest, "killed tasks and tokens stay dead"));
        }
    };
    broker.revive(&viewer.user, revive).await?;
    Ok(Then::Refresh {})
}

impl Receipt {
    fn counts(&self) -> [(&str, usize); 8] {
        let KillReceipt { tasks, tokens, cut, approvals, keys_cancelled, .. } = &self.receipt;
        [
            ("Tasks ended", tasks.len()),
            ("Tokens ended", tokens.len()),
            ("Calls cut", cut.calls),
            ("Held calls cut", cut.holds),
            ("Streams cut", cut.streams),
            ("Tunnels closed", cut.tunnels),
            ("Approvals that will never run", approvals.len()),
            ("Client secrets cancelled", keys_cancelled.len()),
        ]
    }
}
