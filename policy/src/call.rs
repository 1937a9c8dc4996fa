//! A described request.

use std::borrow::Cow;
use std::sync::Arc;

use http::Method;
use http::header::CONTENT_LENGTH;

use crate::body::{Body, Content, Format};
use crate::route::Route;
use crate::summary::Summary;
use crate::{Action, Denial, Link, Operation, Policy, Request, Service, Tier, overrides};

#[derive(Debug)]
pub struct Call<'a> {
    pub(crate) policy: &'a Policy,
    service: &'a Arc<Service>,
    request: Request<'a>,
    pub(crate) content: Content<'a>,
    pub(crate) plain: Reading<'a>,
    /// How else a server might read the path.
    pub(crate) others: Vec<Reading<'a>>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        service: &'a Arc<Service>,
        request: Request<'a>,
        content: Content<'a>,
        plain: Reading<'a>,
        others: Vec<Reading<'a>>,
    ) -> Result<Self, Denial> {
        let mut call = Self { policy, service, request, content, plain, others };
        if !call.operations().flat_map(Operation::expressions).any(|expression| expression.reads("body")) {
            call.settle()?;
        }
        Ok(call)
    }

    pub fn service(&self) -> &'a Arc<Service> {
        self.service
    }

    /// What the request does. Where that depends on a body not yet read, all that it might do.
    pub fn actions(&self) -> &[Action<'a>] {
        &self.plain.actions
    }

    /// The operation of the highest tier.
    pub fn operation(&self) -> Option<&'a Operation> {
        self.actions().iter().rev().map(|action| action.operation).max_by_key(|operation| operation.tier)
    }

    pub fn tier(&self) -> Tier {
        self.operation().map_or(Tier::Irreversible, |operation| operation.tier)
    }

    pub fn allows_range(&self) -> bool {
        self.operations().all(|operation| operation.range)
    }

    pub fn allows_cookies(&self) -> bool {
        self.operations().all(|operation| operation.cookies)
    }

    /// The call in plain words, if its operations have any. It quotes the agent's text.
    pub fn summary(&self) -> Option<String> {
        self.actions().iter().find(|action| action.operation.summary.is_some())?;
        let render = |action: &Action<'_>| match &action.operation.summary {
            Some(summary) => summary.render(&self.content, action),
            None => action.operation.to_string(),
        };
        Some(self.actions().iter().map(render).collect::<Vec<_>>().join("; "))
    }

    /// Whether [`Call::read_body`] comes before [`Call::decide`].
    pub fn needs_body(&self, chain: &[Link<'_>]) -> bool {
        if !matches!(self.content.body, Body::Unread) {
            return false;
        }
        if !self.plain.settled {
            return true;
        }
        let format = || Format::of(self.request.headers);
        let agents = chain
            .iter()
            .filter_map(|link| self.policy.agent(link.agent))
            .filter(|agent| agent.rules.conditional);
        let rules =
            agents.flat_map(|agent| self.operations().flat_map(|operation| agent.rules.covering(operation)));
        // A body can shadow a name in the query.
        let mut conditions = rules.filter_map(|rule| rule.when.as_ref());
        if conditions.any(|when| {
            when.reads("body") || when.reads("query") && matches!(format(), Format::Json | Format::Form)
        }) {
            return true;
        }
        let length =
            self.request.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        length.is_some_and(|length: usize| (1..=self.service.max_body).contains(&length))
            && (self.may_override()
                || self
                    .operations()
                    .filter_map(|operation| operation.summary.as_ref())
                    .any(Summary::reads_body))
    }

    /// Takes the whole body, with any content encoding removed.
    pub fn read_body(&mut self, bytes: &[u8]) -> Result<(), Denial> {
        self.content.body = Body::parse(Format::of(self.request.headers), bytes);
        if self.may_override() {
            overrides::check_form(bytes)?;
        }
        if let Body::Fields(fields) = &self.content.body {
            fields.keys().try_for_each(overrides::check_key)?;
        }
        self.settle()
    }

    /// Whether a web framework would look in the body for `_method`.
    fn may_override(&self) -> bool {
        self.request.method == Method::POST
            && matches!(Format::of(self.request.headers), Format::Form | Format::Unlabelled)
    }

    fn operations(&self) -> impl Iterator<Item = &'a Operation> {
        [&self.plain]
            .into_iter()
            .chain(&self.others)
            .flat_map(|reading| &reading.actions)
            .map(|action| action.operation)
    }

    fn settle(&mut self) -> Result<(), Denial> {
        for reading in [&mut self.plain].into_iter().chain(&mut self.others) {
            reading.settle(&self.content)?;
        }
        if self.plain.actions.is_empty() {
            return Err(Denial::not_granted(
                format!("no operation of {} covers this form of the request", self.service.name),
                "Ask the agent's owner to add an operation for it.",
            ));
        }
        match self.operations().find(|operation| self.request.websocket && !operation.websocket) {
            Some(operation) => Err(Denial::not_granted(
                format!("{operation} is not a WebSocket operation"),
                "Send a plain request, or ask the agent's owner for an operation with websocket = true.",
            )),
            None => Ok(()),
        }
    }
}

