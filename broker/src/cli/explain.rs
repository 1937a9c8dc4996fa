//! `explain`: the policy file's decision on a request. Nothing is dialled.

use anyhow::Context as _;
use clap::Args;
use http::{HeaderName, HeaderValue};
use keyleash_policy::{Example, Explanation, Link, Scope};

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

impl Explain {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let policy = read_policy(&context.home)?;
        policy.agent(&self.agent).with_context(|| format!("the policy has no agent `{}`", self.agent))?;
        let scope: Option<Scope> =
            (!self.scope.is_empty()).then(|| self.scope.join(" ").parse()).transpose()?;
        let example = Example::new(&self.method, &self.url, self.headers.into_iter().collect(), self.body);
        let chain = [Link { agent: &self.agent, scope: scope.as_ref() }];
        context.show(&policy.explain(&example.map_err(anyhow::Error::msg)?, &chain), plain)
    }
}

fn plain(found: &Explanation) -> String {
    let operation = found.service.as_ref().zip(found.operation.as_ref()).zip(found.tier);
    let fields = [
        (
            "operation",
            operation.map(|((service, operation), tier)| format!("{service}:{operation} ({tier})")),
        ),
        ("params", Some(joined(found.params.iter().map(|(name, value)| format!("{name}={value}"))))),
        ("rule", Some(found.rule.clone())),
        ("approval", Some(joined(&found.approval_rules))),
        ("why", found.detail.clone()),
        ("next step", found.next_step.clone()),
        ("note", found.needs_body.then(|| "the decision turns on the body; give one with --body".to_owned())),
    ];
    let lines = fields.into_iter().filter_map(|(name, value)| {
        Some(format!("\n  {name:<11}{}", value.filter(|value| !value.is_empty())?))
    });
    format!(
        "{}{}{}",
        found.decision,
        found.code.map(|code| format!(" ({code})")).unwrap_or_default(),
        lines.collect::<String>()
    )
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parse = |(name, value): (&str, &str)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?));
    text.split_once(':').and_then(parse).ok_or("write it as `Name: value`")
}
