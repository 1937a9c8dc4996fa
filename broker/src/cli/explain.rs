//! `explain`: the policy file's decision on a request. Nothing is dialled.

use anyhow::Context as _;
use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use keyleash_policy::{Decision, Denial, Link, Origin, Policy, Request, Scope};
use serde::Serialize;

use super::Context;
use super::output::joined;
use crate::broker::read_policy;

#[derive(Args)]
pub struct Explain {
    #[arg(long)]
    agent: String,
    /// Judge it for a task with these grants only
    #[arg(long, value_name = "GRANT")]
    scope: Vec<String>,
    /// As `Name: value`
    #[arg(long = "header", short = 'H', value_name = "HEADER", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// JSON if it starts with a brace or bracket, else a form, unless a Content-Type header says otherwise
    #[arg(long, short = 'd', alias = "data")]
    body: Option<String>,
    method: String,
    url: String,
}

#[derive(Default, Serialize)]
struct Explanation {
    decision: &'static str,
    rule: String,
    code: Option<&'static str>,
    detail: Option<String>,
    next_step: Option<String>,
    service: Option<String>,
    operation: Option<String>,
    tier: Option<&'static str>,
    params: serde_json::Map<String, serde_json::Value>,
    approval_rules: Vec<String>,
    /// Whether the decision turns on a body, and none was given.
    needs_body: bool,
}

impl Explain {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let policy = read_policy(&context.home)?;
        policy.agent(&self.agent).with_context(|| format!("the policy has no agent `{}`", self.agent))?;
        let scope: Option<Scope> =
            (!self.scope.is_empty()).then(|| self.scope.join(" ").parse()).transpose()?;
        let method: Method = self.method.to_uppercase().parse().context("the method is malformed")?;
        let (origin, rest) = Origin::split_url(&self.url).context("the URL is malformed")?;
        let rest = rest.split('#').next().unwrap_or_default();
        let (path, query) = rest.split_once('?').map_or((rest, None), |(path, query)| (path, Some(query)));
        let mut headers: HeaderMap = self.headers.iter().cloned().collect();
        if let Some(body) = &self.body {
            let kind = if body.trim_start().starts_with(['{', '[']) {
                "application/json"
            } else {
                "application/x-www-form-urlencoded"
            };
            headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        let websocket = headers
            .get(header::UPGRADE)
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let path = if path.is_empty() { "/" } else { path };
        let request = Request { method: &method, origin: &origin, path, query, headers: &headers, websocket };

        let mut explanation = Explanation::default();
        let chain = [Link { agent: &self.agent, scope: scope.as_ref() }];
        if let Err(Denial { code, rule, detail, next_step }) =
            explanation.judge(&policy, request, &chain, self.body.as_deref())
        {
            let (code, detail, next_step) = (Some(code.as_str()), Some(detail), Some(next_step));
            explanation = Explanation { decision: "deny", rule, code, detail, next_step, ..explanation };
        }
        context.show(&explanation, Explanation::plain)
    }
}

impl Explanation {
    fn judge(
        &mut self,
        policy: &Policy,
        request: Request<'_>,
        chain: &[Link<'_>],
        body: Option<&str>,
    ) -> Result<(), Denial> {
        let mut call = policy.describe(request)?;
        self.needs_body = body.is_none() && call.needs_body(chain);
        let read = call.read_body(body.unwrap_or_default().as_bytes());
        self.service = Some(call.service().name.clone());
        self.operation = call.operation().map(|operation| operation.name.clone());
        self.tier = Some(call.tier().as_str());
        self.params = call.actions().iter().flat_map(|action| action.params()).collect();
        read?;
        (self.decision, self.rule) = match call.decide(chain) {
            Decision::Allow(allowed) => ("allow", allowed.rule().to_owned()),
            Decision::Ask(asked) => {
                self.approval_rules = asked.approval_rules().iter().map(|rule| rule.name.clone()).collect();
                ("ask", asked.rule().to_owned())
            }
            Decision::Deny(denial) => return Err(denial),
        };
        Ok(())
    }

    fn plain(&self) -> String {
        let operation = self.service.as_ref().zip(self.operation.as_ref()).zip(self.tier);
        let fields = [
            (
                "operation",
                operation.map(|((service, operation), tier)| format!("{service}:{operation} ({tier})")),
            ),
            ("params", Some(joined(self.params.iter().map(|(name, value)| format!("{name}={value}"))))),
            ("rule", Some(self.rule.clone())),
            ("approval", Some(joined(&self.approval_rules))),
            ("why", self.detail.clone()),
            ("next step", self.next_step.clone()),
            (
                "note",
                self.needs_body.then(|| "the decision turns on the body; give one with --body".to_owned()),
            ),
        ];
        let lines = fields.into_iter().filter_map(|(name, value)| {
            Some(format!("\n  {name:<11}{}", value.filter(|value| !value.is_empty())?))
        });
        format!(
            "{}{}{}",
            self.decision,
            self.code.map(|code| format!(" ({code})")).unwrap_or_default(),
            lines.collect::<String>()
        )
    }
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parse = |(name, value): (&str, &str)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?));
    text.split_once(':').and_then(parse).ok_or("write it as `Name: value`")
}