/// The actions of a request under one reading of its path.
#[derive(Debug)]
pub(crate) struct Reading<'a> {
    routes: &'a [Route],
    pub actions: Vec<Action<'a>>,
    /// Until this is set, `actions` holds every candidate.
    pub settled: bool,
}

impl<'a> Reading<'a> {
    pub fn new(
        service: &'a Service,
        routes: &'a [Route],
        segments: &[Cow<'a, str>],
        host: Option<(&'a str, &'a str)>,
    ) -> Self {
        let action = |route: &'a Route| {
            let mut named = route.pattern.capture(segments);
            named.extend(host.map(|(name, value)| (name, value.into())));
            Some(Action { operation: service.operations.get(route.operation)?, named })
        };
        Self { routes, actions: routes.iter().filter_map(action).collect(), settled: false }
    }

    pub fn shares_routes(&self, other: &Self) -> bool {
        std::ptr::eq(self.routes, other.routes)
    }

    /// Keeps the operations whose `when` holds, or else the one that has none, and works out their parameters.
    fn settle(&mut self, content: &Content<'_>) -> Result<(), Denial> {
        if !self.settled && self.actions.iter().any(|action| action.operation.expressions().next().is_some())
        {
            let (mut chosen, mut fallback) = (Vec::new(), Vec::new());
            for action in &self.actions {
                let Some(when) = &action.operation.when else {
                    fallback.push(action.clone());
                    continue;
                };
                let cannot_tell = |why| {
                    let detail = format!("cannot tell whether this is {}: {why}", action.operation);
                    Denial::ambiguous(detail, "Send the request as the API's reference describes it.")
                };
                if content.holds(when, action)?.map_err(cannot_tell)? {
                    chosen.push(action.clone());
                }
            }
            let actions = if chosen.is_empty() { fallback } else { chosen };
            self.actions =
                actions.into_iter().map(|action| derive(action, content)).collect::<Result<_, _>>()?;
        }
        self.settled = true;
        Ok(())
    }
}

/// A parameter that cannot be worked out is missing, which satisfies no pin.
fn derive<'a>(mut action: Action<'a>, content: &Content<'_>) -> Result<Action<'a>, Denial> {
    let source = action.clone();
    for (name, expression) in &source.operation.derived {
        action.named.retain(|(known, _)| known != name);
        match content.evaluate(expression, &source)? {
            Ok(cel::Value::String(text)) => action.named.push((name, text.to_string().into())),
            Ok(cel::Value::Int(number)) => action.named.push((name, number.to_string().into())),
            _ => {}
        }
    }
    Ok(action)
}
