//! The policies that have been in force, and going back to one.

use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use keyleash_policy::Policy;
use keyleash_sdk::Rfc3339;
use keyleash_sdk::{Code, ConsoleClient, Reloaded, Role, User};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::audit::Subject;
use crate::broker::{Broker, Config, read_policy};
use crate::home::write_private;
use crate::identities::require_any;
use crate::refusal::{Refusal, Refused};
use crate::store::{Record, Store, Table};

const POLICIES_KEPT: usize = 200;
const SHORTEST_PREFIX: usize = 4;

/// By digest.
pub struct History(Table<Version>);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub digest: String,
    /// When it last came into force.
    #[schemars(with = "Rfc3339")]
    pub since: Timestamp,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rollback {
    pub digest: String,
}

impl Record for Version {
    const TABLE: &'static str = "policies";
}

impl History {
    pub fn open(store: &Store) -> anyhow::Result<Self> {
        Table::open(store).map(Self)
    }

    pub fn remember(&self, policy: &Policy) {
        let (digest, mut versions) = (policy.digest(), self.0.write());
        let newest = versions.values().max_by_key(|version| version.since);
        if policy.source().is_empty() || newest.is_some_and(|newest| newest.digest == digest) {
            return;
        }
        versions.put(
            digest,
            Version {
                digest: digest.to_owned(),
                since: Timestamp::now(),
                source: policy.source().to_owned(),
            },
        );
        let oldest =
            versions.values().min_by_key(|version| version.since).map(|version| version.digest.clone());
        if let Some(oldest) = oldest.filter(|_| versions.len() > POLICIES_KEPT) {
            versions.remove(&oldest);
        }
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Version> {
        let brief = |version: &Version| Version {
            digest: version.digest.clone(),
            since: version.since,
            source: String::new(),
        };
        let mut versions: Vec<Version> = self.0.read().values().map(brief).collect();
        versions.sort_by_key(|version| std::cmp::Reverse(version.since));
        versions
    }

    pub fn find(&self, prefix: &str) -> Refused<Version> {
        let (versions, prefix) = (self.0.read(), prefix.to_ascii_lowercase());
        let mut found = versions.values().filter(|version| version.digest.starts_with(&prefix));
        match (found.next(), found.next()) {
            (None, _) => {
                Err(Refusal::not_found("policy", &prefix).next_step("`keyleash rollback` lists them"))
            }
            (Some(version), None) if prefix.len() >= SHORTEST_PREFIX => Ok(version.clone()),
            _ => Err(Refusal::invalid(format!("`{prefix}` is too little of a digest to name one policy"))),
        }
    }
}

impl Broker {
    /// Writes the file too, or the next start would undo it.
    pub async fn rollback(&self, user: &User, digest: &str) -> Refused<Reloaded> {
        require_any(user, &[Role::Admin])?;
        self.writable()?;
        let version = self.history.find(digest)?;
        let saved = self.restore(&version).map_err(|error| Refusal::invalid(format!("{error:#}")))?;
        let details = json!({ "policy": version.digest, "previous": self.config().policy.digest() });
        self.audit.record(&Subject::new("rollback").user(&user.name), &details);
        let mut reloaded = self.reload(Some(user)).await?;
        reloaded.warnings.extend(saved);
        if reloaded.policy != version.digest {
            reloaded
                .warnings
                .push("the file is as it was, but a preset that it uses has changed since".to_owned());
        }
        Ok(reloaded)
    }

    /// Returns a note if the file held edits that were never in force, which are saved beside it.
    fn restore(&self, version: &Version) -> anyhow::Result<Option<String>> {
        Config::check(&version.policy()?, &self.home)?;
        let file = self.home.policy_file.canonicalize().unwrap_or_else(|_| self.home.policy_file.clone());
        let is_known = read_policy(&self.home).is_ok_and(|policy| self.history.find(policy.digest()).is_ok());
        let mut note = None;
        if !is_known && file.exists() {
            let copy = file.with_added_extension(Timestamp::now().strftime("%Y%m%dT%H%M%S%.6f").to_string());
            write_private(&copy, &fs::read(&file)?)
                .with_context(|| format!("cannot write {}", copy.display()))?;
            note =
                Some(format!("the file had edits that were never in force; they are in {}", copy.display()));
        }
        replace(&file, &version.source).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(note)
    }
}

impl Version {
    pub fn policy(&self) -> anyhow::Result<Policy> {
        Policy::parse(&self.source).map_err(|problems| anyhow!(problems.render(&self.digest, &self.source)))
    }
}

/// None when it is not kept.
pub async fn fetch(console: &ConsoleClient, digest: &str) -> anyhow::Result<Option<Policy>> {
    if digest.is_empty() || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(None);
    }
    match console.get::<Version>(&format!("/v1/policies/{digest}")).await {
        Err(error) if error.code() == Some(Code::NotFound) => Ok(None),
        version => version?.policy().map(Some),
    }
}

/// Whole or not at all, with the permissions that it had.
fn replace(file: &Path, source: &str) -> std::io::Result<()> {
    let permissions = file.metadata().map(|metadata| metadata.permissions());
    write_private(file, source.as_bytes())?;
    permissions.map_or(Ok(()), |permissions| fs::set_permissions(file, permissions))
}
