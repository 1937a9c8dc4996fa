//! The repositories and permissions that a task's grants call for.

use std::collections::{BTreeMap, BTreeSet};

use keyleash_policy::{Grant, Pin, Service};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::credentials::unavailable;
use crate::refusal::Refused;

/// GitHub takes no longer a list.
const MOST_REPOSITORIES: usize = 500;

#[derive(Deserialize)]
pub(super) struct Installation {
    account: Account,
    permissions: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Account {
    login: String,
}

/// The body of a request for a token. GitHub reads a list that is left out or empty as "everything", and
/// refuses a permission that the installation lacks.
pub(super) fn narrow(service: &Service, held: &[Grant], installation: &Installation) -> Refused<Value> {
    let owner = &installation.account.login;
    let mut permissions = BTreeMap::from([("metadata", "read")]);
    let (mut repositories, mut needs_all, mut names_others) = (BTreeSet::new(), false, false);
    for grant in held {
        for operation in service.operations.iter().filter(|operation| grant.covers(operation)) {
            if pin(grant, "owner").is_some_and(|pin| !pin.is_prefix && !pin.value.eq_ignore_ascii_case(owner))
            {
                names_others = true;
                continue;
            }
            if operation.params.iter().any(|param| param == "repo") {
                match pin(grant, "repo") {
                    Some(pin) if !pin.is_prefix => drop(repositories.insert(pin.value.to_ascii_lowercase())),
                    _ => needs_all = true,
                }
            }
            for (name, wanted) in operation
                .permission
                .iter()
                .flat_map(|list| list.split(' '))
                .filter_map(|one| one.split_once(':'))
            {
                let Some(installed) = installation.permissions.get(name) else { continue };
                let level = std::cmp::min_by_key(wanted, installed, |level| rank(level));
                let known = permissions.entry(name).or_insert(level);
                *known = std::cmp::max_by_key(*known, level, |level| rank(level));
            }
        }
    }
    match repositories.len() {
        _ if needs_all => Ok(json!({ "permissions": permissions })),
        0 if names_others => Err(unavailable(format!(
            "the app is installed for {owner}, but the task's grants name another owner"
        ))),
        0 => Ok(json!({ "permissions": permissions })),
        1..=MOST_REPOSITORIES => Ok(json!({ "permissions": permissions, "repositories": repositories })),
        _ => Err(unavailable(format!(
            "a GitHub token can name at most {MOST_REPOSITORIES} repositories; narrow the task's scope"
        ))),
    }
}

fn pin<'a>(grant: &'a Grant, name: &str) -> Option<&'a Pin> {
    grant.pins().iter().filter(|pin| pin.name == name).min_by_key(|pin| pin.is_prefix)
}

fn rank(level: &str) -> Option<usize> {
    ["read", "write", "admin"].iter().position(|known| *known == level)
}
