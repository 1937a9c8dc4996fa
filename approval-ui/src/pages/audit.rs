//! Searching the audit log.

use askama::Template;
use axum::Extension;
use axum::extract::{Query, State};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use keyleash_sdk::{AuditQuery, Code};
use serde::{Deserialize, Serialize};

use super::filled;
use super::record::Line;
use crate::guard::Viewer;
use crate::reply::{Page, Section};
use crate::routes::Broker;
use crate::{Failure, Result, filters};

const ROWS: usize = 50;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    text: String,
    agent: String,
    decision: String,
    task: String,
    user: String,
    kind: String,
    operation: String,
    since: String,
    until: String,
    before: Option<u64>,
}

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditView {
    search: Search,
    agents: Vec<String>,
    lines: Vec<Line>,
    /// The query for the next page.
    older: Option<String>,
}

pub async fn page(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Query(search): Query<Search>,
) -> Page {
    let found = broker.audit(search.query()?).await?;
    let next = Search { before: Some(found.next), ..search.clone() };
    let older = serde_urlencoded::to_string(next).ok().filter(|_| !found.complete);
    let agents = broker.agents(&viewer.user).await?.into_iter().map(|agent| agent.name).collect();
    let view = AuditView { search, agents, lines: Line::all(&found)?, older };
    viewer.page(&broker, Some(Section::AUDIT), "Audit", view)
}

impl Search {
    fn query(&self) -> Result<AuditQuery> {
        Ok(AuditQuery {
            text: filled(&self.text),
            agent: filled(&self.agent),
            decision: filled(&self.decision),
            task: filled(&self.task),
            user: filled(&self.user),
            kind: filled(&self.kind),
            operation: filled(&self.operation),
            since: utc(&self.since)?,
            until: utc(&self.until)?,
            cursor: self.before,
            newest_first: true,
            limit: Some(ROWS),
            ..AuditQuery::default()
        })
    }

    fn uses_more_filters(&self) -> bool {
        let more = [&self.task, &self.user, &self.kind, &self.operation, &self.since, &self.until];
        more.iter().any(|field| !field.is_empty())
    }
}

fn utc(field: &str) -> Result<Option<Timestamp>> {
    let parse = |text: String| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    let invalid = |_| Failure::new(Code::InvalidRequest, "a time must look like 2030-01-31T14:00");
    filled(field).map(parse).transpose().map_err(invalid)
}
