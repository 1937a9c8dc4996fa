//! A described request.

use std::sync::Arc;

use http::Method;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use serde_json::Value;

use crate::body::{Body, Content, Format};
use crate::overrides::{self, FormWatch};
use crate::protocol::git::{self, Push};
use crate::protocol::mcp::{self, Message};
use crate::protocol::{Intent, Protocol, graphql};
use crate::reading::Reading;
use crate::summary::Summary;
use crate::{Action, Denial, Link, Operation, Policy, Request, Service, Tier};

const MAX_SUMMARIES: usize = 20;

#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) policy: &'a Policy,
    service: &'a Arc<Service>,
    request: Request<'a>,
    pub(crate) content: Content<'a>,
    pub(crate) plain: Reading<'a>,
    /// How else a server might read the path.
    pub(crate) others: Vec<Reading<'a>>,
    push: Option<Box<Push>>,
    message: Option<Box<Message>>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        service: &'a Arc<Service>,
        request: Request<'a>,
        plain: Reading<'a>,
        others: Vec<Reading<'a>>,
    ) -> Result<Self, Denial> {
        let content = Content::new(request.headers, request.query.unwrap_or_default());
        let mut call = Self { policy, service, request, content, plain, others, push: None, message: None };
        if !service.is_local && !call.readings().any(Reading::reads_body) {
            call.settle(&[])?;
        }
        Ok(call)
    }

    pub fn service(&self) -> &'a Arc<Service> {
        self.service
    }

    pub fn request(&self) -> &Request<'a> {
        &self.request
    }

    pub fn protocol(&self) -> Protocol {
        self.plain.protocol()
    }

    /// What the request does. Where that depends on the body, it is known only after [`Call::read_body`].
    pub fn actions(&self) -> &[Action<'a>] {
        &self.plain.actions
    }

    /// The first operation of the highest tier.
    pub fn operation(&self) -> Option<&'a Operation> {
        self.actions()
            .iter()
            .rev()
            .map(|action| action.operation)
            .max_by_key(|operation| (operation.tier, !operation.incidental))
    }

    pub fn tier(&self) -> Tier {
        self.operation().map_or(Tier::Irreversible, |operation| operation.tier)
    }

    /// What the call costs a budget of irreversible actions.
    pub fn irreversible_actions(&self) -> usize {
        self.actions().iter().filter(|action| action.operation.tier == Tier::Irreversible).count()
    }

    pub fn allows_range(&self) -> bool {
        self.plain.settled && self.operations().all(|operation| operation.range)
    }

    pub fn allows_cookies(&self) -> bool {
        self.plain.settled && self.operations().all(|operation| operation.cookies)
    }

    /// Set where a token must be sent as the password of this Basic user.
    pub fn git_user(&self) -> Option<&'a str> {
        self.service.git_user.as_deref().filter(|_| self.protocol().is_git())
    }

    /// The commands of a git push, once read, even if the push was then refused.
    pub fn push(&self) -> Option<&Push> {
        self.push.as_deref()
    }

    /// The envelope of an MCP message, once read, even if the message was then refused.
    pub fn message(&self) -> Option<&Message> {
        self.message.as_deref()
    }

    /// The name of the MCP tool that is called.
    pub fn tool(&self) -> Option<&str> {
        self.message().filter(|message| message.is("tools/call"))?;
        self.json().ok()?.pointer("/params/name")?.as_str()
    }

    /// The call in plain words, if its operations have any. It quotes the agent's text.
    pub fn summary(&self) -> Option<String> {
        if self.actions().len() < 2 {
            self.operation()?.summary.as_ref()?;
        }
        let render = |action: &Action<'_>| match &action.operation.summary {
            Some(summary) => summary.render(&self.content, action),
            None => action.operation.to_string(),
        };
        let mut actions: Vec<&Action<'_>> = self.actions().iter().collect();
        actions.sort_by_key(|action| std::cmp::Reverse(action.operation.tier));
        let mut parts: Vec<String> = actions.iter().copied().take(MAX_SUMMARIES).map(render).collect();
        if actions.len() > MAX_SUMMARIES {
            parts.push(format!("and {} more", actions.len() - MAX_SUMMARIES));
        }
        Some(parts.join("; "))
    }

    /// Whether [`Call::read_body`] comes before [`Call::decide`].
    pub fn needs_body(&self, chain: &[Link<'_>]) -> bool {
        if !matches!(self.content.body, Body::Unread) {
            return false;
        }
        if !self.plain.settled || self.adds_to_a_sum() {
            return true;
        }
        let format = || Format::of(self.request.headers);
        let agents = chain
            .iter()
            .filter_map(|link| self.policy.agent(link.agent))
            .filter(|agent| agent.rules.conditional);
        let rules = agents
            .flat_map(|agent| self.operations().flat_map(|operation| agent.rules.ever_covering(operation)));
        // A body can shadow a name in the query.
        let mut conditions = rules.filter_map(|rule| rule.when.as_ref());
        if conditions.any(|when| {
            when.reads("body")
                || when.reads("query") && matches!(format(), Format::Json | Format::Form | Format::Unclear)
        }) {
            return true;
        }
        let length =
            self.request.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        length.is_some_and(|length: usize| (1..=self.service.max_body).contains(&length))
            && (self.override_format().is_some_and(|format| format != Format::Multipart)
                || self
                    .operations()
                    .filter_map(|operation| operation.summary.as_ref())
                    .any(Summary::reads_body))
    }

    /// Takes the whole body, with any content encoding removed; of a git push, all that comes before the pack.
    pub fn read_body(&mut self, bytes: &[u8]) -> Result<(), Denial> {
        self.content.body = Body::parse(Format::of(self.request.headers), bytes);
        if let Some(mut watch) = self.override_format().map(FormWatch::new) {
            watch.feed(bytes)?;
        }
        if let Body::Fields(fields) = &self.content.body {
            fields.keys().try_for_each(overrides::check_key)?;
        }
        if self.plain.settled { Ok(()) } else { self.settle(bytes) }
    }

    /// What must watch a body that streams through unread, if a web framework would look in it for `_method`.
    pub fn form_watch(&self) -> Option<FormWatch> {
        self.override_format().filter(|_| matches!(self.content.body, Body::Unread)).map(FormWatch::new)
    }

    fn override_format(&self) -> Option<Format> {
        let format = (self.request.method == Method::POST).then(|| Format::of(self.request.headers));
        format.filter(|format| !matches!(format, Format::Json | Format::Other))
    }

    pub(crate) fn readings(&self) -> impl Iterator<Item = &Reading<'a>> {
        [&self.plain].into_iter().chain(&self.others)
    }

    fn operations(&self) -> impl Iterator<Item = &'a Operation> {
        self.readings().flat_map(|reading| &reading.actions).map(|action| action.operation)
    }

    fn settle(&mut self, bytes: &[u8]) -> Result<(), Denial> {
        if self.service.is_local {
            let parameters = crate::local::parameters(self.json()?)?;
            self.plain.actions.iter_mut().for_each(|action| action.arguments.clone_from(&parameters));
        }
        let intents = self.intents(bytes)?;
        // The plain reading comes last, so that it counts as settled only if all are.
        for reading in self.others.iter_mut().chain([&mut self.plain]) {
            reading.settle(&intents, &self.content)?;
        }
        match self.operations().find(|operation| self.request.websocket && !operation.websocket) {
            Some(operation) => Err(Denial::not_granted(
                format!("{operation} is not a WebSocket operation"),
                "Send a plain request, or ask the agent's owner for an operation with websocket = true.",
            )),
            None => Ok(()),
        }
    }

    fn intents(&mut self, bytes: &[u8]) -> Result<Vec<Intent>, Denial> {
        match self.protocol() {
            Protocol::Http => Ok(Vec::new()),
            Protocol::McpSession => Ok(vec![Intent::new(mcp::SESSION)]),
            Protocol::Mcp => {
                let message = Message::parse(self.json()?)?;
                let intents = message.intents(self.json()?, self.request.headers);
                self.message = Some(message.into());
                intents
            }
            Protocol::Graphql if !self.content.raw_query.is_empty() => Err(Denial::ambiguous(
                "a GraphQL request also has a query string",
                "Put everything in the JSON body.",
            )),
            Protocol::Graphql => graphql::intents(self.json()?, |key| {
                let routes = self.plain.routes.iter().filter(|route| route.target.key == key);
                let operations = routes.filter_map(|route| self.service.operations.get(route.operation));
                operations.flat_map(|operation| &operation.ids).map(String::as_str).collect()
            }),
            Protocol::GitRefs | Protocol::GitFetch | Protocol::GitPush => self.git_intents(bytes),
        }
    }

    fn git_intents(&mut self, bytes: &[u8]) -> Result<Vec<Intent>, Denial> {
        // `/repo/.git` is another name for `/repo`, and GitLab keeps a project's pages below `/-/`.
        if self
            .plain
            .shared
            .iter()
            .any(|(_, value)| value.split('/').any(|part| part == "-" || part.eq_ignore_ascii_case(".git")))
        {
            return Err(git::malformed("the path does not name a repository"));
        }
        let label = self.request.headers.get(CONTENT_TYPE).and_then(|label| label.to_str().ok());
        match (self.protocol(), self.content.raw_query, label) {
            (Protocol::GitRefs, "service=git-upload-pack", _)
            | (Protocol::GitFetch, "", Some("application/x-git-upload-pack-request")) => {
                Ok(vec![Intent::new(git::FETCH)])
            }
            (Protocol::GitRefs, "service=git-receive-pack", _) => Ok(vec![Intent::new(git::DISCOVER)]),
            (Protocol::GitPush, "", Some("application/x-git-receive-pack-request")) => {
                let push =
                    Push::parse(bytes)?.ok_or_else(|| git::malformed("the command list is cut short"))?;
                Ok(self.push.insert(push.into()).intents(&self.service.protected_refs))
            }
            _ => Err(git::malformed("its query or Content-Type is wrong")),
        }
    }

    fn json(&self) -> Result<&Value, Denial> {
        let fields = self.content.fields()?.filter(|_| Format::of(self.request.headers) == Format::Json);
        let unlabelled =
            || Denial::ambiguous("the body is not labelled as JSON", "Send Content-Type: application/json.");
        fields.map(|fields| &fields.value).ok_or_else(unlabelled)
    }
}
