//! The actions of a request under one reading of its path.

use std::borrow::Cow;

use crate::body::Content;
use crate::denial::brief;
use crate::protocol::{Intent, Protocol};
use crate::route::Route;
use crate::{Action, Denial, Service};

type Named<'a> = Vec<(&'a str, Cow<'a, str>)>;

#[derive(Debug)]
pub(crate) struct Reading<'a> {
    service: &'a Service,
    pub routes: &'a [Route],
    /// The parameters of a protocol's path, which all of its actions share.
    pub shared: Named<'a>,
    /// Until `settled`: for plain HTTP every candidate, and for a protocol none.
    pub actions: Vec<Action<'a>>,
    pub settled: bool,
}

impl<'a> Reading<'a> {
    pub fn new(
        service: &'a Service,
        routes: &'a [Route],
        segments: &[Cow<'a, str>],
        host: Option<(&'a str, Cow<'a, str>)>,
    ) -> Self {
        let named = |route: &'a Route| {
            let mut named = route.pattern.capture(segments);
            named.extend(host.clone());
            named
        };
        let mut reading = Self { service, routes, shared: Vec::new(), actions: Vec::new(), settled: false };
        if reading.protocol() == Protocol::Http {
            let action =
                |route: &'a Route| Some(Action::new(service.operations.get(route.operation)?, named(route)));
            reading.actions = routes.iter().filter_map(action).collect();
        } else {
            reading.shared = routes.first().map(named).unwrap_or_default();
        }
        reading
    }

    pub fn protocol(&self) -> Protocol {
        self.routes.first().map_or(Protocol::Http, |route| route.target.protocol)
    }

    pub fn shares_routes(&self, other: &Self) -> bool {
        std::ptr::eq(self.routes, other.routes)
    }

    pub fn reads_body(&self) -> bool {
        let mut expressions = self.actions.iter().flat_map(|action| action.operation.expressions());
        self.protocol().reads_body() || expressions.any(|expression| expression.reads("body"))
    }

    /// `intents` are those of the request's protocol, if it has one.
    pub fn settle(&mut self, intents: &[Intent], content: &Content<'_>) -> Result<(), Denial> {
        if self.protocol() != Protocol::Http {
            for intent in intents {
                let chosen = choose(self.candidates(intent), content)?;
                if chosen.is_empty() {
                    return Err(self.unknown(&format!("`{}`", brief(&intent.key))));
                }
                self.actions.extend(chosen);
            }
        } else if self.actions.iter().any(|action| action.operation.expressions().next().is_some()) {
            self.actions = choose(self.actions.clone(), content)?;
        }
        if self.actions.is_empty() {
            return Err(self.unknown("this form of the request"));
        }
        self.settled = true;
        Ok(())
    }

    fn candidates(&self, intent: &Intent) -> Vec<Action<'a>> {
        let fitting = self.routes.iter().filter(|route| route.target.fits(intent));
        let is_narrow = fitting.clone().any(|route| route.target.only.is_some());
        let action = |route: &Route| {
            let own = intent.named.iter().map(|(name, value)| (*name, value.clone().into()));
            Some(Action {
                operation: self.service.operations.get(route.operation)?,
                named: self.shared.iter().cloned().chain(own).collect(),
                arguments: intent.arguments.clone(),
                id_paths: intent.id_paths.clone(),
            })
        };
        fitting.filter(|route| route.target.only.is_some() == is_narrow).filter_map(action).collect()
    }

    fn unknown(&self, what: &str) -> Denial {
        Denial::not_granted(
            format!("no operation of {} covers {what}", self.service.name),
            "Use a granted operation, or ask the agent's owner to add this one.",
        )
    }
}

/// Keeps the candidates whose `when` holds, or else the one that has none.
fn choose<'a>(candidates: Vec<Action<'a>>, content: &Content<'_>) -> Result<Vec<Action<'a>>, Denial> {
    let (mut chosen, mut fallback) = (Vec::new(), Vec::new());
    for action in candidates {
        let Some(when) = &action.operation.when else {
            fallback.push(action);
            continue;
        };
        let cannot_tell = |why| {
            let detail = format!("cannot tell whether this is {}: {why}", action.operation);
            Denial::ambiguous(detail, "Send the request as the API's reference describes it.")
        };
        if content.holds(when, &action)?.map_err(cannot_tell)? {
            chosen.push(action);
        }
    }
    let actions = if chosen.is_empty() { fallback } else { chosen };
    actions.into_iter().map(|action| derive(action, content)).collect()
}

/// A parameter that cannot be worked out is missing, which satisfies no pin.
fn derive<'a>(mut action: Action<'a>, content: &Content<'_>) -> Result<Action<'a>, Denial> {
    let operation = action.operation;
    let values = operation.derived.iter().map(|(_, expression)| content.evaluate(expression, &action));
    let values: Vec<_> = values.collect::<Result<_, _>>()?;
    for ((name, _), value) in operation.derived.iter().zip(values) {
        action.named.retain(|(known, _)| known != name);
        match value {
            Ok(cel::Value::String(text)) => action.named.push((name, text.to_string().into())),
            Ok(cel::Value::Int(number)) => action.named.push((name, number.to_string().into())),
            _ => {}
        }
    }
    // An argument must not stand in for a parameter that the operation gets elsewhere.
    action.arguments.retain(|name, _| !operation.params.contains(name));
    Ok(action)
}
