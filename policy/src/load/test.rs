//! Compiles `[[tests]]`. A test that cannot be run is an error; one that fails is for `check` to report.

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde_json::Value;

use super::Report;
use crate::problem::Fault;
use crate::settings::TestTable;
use crate::spanned::Spanned;
use crate::{Effect, Example, Policy, Test, TestSubject, Tier};

pub(super) fn load(policy: &Policy, tables: Vec<Spanned<TestTable>>, report: &mut Report<'_>) -> Vec<Test> {
    let mut load = |table: &Spanned<TestTable>| report.check(table, compile(policy, table.get_ref()));
    tables.iter().filter_map(&mut load).collect()
}

fn compile(policy: &Policy, table: &TestTable) -> Result<Test, Fault> {
    let agent = &table.agent;
    if policy.agent(agent).is_none() {
        let known = policy.agents.iter().map(|agent| agent.name.as_str());
        return Err(Fault::new(format!("unknown agent `{agent}`")).nearest(agent, known));
    }
    let is_bare = table.scope.is_empty() && table.headers.is_empty() && table.body.is_none();
    let (text, subject) = match (&table.request, &table.operations) {
        (Some(request), None) => (request.as_str(), TestSubject::Request(Box::new(example(request, table)?))),
        (None, Some(grant)) if is_bare && grant.pins().is_empty() => {
            policy.covered(grant)?;
            (grant.as_str(), TestSubject::Operations(grant.clone()))
        }
        _ => {
            let fault = Fault::new("a test has either a `request`, or `operations` alone and without pins");
            return Err(fault.help("as in request = \"GET https://api.example.test/v1/items\""));
        }
    };
    let scope = (!table.scope.is_empty()).then(|| table.scope.join(" ").parse()).transpose();
    let test = Test {
        name: table.name.clone().unwrap_or_else(|| format!("{agent}: {text}")),
        agent: agent.clone(),
        scope: scope.map_err(Fault::new)?,
        expect: table.expect,
        probe: table.probe,
        subject,
    };
    if test.probe && !is_plain_read(policy, &test) {
        return Err(Fault::new("a probe is really sent, so it must be a GET of a `read` operation")
            .help("give it a `request` with no body, and expect = \"allow\""));
    }
    Ok(test)
}

fn example(request: &str, table: &TestTable) -> Result<Example, Fault> {
    let (method, url) =
        request.trim().split_once(' ').ok_or_else(|| Fault::new("`request` is a method and a URL"))?;
    let header = |(name, value): (&String, &String)| {
        let parsed = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
        parsed.ok_or_else(|| Fault::new(format!("the header `{}` is malformed", name.escape_debug())))
    };
    let headers: HeaderMap = table.headers.iter().map(header).collect::<Result<_, _>>()?;
    let body = table.body.as_ref().map(|body| match body {
        Value::String(text) => text.clone(),
        value => value.to_string(),
    });
    Example::new(method, url.trim(), headers, body).map_err(Fault::new)
}

fn is_plain_read(policy: &Policy, test: &Test) -> bool {
    let TestSubject::Request(example) = &test.subject else { return false };
    test.expect == Effect::Allow
        && example.method == Method::GET
        && example.body.is_none()
        && policy.explain(example, &test.chain()).tier == Some(Tier::Read)
}
