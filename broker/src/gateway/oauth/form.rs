//! An OAuth request's parameters.

use std::collections::BTreeMap;

use axum::extract::{FromRequest, Request};
use keyleash_policy::Scope;
use keyleash_sdk::oauth::parse_limit;
use keyleash_sdk::{Code, TokenOptions};

use super::Failure;
use crate::broker::Broker;
use crate::limits::BODY_READ_TIME;
use crate::refusal::{Refusal, Refused};

pub struct Form {
    fields: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
}

impl<S: Send + Sync> FromRequest<S> for Form {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let read = tokio::time::timeout(
            BODY_READ_TIME,
            axum::Form::<Vec<(String, String)>>::from_request(request, state),
        );
        let pairs =
            read.await.map_err(|_| Refusal::new(Code::RequestTimeout, "the body took too long to arrive"))?;
        let mut form = Self { fields: BTreeMap::new(), labels: BTreeMap::new() };
        for (name, value) in pairs.map_err(|rejection| Refusal::invalid(rejection.body_text()))?.0 {
            if name == "label" {
                let (key, value) =
                    value.split_once('=').ok_or_else(|| Refusal::invalid("write a `label` as KEY=VALUE"))?;
                form.labels.insert(key.to_owned(), value.to_owned());
            } else if form.fields.insert(name.clone(), value).is_some() {
                return Err(Refusal::invalid(format!("`{name}` is given twice")).into());
            }
        }
        Ok(form)
    }
}

impl Form {
    /// An empty parameter counts as absent, as RFC 6749 says.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &str) -> Refused<&str> {
        self.get(name).ok_or_else(|| Refusal::invalid(format!("`{name}` is missing")))
    }

    pub fn options(&self) -> Refused<TokenOptions> {
        let ttl = self
            .get("ttl")
            .map(str::parse)
            .transpose()
            .map_err(|_| Refusal::invalid("`ttl` is a whole number of seconds"))?;
        let owned = |name| self.get(name).map(str::to_owned);
        Ok(TokenOptions {
            scope: owned("scope").into_iter().collect(),
            ttl,
            budget: self
                .get("budget")
                .unwrap_or_default()
                .split_ascii_whitespace()
                .map(parse_limit)
                .collect::<Result<_, _>>()
                .map_err(Refusal::invalid)?,
            purpose: owned("purpose"),
            labels: self.labels.clone(),
            sandbox: owned("sandbox"),
        })
    }

    /// A renewal keeps its scope. Stock clients repeat it; one that asks for another must not think it got that.
    pub fn renewal_ttl(&self, broker: &Broker, task_or_token: &str) -> Refused<Option<u64>> {
        if let Some(text) = self.get("scope") {
            let tree = broker.tokens.tree();
            let current = tree
                .root(task_or_token)
                .or(tree.node(task_or_token))
                .map(|node| node.scope.as_ref().map(Scope::to_string));
            if current.is_some_and(|current| {
                current.is_none() || current != text.parse::<Scope>().ok().map(String::from)
            }) {
                return Err(Refusal::new(Code::InvalidScope, "a renewal cannot change the scope"));
            }
        }
        Ok(self.options()?.ttl)
    }
}
