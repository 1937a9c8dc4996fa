//! The OAuth endpoints in the OpenAPI description.

use keyleash_sdk::oauth;
use schemars::JsonSchema;

use super::{Failure, Form};
use crate::openapi::{Input, Operation, Output};

/// The fields of all three endpoints. Each ignores those that it does not know.
#[derive(JsonSchema)]
#[schemars(extend("required" = []))]
#[expect(dead_code, reason = "a form is read field by field, since a name may repeat")]
struct Fields {
    /// For `/oauth/token`.
    #[schemars(extend("enum" = [oauth::CLIENT_CREDENTIALS, oauth::TOKEN_EXCHANGE]))]
    grant_type: String,
    /// For `/oauth/revoke` and `/oauth/introspect`.
    token: String,
    /// The agent's name.
    client_id: String,
    client_secret: String,
    /// A JWT, in place of the secret.
    client_assertion: String,
    #[schemars(extend("enum" = [oauth::JWT_BEARER]))]
    client_assertion_type: String,
    /// The parent of the token to mint or renew.
    subject_token: String,
    #[schemars(extend("enum" = [oauth::ACCESS_TOKEN_TYPE, oauth::JWT_TYPE]))]
    subject_token_type: String,
    /// A token of the agent that is to get the child.
    actor_token: String,
    #[schemars(extend("enum" = [oauth::ACCESS_TOKEN_TYPE, oauth::JWT_TYPE]))]
    actor_token_type: String,
    /// Renews this task's root.
    task_id: String,
    /// Renews this child.
    token_id: String,
    /// Grants, separated by spaces.
    scope: String,
    /// Seconds.
    ttl: u64,
    /// Caps as `name=number`, separated by spaces.
    budget: String,
    purpose: String,
    /// Each is `KEY=VALUE`.
    label: Vec<String>,
    /// How the launcher confines the agent.
    sandbox: String,
}

impl Input for Form {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<Fields>("application/x-www-form-urlencoded", true);
        operation.security(&["client", ""]);
    }
}

impl Output for Failure {
    fn describe(operation: &mut Operation<'_>) {
        operation.reply::<oauth::Failure>("default", "application/json");
    }
}
