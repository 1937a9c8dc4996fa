//! People, their roles and their keys.

use std::collections::BTreeSet;

use keyleash_sdk::{Code, Role, User};
use serde::{Deserialize, Serialize};

use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::store::{Record, Store, Table};

pub struct Users {
    by_name: Table<StoredUser>,
    /// By digest.
    further_keys: Table<FurtherKey>,
}

#[derive(Serialize, Deserialize)]
struct StoredUser {
    roles: BTreeSet<Role>,
    key_digest: String,
}

impl Record for StoredUser {
    const TABLE: &'static str = "users";
}

/// Lets a user in from one more home.
#[derive(Serialize, Deserialize)]
struct FurtherKey {
    /// The digest of the user's own key, with which this one ends.
    beside: String,
}

impl Record for FurtherKey {
    const TABLE: &'static str = "further_keys";
}

impl Users {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self { by_name: Table::open(store)?, further_keys: Table::open(store)? })
    }

    pub fn authenticate(&self, key: &str) -> Option<User> {
        let digest = random::key_digest(key);
        let digest = self.further_keys.read().get(&digest).map_or(digest, |further| further.beside.clone());
        self.by_name.read().iter().find(|(_, stored)| stored.key_digest == digest).map(user)
    }

    pub fn get(&self, name: &str) -> Option<User> {
        self.by_name.read().get_key_value(name).map(user)
    }

    pub fn list(&self) -> Vec<User> {
        self.by_name.read().iter().map(user).collect()
    }

    /// False when there is no such user.
    pub fn add_further_key(&self, name: &str, key: &str) -> bool {
        let Some(beside) = self.by_name.read().get(name).map(|stored| stored.key_digest.clone()) else {
            return false;
        };
        self.further_keys.write().put(&random::key_digest(key), FurtherKey { beside });
        true
    }

    pub fn new_key() -> String {
        random::key("klu")
    }

    pub fn add(&self, user: &User, key: &str) -> Refused<()> {
        super::check_name("user", &user.name)?;
        if user.roles.is_empty() {
            return Err(Refusal::invalid("a user needs a role: approver, security or admin"));
        }
        let mut users = self.by_name.write();
        if let Some(taken) = users.keys().find(|name| name.eq_ignore_ascii_case(&user.name)) {
            return Err(Refusal::new(Code::Conflict, format!("there is already a user `{taken}`")));
        }
        let stored = StoredUser { roles: user.roles.clone(), key_digest: random::key_digest(key) };
        users.put(&user.name, stored);
        Ok(())
    }

    pub fn set_roles(&self, name: &str, roles: &BTreeSet<Role>) {
        let mut users = self.by_name.write();
        if let Some(key_digest) = users.get(name).map(|stored| stored.key_digest.clone()) {
            users.put(name, StoredUser { roles: roles.clone(), key_digest });
        }
    }

    pub fn remove(&self, name: &str) -> Refused<User> {
        let mut users = self.by_name.write();
        let removed = users.get_key_value(name).map(user).ok_or_else(|| Refusal::not_found("user", name))?;
        if !users.iter().any(|(other, stored)| other != name && stored.roles.contains(&Role::Admin)) {
            return Err(Refusal::new(Code::Conflict, format!("`{name}` is the last admin"))
                .next_step("add another first"));
        }
        users.remove(name);
        Ok(removed)
    }
}

fn user((name, stored): (&String, &StoredUser)) -> User {
    User { name: name.clone(), roles: stored.roles.clone() }
}

pub fn require_any(user: &User, roles: &[Role]) -> Refused<()> {
    if roles.iter().any(|role| user.has(*role)) {
        return Ok(());
    }
    let roles = roles.iter().map(|role| format!("`{role}`")).collect::<Vec<_>>().join(" or ");
    Err(Refusal::new(Code::Forbidden, format!("this needs the role {roles}, which `{}` lacks", user.name)))
}
