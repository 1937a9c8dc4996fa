//! The gateway's side of git, GraphQL and MCP. The policy crate reads their requests; this words refusals
//! in their terms and reads the replies that matter.

mod events;
mod git;
mod graphql;
mod mcp;
mod pins;

use std::borrow::Cow;
use std::sync::Arc;

use axum::response::Response;
use http::header::{ACCEPT_ENCODING, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use hyper::body::Incoming;
use keyleash_policy::git::Push;
use keyleash_policy::mcp::Message;
use keyleash_policy::{Call, Protocol};

pub use self::events::Events;
pub use self::graphql::Ids;
pub use self::pins::{Fingerprints, Pins, REVIEW_LABEL, fingerprint};
use super::body::RequestBody;
use crate::broker::Broker;
use crate::refusal::{CODE_HEADER, Refusal, Refused};
use crate::tokens::Node;

/// How to talk to the client of one call. For plain HTTP it does nothing.
#[derive(Default)]
pub struct Dialect {
    voice: Option<Voice>,
    reader: Option<Reader>,
}

enum Voice {
    Git,
    /// A push whose commands have been read. It is answered like `Git` unless it is refused before it is sent.
    Push(Box<Push>),
    /// With the rest of its pack.
    RefusedPush(Box<Push>, Option<Incoming>),
    Mcp(Box<Message>),
}

enum Reader {
    Ids(graphql::Learner),
    Tools(mcp::ToolFilter),
}

impl Dialect {
    /// Comes between describing a call and deciding it.
    pub fn attend(
        &mut self,
        call: &mut Call<'_>,
        headers: &HeaderMap,
        broker: &Arc<Broker>,
        node: &Arc<Node>,
    ) {
        match call.protocol() {
            Protocol::Http => {}
            Protocol::GitRefs | Protocol::GitFetch | Protocol::GitPush => {
                let is_git = headers.get(USER_AGENT).is_some_and(|name| name.as_bytes().starts_with(b"git/"));
                let push = call.push().filter(|push| git::takes_report(push));
                self.voice = push.cloned().map(Box::new).map(Voice::Push).or(is_git.then_some(Voice::Git));
            }
            Protocol::Graphql => {
                broker.ids.recall(call, node);
                self.reader = graphql::Learner::new(call, broker, node).map(Reader::Ids);
            }
            Protocol::Mcp | Protocol::McpSession => {
                let request =
                    call.message().filter(|message| message.id.is_some() && message.method.is_some());
                self.voice = request.cloned().map(Box::new).map(Voice::Mcp);
                self.reader = mcp::ToolFilter::new(call, broker, node).map(Reader::Tools);
            }
        }
    }

    /// Asks for a reply that can be read as it comes.
    pub fn prepare(&self, headers: &mut HeaderMap) {
        if self.reader.is_some() {
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
    }

    pub fn read(&mut self, response: Response) -> Response {
        match self.reader.take() {
            None => response,
            Some(Reader::Ids(learner)) => learner.read(response),
            Some(Reader::Tools(filter)) => filter.apply(response),
        }
    }

    /// For a call that is refused before it is sent.
    pub(super) fn keep_pack(&mut self, body: &mut RequestBody) {
        self.voice = match self.voice.take() {
            Some(Voice::Push(push)) => Some(Voice::RefusedPush(push, body.take_unread())),
            other => other,
        };
    }

    /// A refusal that the client will show or act on. One about the token stays HTTP's, which clients answer.
    pub async fn refuse(self, refusal: &Refusal) -> Option<Response> {
        let mut response = match self.voice.filter(|_| !refusal.code().is_about_token())? {
            Voice::RefusedPush(push, pack) => Box::pin(git::report(&push, pack, refusal)).await,
            Voice::Git | Voice::Push(_) => git::notice(refusal),
            Voice::Mcp(request) => mcp::refuse(&request, refusal),
        };
        response
            .headers_mut()
            .extend(HeaderValue::try_from(refusal.code().to_string()).map(|code| (CODE_HEADER, code)));
        Some(response)
    }
}

/// Refuses what the policy would let through but a review has not.
pub fn check(call: &Call<'_>, broker: &Broker) -> Refused<()> {
    call.tool().map_or(Ok(()), |tool| broker.pins.check(&call.service().name, tool))
}

/// What an approver is shown of a body. Of a push that is the commands, whose object ids bind the pack.
pub fn shown<'b>(call: &Call<'_>, decoded: &'b [u8]) -> &'b [u8] {
    call.push().and_then(|push| decoded.get(..push.length)).unwrap_or(decoded)
}

/// The part of a body that a retry must repeat.
pub fn identity<'b>(call: &Call<'_>, sent: &'b [u8], decoded: &'b [u8]) -> Cow<'b, [u8]> {
    match call.protocol() {
        Protocol::GitPush => shown(call, decoded).into(),
        Protocol::Mcp => keyleash_policy::mcp::identity(decoded).map_or(sent.into(), Cow::Owned),
        _ => sent.into(),
    }
}

/// A refusal as lines for a person or a model.
fn explain(refusal: &Refusal) -> Vec<String> {
    let problem = refusal.clone().into_problem(refusal.code().status());
    let lines = [
        Some(format!("Keyleash: {}: {}", problem.code, problem.detail)),
        problem.rule.map(|rule| format!("Rule: {rule}")),
        problem.approval_id.map(|id| format!("Approval: {id}")),
        problem.next_step.map(|step| format!("Next step: {step}")),
    ];
    lines.into_iter().flatten().map(|line| keyleash_sdk::printable(&line).into_owned()).collect()
}
