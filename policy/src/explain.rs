//! The decision on a request that is written down, not sent.

use http::header::{CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, HeaderValue, Method};
use serde::Serialize;

use crate::{Decision, Denial, Effect, Link, Operation, Origin, Policy, Request, Tier};

#[derive(Debug, Clone)]
pub struct Example {
    pub method: Method,
    pub origin: Origin,
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub decision: Effect,
    pub rule: String,
    pub code: Option<&'static str>,
    pub detail: Option<String>,
    pub next_step: Option<String>,
    pub service: Option<String>,
    pub operation: Option<String>,
    pub tier: Option<Tier>,
    pub params: serde_json::Map<String, serde_json::Value>,
    pub approval_rules: Vec<String>,
    /// Whether the decision turns on a body, and none was given.
    pub needs_body: bool,
}

impl Example {
    /// With no `Content-Type`, a body is JSON if it starts with a brace or bracket, and else a form.
    pub fn new(
        method: &str,
        url: &str,
        mut headers: HeaderMap,
        body: Option<String>,
    ) -> Result<Self, String> {
        let method = method.to_uppercase().parse().map_err(|_| "the method is malformed")?;
        let (origin, rest) =
            Origin::split_url(url).map_err(|error| format!("the URL is malformed: {error}"))?;
        let rest = rest.split('#').next().unwrap_or_default();
        if let Some(body) = &body {
            let is_json = body.trim_start().starts_with(['{', '[']);
            let kind = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        let target = if rest.starts_with('/') { rest.to_owned() } else { format!("/{rest}") };
        Ok(Self { method, origin, target, headers, body })
    }

    fn request(&self) -> Request<'_> {
        let Self { method, origin, target, headers, .. } = self;
        let (path, query) =
            target.split_once('?').map_or((target.as_str(), None), |(path, query)| (path, Some(query)));
        let websocket =
            headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        Request { method, origin, path, query, headers, websocket }
    }
}

impl Policy {
    pub fn explain(&self, example: &Example, chain: &[Link<'_>]) -> Explanation {
        let mut explanation = Explanation {
            decision: Effect::Deny,
            rule: String::new(),
            code: None,
            detail: None,
            next_step: None,
            service: None,
            operation: None,
            tier: None,
            params: serde_json::Map::new(),
            approval_rules: Vec::new(),
            needs_body: false,
        };
        match explanation.judge(self, example, chain) {
            Ok(()) => explanation,
            Err(Denial { code, rule, detail, next_step }) => Explanation {
                rule,
                code: Some(code.as_str()),
                detail: Some(detail),
                next_step: Some(next_step),
                ..explanation
            },
        }
    }
}

impl Explanation {
    pub fn is_of(&self, operation: &Operation) -> bool {
        self.service.as_ref() == Some(&operation.service) && self.operation.as_ref() == Some(&operation.name)
    }

    fn judge(&mut self, policy: &Policy, example: &Example, chain: &[Link<'_>]) -> Result<(), Denial> {
        let mut call = policy.describe(example.request())?;
        self.needs_body = example.body.is_none() && call.needs_body(chain);
        let read = call.read_body(example.body.as_deref().unwrap_or_default().as_bytes());
        self.service = Some(call.service().name.clone());
        self.operation = call.operation().map(|operation| operation.name.clone());
        self.tier = Some(call.tier());
        self.params = call.actions().iter().flat_map(|action| action.params()).collect();
        read?;
        (self.decision, self.rule) = match call.decide(chain) {
            Decision::Allow(allowed) => (Effect::Allow, allowed.rule().to_owned()),
            Decision::Ask(asked) => {
                self.approval_rules = asked.approval_rules().iter().map(|rule| rule.name.clone()).collect();
                (Effect::Ask, asked.rule().to_owned())
            }
            Decision::Deny(denial) => return Err(denial),
        };
        Ok(())
    }
}
