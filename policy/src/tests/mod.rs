//! Tests of the crate through its public interface.

mod ambiguity;
mod decisions;
mod delegation;
mod git;
mod graphql;
mod hosts;
mod loading;
mod mcp;
mod presets;

use http::{HeaderMap, HeaderName};

use crate::{Call, Decision, Denial, Link, Origin, Policy, Request, Scope};

const BILLING: &str = r#"
[services.billing]
url = "https://billing.test"
[services.billing.operations]
"invoices.list" = { match = "GET /v1/invoices", tier = "read" }
"invoices.get" = { match = "GET /v1/invoices/{id}", tier = "read" }
"invoices.export" = { match = "GET /v1/invoices/{id}/export", tier = "irreversible" }
"invoices.note" = { match = "POST /v1/invoices/{id}/notes", tier = "write" }
"files.get" = { match = "GET /files/{*path}", tier = "read" }
"files.admin" = { match = "GET /files/admin", tier = "write" }
"events.watch" = { match = "GET /v1/events", tier = "write", websocket = true }
"refunds.create" = { match = "POST /v1/refunds", tier = "irreversible", summary = "Refund {body.amount} on {body.invoice}" }
"#;

/// A policy with these services and one agent, `a`, whose table ends with `rules`.
fn policy(services: &str, rules: &str) -> Policy {
    let source = format!("version = 1\n{services}\n[agents.a]\nowner = \"team\"\n{rules}");
    Policy::parse(&source).unwrap_or_else(|problems| panic!("{}", problems.render("policy", &source)))
}

#[derive(Debug, Clone, Default)]
struct Try {
    line: String,
    headers: HeaderMap,
    body: Vec<u8>,
}

/// `GET /path`, which goes to the first service, or `GET https://host/path`.
fn send(line: &str) -> Try {
    Try { line: line.into(), ..Try::default() }
}

impl Try {
    fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    fn body(self, label: &str, body: impl AsRef<[u8]>) -> Self {
        let body = body.as_ref().to_vec();
        Self {
            body: body.clone(),
            ..self.header("content-type", label).header("content-length", &body.len().to_string())
        }
    }

    fn json(self, body: impl ToString) -> Self {
        self.body("application/json", body.to_string())
    }

    fn form(self, body: &str) -> Self {
        self.body("application/x-www-form-urlencoded", body)
    }

    fn describe<T>(
        &self,
        policy: &Policy,
        then: impl FnOnce(Call<'_>) -> Result<T, Denial>,
    ) -> Result<T, Denial> {
        let (method, target) = self.line.split_once(' ').unwrap();
        let (origin, target) = match target.starts_with('/') {
            true => (policy.services()[0].origins[0].clone(), target),
            false => Origin::split_url(target).unwrap(),
        };
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        let (method, websocket) = (method.parse().unwrap(), self.headers.contains_key("upgrade"));
        then(policy.describe(Request {
            method: &method,
            origin: &origin,
            path,
            query,
            headers: &self.headers,
            websocket,
        })?)
    }

    /// Follows the order that the gateway does.
    fn decide_for(&self, policy: &Policy, chain: &[Link<'_>]) -> Decision {
        let decided = self.describe(policy, |mut call| {
            let is_read = call.needs_body(chain);
            if is_read {
                call.read_body(&self.body)?;
            }
            if !is_read && matches!(call.decide(chain), Decision::Ask(_)) {
                call.read_body(&self.body)?;
            }
            Ok(call.decide(chain))
        });
        decided.unwrap_or_else(Decision::Deny)
    }

    fn decide(&self, policy: &Policy) -> Decision {
        self.decide_for(policy, ROOT)
    }

    fn outcome(&self, policy: &Policy) -> &'static str {
        outcome(&self.decide(policy))
    }

    fn denial(&self, policy: &Policy) -> Denial {
        match self.decide(policy) {
            Decision::Deny(denial) => denial,
            other => panic!("{other:?}"),
        }
    }

    fn read<T>(&self, policy: &Policy, then: impl FnOnce(Call<'_>) -> T) -> T {
        self.describe(policy, |mut call| call.read_body(&self.body).map(|()| then(call))).unwrap()
    }
}

const ROOT: &[Link<'static>] = &[Link { agent: "a", scope: None }];

fn outcome(decision: &Decision) -> &'static str {
    match decision {
        Decision::Allow(_) => "allow",
        Decision::Ask(_) => "ask",
        Decision::Deny(denial) => denial.code.as_str(),
    }
}

fn scope(text: &str) -> Scope {
    text.parse().unwrap()
}

#[track_caller]
fn assert_outcomes(policy: &Policy, expected: &str, tries: impl IntoIterator<Item = Try>) {
    for attempt in tries {
        let decision = attempt.decide(policy);
        assert_eq!(
            outcome(&decision),
            expected,
            "{} {}: {decision:?}",
            attempt.line,
            String::from_utf8_lossy(&attempt.body)
        );
    }
}
