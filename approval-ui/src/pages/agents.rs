//! Agents, and the token tree of each live task.

use std::cmp::Reverse;
use std::collections::HashMap;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, Query, State};
use keyleash_sdk::{AgentInfo, AuditQuery, Code, TaskInfo, TokenInfo};
use serde::Deserialize;

use super::record::Line;
use crate::guard::Viewer;
use crate::reply::{Page, Section};
use crate::routes::Broker;
use crate::{Failure, filters};

const TASKS: usize = 25;
/// A larger tree is drawn whole on its task's page.
const TOKENS_IN_LIST: usize = 12;
const RECORDS: usize = 20;

#[derive(Deserialize)]
pub struct Wanted {
    agent: Option<String>,
    #[serde(default)]
    skip: usize,
}

#[derive(Template)]
#[template(path = "agents.html")]
struct Agents<'a> {
    agents: Vec<AgentInfo>,
    agent: Option<&'a str>,
    tasks: usize,
    trees: Vec<Tree<'a>>,
    /// The `skip` of the next page.
    older: Option<usize>,
}

#[derive(Template)]
#[template(path = "task.html")]
struct Task<'a> {
    id: &'a str,
    tree: Option<Tree<'a>>,
    lines: Vec<Line>,
}

#[derive(Template)]
#[template(path = "tree.html")]
struct Tree<'a> {
    task: &'a TaskInfo,
    branches: Vec<Branch<'a>>,
}

/// A token, in the order in which nested lists name it.
struct Branch<'a> {
    token: &'a TokenInfo,
    has_children: bool,
    /// How many lists end after it.
    closes: usize,
}

pub async fn all(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Query(wanted): Query<Wanted>,
) -> Page {
    let agent = wanted.agent.as_deref();
    let mut tasks = broker.tasks(&viewer.user).await?;
    tasks.retain(|task| agent.is_none_or(|agent| task.tokens.iter().any(|token| token.agent == agent)));
    tasks.sort_by_key(|task| Reverse(task.started));
    let trees =
        tasks.iter().skip(wanted.skip).take(TASKS).map(|task| Tree::new(task, TOKENS_IN_LIST)).collect();
    let older = Some(wanted.skip.saturating_add(TASKS)).filter(|skip| *skip < tasks.len());
    let view = Agents { agents: broker.agents(&viewer.user).await?, agent, tasks: tasks.len(), trees, older };
    viewer.page(&broker, Some(Section::AGENTS), "Agents", view)
}

pub async fn task(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Path(id): Path<String>,
) -> Page {
    let tasks = broker.tasks(&viewer.user).await?;
    let tree = tasks.iter().find(|task| task.task_id == id).map(|task| Tree::new(task, usize::MAX));
    let query = AuditQuery {
        task: Some(id.clone()),
        newest_first: true,
        limit: Some(RECORDS),
        ..AuditQuery::default()
    };
    let lines = Line::all(&broker.audit(query).await?)?;
    if tree.is_none() && lines.is_empty() {
        return Err(Failure::new(Code::NotFound, "there is no such task"));
    }
    viewer.page(&broker, Some(Section::AGENTS), "Task", Task { id: &id, tree, lines })
}

impl<'a> Tree<'a> {
    fn new(task: &'a TaskInfo, most: usize) -> Self {
        let mut children: HashMap<Option<&str>, Vec<&TokenInfo>> = HashMap::new();
        for token in task.tokens.iter().rev() {
            children.entry(token.parent_id.as_deref()).or_default().push(token);
        }
        let mut ahead = children.remove(&None).unwrap_or_default();
        let mut order = Vec::new();
        while let Some(token) = ahead.pop().filter(|_| order.len() < most) {
            ahead.extend(children.remove(&Some(token.token_id.as_str())).unwrap_or_default());
            order.push(token);
        }
        let next_depths = order.iter().skip(1).map(|token| token.depth).chain([0]);
        let branch = |(token, next): (&&'a TokenInfo, usize)| Branch {
            token,
            has_children: next > token.depth,
            closes: token.depth.saturating_sub(next),
        };
        Self { task, branches: order.iter().zip(next_depths).map(branch).collect() }
    }
}
