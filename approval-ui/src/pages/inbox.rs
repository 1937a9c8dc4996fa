//! The requests that wait for a person, and those that no longer do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use askama::Template;
use axum::Extension;
use axum::extract::{Path, Query, State};
use keyleash_sdk::{Approval, ApprovalState};
use serde::Deserialize;

use super::card::{Card, obstacle};
use crate::filters;
use crate::guard::Viewer;
use crate::reply::{Page, Section};
use crate::routes::Broker;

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
    let approvals = broker.approvals().await?;
    let keep: Vec<&str> = wanted.keep.split(',').take(MOST_KEPT).collect();
    let agent = wanted.agent.as_deref();
    let is_pending = |approval: &&Approval| approval.state == ApprovalState::Pending;
    let is_for_viewer = |approval: &Approval| obstacle(approval, &viewer.user).is_none();

    let mut by_agent = BTreeMap::new();
    for approval in approvals.iter().filter(is_pending) {
        *by_agent.entry(approval.agent.as_str()).or_default() += 1;
    }
    let waiting = by_agent.values().sum();

    let (kept, mut queue): (Vec<_>, Vec<_>) =
        approvals.iter().partition(|one| keep.contains(&one.id.as_str()));
    queue.retain(|approval| is_pending(approval) && agent.is_none_or(|agent| agent == approval.agent));
    queue.sort_by_key(|approval| !is_for_viewer(approval));
    // Cards that this person can do nothing about must not keep out those that they can.
    let open = kept.iter().copied().filter(is_pending);
    let (to_answer, on_screen) = (open.clone().filter(|one| is_for_viewer(one)).count(), open.count());
    let fits = |(place, one): &(usize, &&Approval)| {
        place + (if is_for_viewer(one) { to_answer } else { on_screen }) < CARDS
    };
    let added = queue.iter().enumerate().take_while(fits).count();

    let mut cards: Vec<_> = kept.iter().map(|approval| Card::in_inbox(approval, &viewer.user)).collect();
    for approval in queue.iter().take(added) {
        cards.push(Card::in_inbox(approval, &viewer.user).with_earlier_calls(&broker).await?);
    }
    let title = if waiting == 0 { "Inbox".into() } else { format!("({waiting}) Inbox") };
    let inbox = Inbox { waiting, by_agent, agent, cards, unshown: queue.len() - added };
    viewer.page(&broker, Some(Section::INBOX), &title, inbox)
}

pub async fn answered(State(broker): State<Broker>, Extension(viewer): Extension<Viewer>) -> Page {
    let mut approvals = broker.approvals().await?;
    approvals.retain(|approval| approval.state != ApprovalState::Pending);
    approvals
        .sort_by_key(|approval| Reverse(approval.votes.last().map_or(approval.created, |vote| vote.time)));
    approvals.truncate(ANSWERED_ROWS);
    viewer.page(&broker, Some(Section::INBOX), "Answered", Answered { approvals })
}

pub async fn one(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Path(id): Path<String>,
) -> Page {
    let approval = broker.approval(&id).await?;
    let card = Card::whole(&approval, &viewer.user).with_earlier_calls(&broker).await?;
    viewer.page(&broker, Some(Section::INBOX), &format!("Request from {}", approval.agent), One { card })
}
