//! One channel's waiting messages, the task that sends them, and how that is going.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keyleash_policy::ChannelKind;
use keyleash_sdk::{Alert, Approval, ApprovalState, ChannelProblem, ChannelStatus};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::ledger::Told;
use super::link::{Failure, Link};
use super::queue::{Next, Queue, Ticket, WAITING_FOR_AN_AGENT};
use super::{Message, slack};
use crate::broker::Broker;

/// Longer than any one attempt.
const LONGEST_TURN: Duration = Duration::from_secs(25);

pub struct Outbox {
    pub name: String,
    state: Mutex<State>,
    filled: Notify,
}

struct State {
    queue: Queue<Message>,
    status: ChannelStatus,
    listener_problem: Option<ChannelProblem>,
}

impl Outbox {
    pub fn new(name: &str) -> Self {
        let state = State { queue: Queue::new(), status: ChannelStatus::default(), listener_problem: None };
        Self { name: name.to_owned(), state: Mutex::new(state), filled: Notify::new() }
    }

    pub fn status(&self) -> ChannelStatus {
        let State { queue, status, listener_problem } = &*self.state.lock();
        let problem = status.problem.clone().or_else(|| listener_problem.clone());
        ChannelStatus { waiting: queue.len(), problem, ..status.clone() }
    }

    pub fn set_listener_problem(&self, cause: Option<String>) {
        self.state.lock().listener_problem = cause.map(|cause| self.problem(cause));
    }

    /// Queues a message, unless the channel has nothing to add to the revision that it was `told`.
    pub fn offer(&self, kind: &ChannelKind, approval: &Approval, told: Option<String>) {
        let mut state = self.state.lock();
        let said = match state.queue.latest(&approval.id) {
            Some(Message::Approval(queued)) => revision(kind, queued),
            _ => told,
        };
        if revision(kind, approval).is_none_or(|revision| Some(revision) == said) {
            return;
        }
        self.push(&mut state, &approval.agent, &approval.id, Message::Approval(approval.clone().into()));
    }

    /// Alerts queue apart from their agent's approvals, so that a flood of those cannot crowd them out.
    pub fn alert(&self, alert: &Arc<Alert>) {
        self.push(&mut self.state.lock(), "(alerts)", &alert.id, Message::Alert(alert.clone()));
    }

    fn push(&self, state: &mut State, agent: &str, id: &str, message: Message) {
        if !state.queue.push(agent, id, message, Instant::now()) {
            let cause = format!("{WAITING_FOR_AN_AGENT} messages about `{agent}` were waiting already");
            state.give_up(self.problem(cause));
        }
        self.filled.notify_one();
    }

    pub async fn keep_sending(self: Arc<Self>, broker: Arc<Broker>) {
        loop {
            let next = self.state.lock().queue.next(Instant::now());
            match next {
                Next::Idle => self.filled.notified().await,
                Next::WaitUntil(time) => drop(timeout_at(time, self.filled.notified()).await),
                Next::Send(ticket, message) => self.settle(ticket, self.send(&broker, message).await),
            }
        }
    }

    /// False when there was no longer anything to say.
    async fn send(&self, broker: &Broker, message: Message) -> Result<bool, Failure> {
        let config = broker.config();
        let Some(link) = config.channel(&self.name) else { return Ok(false) };
        let Message::Approval(queued) = message else {
            return link.send(broker, &message, None).await.map(|_| true);
        };
        // While a cluster changes its leader, two nodes may both have the message.
        let name = format!("notify/{}/{}", self.name, queued.id);
        let turn = broker.store.turn(&name, LONGEST_TURN).await?;
        let sent = self.tell(broker, link, *queued).await;
        turn.finish().await.ok();
        sent
    }

    async fn tell(&self, broker: &Broker, link: &Link, queued: Approval) -> Result<bool, Failure> {
        let (ledger, kind, id) = (&broker.notifier.ledger, &link.settings.kind, queued.id.clone());
        let (said, place) = ledger.get(&self.name, &id).map(|told| (told.revision, told.place)).unzip();
        let place = place.flatten();
        // A program gets every step. People get only the present, and are not called to what is over.
        let approval = match (kind, broker.approvals.get(&id)) {
            (_, Ok(current)) if revision(kind, &current) == said => return Ok(false),
            (ChannelKind::Webhook { .. }, _) => queued,
            (_, Ok(current)) if current.state == ApprovalState::Pending || place.is_some() => current,
            _ => return Ok(false),
        };
        let Some(revision) = revision(kind, &approval).filter(|revision| Some(revision) != said.as_ref())
        else {
            return Ok(false);
        };
        let place = link.send(broker, &Message::Approval(approval.into()), place.as_ref()).await?;
        ledger.note(&self.name, &id, Told { revision, place });
        Ok(true)
    }

    fn settle(&self, ticket: Ticket, outcome: Result<bool, Failure>) {
        let mut state = self.state.lock();
        match outcome {
            Ok(false) => state.queue.finish(ticket),
            Ok(true) => {
                state.queue.finish(ticket);
                state.status.delivered += 1;
                (state.status.last_delivery, state.status.problem) = (Some(Timestamp::now()), None);
            }
            Err(Failure { cause, retry }) if state.queue.retry(ticket, retry, Instant::now()) => {
                state.status.problem = Some(self.problem(cause));
            }
            Err(Failure { cause, .. }) => state.give_up(self.problem(cause)),
        }
    }

    fn problem(&self, cause: String) -> ChannelProblem {
        tracing::warn!("channel `{}`: {cause}", self.name);
        ChannelProblem { time: Timestamp::now(), cause }
    }
}

impl State {
    fn give_up(&mut self, problem: ChannelProblem) {
        self.status.failed += 1;
        (self.status.problem, self.status.last_failure) = (Some(problem.clone()), Some(problem));
    }
}

/// All that a channel of this kind says of an approval's progress. A message goes when it changes.
fn revision(kind: &ChannelKind, approval: &Approval) -> Option<String> {
    match kind {
        ChannelKind::Slack(_) => Some(slack::outcome(approval)),
        ChannelKind::Ntfy { .. } => {
            (approval.state == ApprovalState::Pending).then(|| approval.state.to_string())
        }
        ChannelKind::Webhook { .. } => Some(approval.state.to_string()),
    }
}
