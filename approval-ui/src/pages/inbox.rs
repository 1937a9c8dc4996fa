//! The requests that wait for a person, and those that no longer do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, Query, State};
use futures_util::future::try_join_all;
use http::HeaderMap;
use keyleash_sdk::{Approval, ApprovalState};
use serde::Deserialize;

use super::card::Card;
use crate::guard::Viewer;
use crate::reply::{Page, Section};
use crate::routes::Broker;
use crate::{Failure, Say, filters};

/// Sent by `live.js`. A header, since no link may lead to a card without its body.
const REFRESH: &str = "keyleash-refresh";
const CARDS: usize = 20;
const ANSWERED_ROWS: usize = 100;
/// More than `live.js` ever names.
const MOST_KEPT: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    agent: Option<String>,
    /// The cards already on screen. They stay, to show their outcome.
    keep: String,
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox<'a> {
    waiting: usize,
    by_agent: BTreeMap<&'a str, usize>,
    agent: Option<&'a str>,
    cards: Vec<Card<'a>>,
    unshown: usize,
}

#[derive(Template)]
#[template(path = "answered.html")]
struct Answered {
    approvals: Vec<Approval>,
}

#[derive(Template)]
#[template(path = "approval.html")]
struct One<'a> {
    card: Card<'a>,
}

pub async fn waiting(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Query(wanted): Query<Wanted>,
) -> Page {
    let (pending, user) = (broker.pending().await?, &viewer.user);
    let mut by_agent = BTreeMap::new();
    for approval in &pending {
        *by_agent.entry(approval.agent.as_str()).or_default() += 1;
    }
    let (waiting, agent) = (pending.len(), wanted.agent.as_deref());

    let mut kept = Vec::new();
    for id in wanted.keep.split(',').take(MOST_KEPT) {
        kept.extend(broker.approval(id).await.ok());
    }
    let is_new = |approval: &&Approval| kept.iter().all(|shown| shown.id != approval.id);
    let queue = pending.iter().filter(|one| agent.is_none_or(|agent| agent == one.agent)).filter(is_new);

    // Cards that this person cannot approve come last, and never keep out those that they can.
    let is_theirs = |approval: &&Approval| matches!(broker.say_of(user, approval), Say::Full);
    let (theirs, others): (Vec<_>, Vec<_>) = queue.partition(is_theirs);
    let open: Vec<_> = kept.iter().filter(|shown| shown.state == ApprovalState::Pending).collect();
    let room = CARDS.saturating_sub(open.iter().copied().filter(is_theirs).count());
    let mut added: Vec<_> = theirs.iter().take(room).collect();
    added.extend(others.iter().take(CARDS.saturating_sub(open.len() + added.len())));
    let unshown = theirs.len() + others.len() - added.len();

    let mut cards: Vec<_> = kept.iter().map(|approval| Card::in_inbox(&broker, approval, user)).collect();
    let mut drawing = Vec::new();
    for approval in added {
        drawing.push(Card::in_inbox(&broker, approval, user).with_earlier_calls(&broker));
    }
    cards.extend(try_join_all(drawing).await?);
    let title = if waiting == 0 { "Inbox".into() } else { format!("({waiting}) Inbox") };
    let inbox = Inbox { waiting, by_agent, agent, cards, unshown };
    viewer.page(&broker, Some(Section::INBOX), &title, inbox)
}

pub async fn answered(State(broker): State<Broker>, Extension(viewer): Extension<Viewer>) -> Page {
    let mut approvals = broker.answered().await?;
    approvals
        .sort_by_key(|approval| Reverse(approval.votes.last().map_or(approval.created, |vote| vote.time)));
    approvals.truncate(ANSWERED_ROWS);
    viewer.page(&broker, Some(Section::INBOX), "Answered", Answered { approvals })
}

pub async fn one(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Page {
    // Anyone can link here, so the page does not repeat the id.
    let gone = |failure: Failure| {
        Failure::new(failure.code, "there is no such request, or it was closed over a day ago")
    };
    let approval = broker.approval(&id).await.map_err(gone)?;
    let card = if headers.contains_key(REFRESH) {
        Card::without_body(&broker, &approval, &viewer.user)
    } else {
        Card::whole(&broker, &approval, &viewer.user).with_earlier_calls(&broker).await?
    };
    viewer.page(&broker, Some(Section::INBOX), &format!("Request from {}", approval.agent), One { card })
}
