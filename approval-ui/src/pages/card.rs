//! One approval, as one approver sees it.

use askama::Template;
use keyleash_sdk::{Approval, ApprovalState, AuditQuery, BodyForm, Requirement, Role, User};

use super::body::{Body, fields};
use super::record::Line;
use crate::routes::Broker;
use crate::{Result, Say, filters};

const EARLIER_CALLS: usize = 5;
/// A longer request is read, and approved, on its own page.
const INBOX_BYTES: usize = 8000;
const INBOX_LINES: usize = 60;

#[derive(Template)]
#[template(path = "card.html")]
pub struct Card<'a> {
    pub approval: &'a Approval,
    viewer: &'a User,
    say: Say,
    /// None when the request is too long for the inbox.
    body: Option<Body>,
    earlier: Vec<Line>,
}

impl<'a> Card<'a> {
    pub fn whole(broker: &Broker, approval: &'a Approval, viewer: &'a User) -> Self {
        let (say, body) = (broker.say_of(viewer, approval), Some(Body::of(&approval.request)));
        Self { approval, viewer, say, body, earlier: Vec::new() }
    }

    /// For a page that shows the body already, and only follows the answers.
    pub fn without_body(broker: &Broker, approval: &'a Approval, viewer: &'a User) -> Self {
        Self {
            approval,
            viewer,
            say: broker.say_of(viewer, approval),
            body: Some(Body::Empty),
            earlier: Vec::new(),
        }
    }

    pub fn in_inbox(broker: &Broker, approval: &'a Approval, viewer: &'a User) -> Self {
        let request = &approval.request;
        let headers: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let short = request.url.len() + headers + request.body.len() <= INBOX_BYTES;
        let body = short.then(|| Body::of(request)).filter(|body| match body {
            Body::Json(html) => html.lines().count() <= INBOX_LINES,
            Body::Form(fields) => fields.len() <= INBOX_LINES,
            Body::Empty | Body::Text => request.body.lines().count() <= INBOX_LINES,
        });
        Self { approval, viewer, say: broker.say_of(viewer, approval), body, earlier: Vec::new() }
    }

    pub async fn with_earlier_calls(self, broker: &Broker) -> Result<Self> {
        let query = AuditQuery {
            task: Some(self.approval.task_id.clone()),
            kind: Some("call".into()),
            until: Some(self.approval.created),
            newest_first: true,
            limit: Some(EARLIER_CALLS),
            ..AuditQuery::default()
        };
        Ok(Self { earlier: Line::all(&broker.audit(query).await?)?, ..self })
    }

    /// The query's fields, where encoding makes the URL hard to read.
    fn decoded_query(&self) -> Vec<(String, String)> {
        let query = self.approval.request.url.split_once('?').map(|(_, query)| query);
        query.filter(|query| query.contains(['%', '+'])).map(fields).unwrap_or_default()
    }

    fn body_label(&self) -> Option<&'static str> {
        match self.approval.request.body_form {
            BodyForm::Text => None,
            BodyForm::Base64 => Some("The body is not text. It is shown as base64."),
            BodyForm::Summary => Some("This is the protocol's own summary, which binds the body."),
        }
    }

    fn delegates_claims(&self) -> Vec<&str> {
        self.approval.chain.iter().skip(1).filter_map(|link| link.purpose.as_deref()).collect()
    }

    fn needs(&self) -> Vec<String> {
        self.approval.requirements.iter().filter_map(describe).collect()
    }

    fn obstacle(&self) -> Option<String> {
        match &self.say {
            Say::Full => None,
            Say::RejectOnly(why) | Say::None(why) => Some(filters::sentence(why)),
        }
    }

    fn is_pending(&self) -> bool {
        self.approval.state == ApprovalState::Pending
    }

    fn sees_tasks(&self) -> bool {
        self.viewer.has(Role::Security)
    }
}

/// What became of a request: a class for its colour, a word, and the rest.
pub fn outcome(approval: &Approval) -> (&'static str, &'static str, String) {
    match (approval.state, approval.upstream_status) {
        (ApprovalState::Pending, _) => ("wait", "Waiting", "Nobody has decided yet.".into()),
        (ApprovalState::Approved, _) => ("wait", "Approved", "It runs when the agent sends it again.".into()),
        (ApprovalState::Ran, Some(status)) => {
            let tone = if status < 400 { "good" } else { "bad" };
            (tone, "Ran", format!("{} answered {status}.", approval.service))
        }
        (ApprovalState::Ran, None) => match approval.failure {
            Some(code) => ("bad", "Failed", format!("The call ended in {code}.")),
            None => ("wait", "Sent", format!("No answer from {} is on record yet.", approval.service)),
        },
        (ApprovalState::Rejected, _) => ("bad", "Rejected", "Nothing was sent.".into()),
        (ApprovalState::Expired, _) => {
            ("idle", "Expired", "Nobody decided in time. Nothing was sent.".into())
        }
        (ApprovalState::Unused, _) => (
            "idle",
            "Never retried",
            "It was approved, but the agent did not come back. Nothing was sent.".into(),
        ),
        (ApprovalState::Frozen, _) => {
            ("idle", "Frozen", "A freeze began before it ran. Nothing was sent.".into())
        }
        (ApprovalState::Killed, _) => {
            ("idle", "Killed", "Its token was killed or its task ended. Nothing was sent.".into())
        }
    }
}

/// Nothing, for a requirement that any one approver meets.
fn describe(needed: &Requirement) -> Option<String> {
    let Requirement { approvers, quorum, passkey, not_requester } = needed;
    let count = if *quorum == 1 { "1 approval".into() } else { format!("{quorum} approvals") };
    let from = if approvers.is_empty() { String::new() } else { format!(" from {}", approvers.join(", ")) };
    let signed = if *passkey { ", signed with a passkey" } else { "" };
    let apart = if *not_requester { ", not from whoever started the task" } else { "" };
    Some(format!("{count}{from}{signed}{apart}")).filter(|text| text != "1 approval")
}
