//! A click on Approve or Reject. Anyone who can see a message can click, so each is checked.

use keyleash_policy::{ChannelKind, Slack};
use keyleash_sdk::{Answer, Code, User};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::card::{APPROVE, REJECT, whole_request};
use super::{Place, call, escape};
use crate::approvals::Ballot;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::refusal::{Refusal, Refused};

/// The parts of a `block_actions` payload that count.
#[derive(Deserialize)]
pub struct Click {
    user: Member,
    container: Container,
    actions: [Action; 1],
}

#[derive(Deserialize)]
struct Member {
    id: String,
    #[serde(default)]
    team_id: String,
}

#[derive(Deserialize)]
struct Container {
    channel_id: String,
    message_ts: String,
}

#[derive(Deserialize)]
struct Action {
    action_id: String,
    /// The approval's id.
    value: String,
}

impl Click {
    /// `workspace` is the one in which the app is installed. A click that does not count is explained to its
    /// maker alone.
    pub async fn handle(self, broker: &Broker, channel: &str, workspace: &str) {
        let config = broker.config();
        let Some(link) = config.channel(channel) else { return };
        let ChannelKind::Slack(slack) = &link.settings.kind else { return };
        let Err(refusal) = self.vote(broker, channel, slack, workspace).await else { return };

        let Member { id, team_id } = &self.user;
        let details =
            json!({ "via": channel, "detail": format!("a click by {team_id}/{id} in Slack: {refusal}") });
        broker.audit.record(&Subject::new("control").refused(refusal.code()), &details);
        let text = escape(&format!("That did not count: {refusal}."));
        let body = json!({ "channel": self.container.channel_id, "user": id, "text": text });
        if let Err(failure) =
            call::<IgnoredAny>(broker, link, &slack.bot_secret, "chat.postEphemeral", &body).await
        {
            tracing::warn!("channel `{channel}`: {}", failure.cause);
        }
    }

    async fn vote(&self, broker: &Broker, channel: &str, slack: &Slack, workspace: &str) -> Refused<()> {
        let [Action { action_id, value: id }] = &self.actions;
        let approve = match action_id.as_str() {
            APPROVE => true,
            REJECT => false,
            _ => return Ok(()),
        };
        let user = self.user(broker, slack, workspace)?;
        // Another message could put this approval's id under a different story.
        let clicked =
            Place { channel: self.container.channel_id.clone(), ts: self.container.message_ts.clone() };
        let posted = broker.notifier.ledger.get(channel, id).and_then(|told| told.place);
        if posted != Some(clicked) || whole_request(&broker.approvals.get(id)?).is_none() {
            return Err(Refusal::new(
                Code::Forbidden,
                "this message cannot decide that request; use the console",
            ));
        }
        let ballot = Ballot { approve, answer: Answer::default(), via: channel.to_owned(), passkey: None };
        broker.approvals.decide(&user, id, ballot).await.map(drop)
    }

    fn user(&self, broker: &Broker, slack: &Slack, workspace: &str) -> Refused<User> {
        // A member id is unique only within its workspace, and a shared channel has several.
        let Member { id, team_id } = &self.user;
        let name = slack
            .users
            .get(&format!("{team_id}/{id}"))
            .or(slack.users.get(id).filter(|_| team_id == workspace));
        name.and_then(|name| broker.users.get(name)).ok_or_else(|| {
            Refusal::new(Code::Unauthenticated, "this Slack account belongs to no Keyleash user")
        })
    }
}
