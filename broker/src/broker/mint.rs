//! Starting tasks, delegating and renewing. Nothing here can give more than the policy and the parent have.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use keyleash_policy::{Agent, Scope};
use keyleash_sdk::oauth::ACCESS_TOKEN_TYPE;
use keyleash_sdk::{Code, PROBE_TASK_PREFIX, Role, TokenOptions, TokenReply, User, is_probe};

use serde_json::json;

use super::{Broker, Config};
use crate::audit::Subject;
use crate::identities::require_any;
use crate::random;
use crate::refusal::{Refusal, Refused};
use crate::store::Commit;
use crate::tokens::{Node, StoredNode, Task};

const LONGEST_SCOPE: usize = 8192;
const LONGEST_TEXT: usize = 1000;
const MOST_LABELS: usize = 16;
const LONGEST_LABEL: usize = 256;

/// Who asks for a root token, once they have proved it.
#[derive(Clone, Copy)]
pub enum Asker<'a> {
    Agent(&'a str),
    User(&'a User),
}

/// A change to the tree that is made in memory, and waits for the disk and a JWT.
struct Minted {
    node: Arc<Node>,
    now: i64,
    expires: i64,
    commit: Commit,
}

impl Broker {
    pub async fn start_task(
        &self,
        asker: Asker<'_>,
        peer: &str,
        agent: &str,
        options: &TokenOptions,
    ) -> Refused<TokenReply> {
        asker.check()?;
        let config = self.config();
        let minted = self.add_root(&config, asker, agent, options);
        self.finish(&config, asker.subject("mint").agent(agent), peer, minted).await
    }

    /// The child belongs to the actor's agent, who consents by giving a token of its own.
    pub async fn delegate(
        &self,
        parent: &Node,
        actor: Option<&Node>,
        peer: &str,
        options: &TokenOptions,
    ) -> Refused<TokenReply> {
        let config = self.config();
        let minted = self.add_child(&config, parent, &actor.unwrap_or(parent).agent, options);
        let minted = minted.inspect_err(|refusal| self.detect_widening(parent, refusal));
        self.finish(&config, Subject::new("mint").token(parent), peer, minted).await
    }

    pub async fn renew_task(
        &self,
        asker: Asker<'_>,
        peer: &str,
        task_id: &str,
        ttl: Option<u64>,
    ) -> Refused<TokenReply> {
        asker.check()?;
        let is_own = |root: &Arc<Node>| match asker {
            Asker::Agent(agent) => root.agent == agent,
            Asker::User(user) => root.task.started_by.as_ref() == Some(&user.name),
        };
        let root = self.tokens.tree().root(task_id).cloned().filter(is_own);
        let config = self.config();
        let minted = root.ok_or_else(|| gone("task")).and_then(|root| self.extend(&config, root, ttl));
        self.finish(&config, asker.subject("renew"), peer, minted).await
    }

    pub async fn renew_child(
        &self,
        parent: &Node,
        peer: &str,
        token_id: &str,
        ttl: Option<u64>,
    ) -> Refused<TokenReply> {
        let is_own = |child: &Arc<Node>| child.parent.as_ref().is_some_and(|own| own.id == parent.id);
        let child = self.tokens.tree().node(token_id).cloned().filter(is_own);
        let config = self.config();
        let minted =
            child.ok_or_else(|| gone("child token")).and_then(|child| self.extend(&config, child, ttl));
        self.finish(&config, Subject::new("renew").token(parent), peer, minted).await
    }

    fn add_root(
        &self,
        config: &Config,
        asker: Asker<'_>,
        agent: &str,
        options: &TokenOptions,
    ) -> Refused<Minted> {
        let (agent, started) = (config.agent(agent)?, Timestamp::now());
        let fits =
            |(key, value): (&String, &String)| !key.is_empty() && key.len() + value.len() <= LONGEST_LABEL;
        if options.labels.len() > MOST_LABELS || !options.labels.iter().all(fits) {
            return Err(Refusal::invalid(format!(
                "a task has at most {MOST_LABELS} labels, each named and at most {LONGEST_LABEL} bytes"
            )));
        }
        let mask = |text: &str| config.keyring.scrubber().mask_text(text).into_owned();
        let (prefix, life) = match self.trials.admits(asker, &agent.name, &options.labels)? {
            true => (PROBE_TASK_PREFIX, agent.max_task.min(crate::verify::trial::LIFE)),
            false => ("tsk", agent.max_task),
        };
        let task = Task {
            id: random::id(prefix),
            agent: agent.name.clone(),
            purpose: claim(config, "purpose", options.purpose.as_deref())?,
            labels: options.labels.iter().map(|(key, value)| (mask(key), mask(value))).collect(),
            started_by: asker.subject("").user.map(str::to_owned),
            deadline: Timestamp::from_second(started.as_second().saturating_add(seconds(life)))
                .unwrap_or(Timestamp::MAX),
            started,
            ledger: Default::default(),
        };
        self.add(config, Arc::new(task), None, agent, options)
    }

    fn add_child(
        &self,
        config: &Config,
        parent: &Node,
        agent: &str,
        options: &TokenOptions,
    ) -> Refused<Minted> {
        for name in parent.agents().chain([agent]) {
            let most = config.agent(name)?.max_depth as usize;
            if parent.depth >= most {
                return Err(Refusal::new(
                    Code::NotGranted,
                    format!("the agent `{name}` may delegate to a depth of {most} at most"),
                )
                .rule(format!("agents.{name}.max_depth")));
            }
        }
        if !options.labels.is_empty() {
            return Err(Refusal::invalid("labels belong to a task, not to a delegated token"));
        }
        self.add(config, parent.task.clone(), Some(parent), config.agent(agent)?, options)
    }

    fn add(
        &self,
        config: &Config,
        task: Arc<Task>,
        parent: Option<&Node>,
        agent: &Agent,
        options: &TokenOptions,
    ) -> Refused<Minted> {
        self.writable()?;
        agent.check_current()?;
        let (now, ttl) = (Timestamp::now().as_second(), ttl(agent, options.ttl, seconds(agent.ttl))?);
        let stored = StoredNode {
            task_id: task.id.clone(),
            parent_id: parent.map(|parent| parent.id.clone()),
            agent: agent.name.clone(),
            depth: parent.map_or(0, |parent| parent.depth + 1),
            scope: scope(config, &task, parent, agent, options)?,
            budget: self.tokens.budgets.narrow(&config.policy, parent, agent, &options.budget)?,
            purpose: claim(config, "purpose", options.purpose.as_deref())?,
            sandbox: claim(config, "sandbox", options.sandbox.as_deref())?,
            ttl,
            expires: expiry(config, &task, parent, now, ttl)?,
        };
        let (mut tree, expires) = (self.tokens.tree(), stored.expires);
        self.agents.check_running(&agent.name)?;
        let (node, commit) = tree.insert(random::id("tok"), task, stored)?;
        Ok(Minted { node, now, expires, commit })
    }

    fn extend(&self, config: &Config, node: Arc<Node>, wanted: Option<u64>) -> Refused<Minted> {
        self.writable()?;
        config.agent(&node.agent)?.check_current()?;
        let (now, ttl) = (Timestamp::now().as_second(), ttl(config.agent(&node.agent)?, wanted, node.ttl)?);
        let expires = expiry(config, &node.task, node.parent.as_deref(), now, ttl)?;
        let commit = self.tokens.tree().extend(&node, expires)?;
        Ok(Minted { node, now, expires, commit })
    }

    async fn finish(
        &self,
        config: &Config,
        subject: Subject<'_>,
        peer: &str,
        minted: Refused<Minted>,
    ) -> Refused<TokenReply> {
        let policy = config.policy.digest();
        let Minted { node, now, expires, commit } = minted.inspect_err(|refusal| {
            let detail = config.keyring.scrubber().mask_text(&refusal.reasons().detail);
            let details =
                json!({ "detail": detail, "rule": refusal.reasons().rule, "peer": peer, "policy": policy });
            self.audit.try_record(&subject.refused(refusal.code()), &details).ok();
        })?;
        let scope = node
            .scope
            .as_ref()
            .map_or_else(|| config.policy.grants(&node.chain()).join(" "), Scope::to_string);
        let details = json!({
            "parent_id": node.parent.as_ref().map(|parent| &parent.id), "depth": node.depth, "scope": node.scope,
            "grants": (subject.kind == "mint").then_some(&scope),
            "expires": Timestamp::from_second(expires).ok(), "purpose": node.purpose, "labels": node.task.labels,
            "sandbox": node.sandbox, "budget": node.budget, "peer": peer, "policy": policy,
        });
        self.audit.record(&subject.token(&node), &details);
        let access_token = self.tokens.signer.sign(&node, now, expires)?;
        commit.durable().await?;
        Ok(TokenReply {
            access_token,
            issued_token_type: ACCESS_TOKEN_TYPE.to_owned(),
            token_type: "Bearer".to_owned(),
            expires_in: expires.abs_diff(now),
            scope,
            task_id: node.task.id.clone(),
            token_id: node.id.clone(),
        })
    }
}

impl<'a> Asker<'a> {
    fn check(self) -> Refused<()> {
        if let Self::User(user) = self { require_any(user, &[Role::Admin]) } else { Ok(()) }
    }

    fn subject(self, kind: &'a str) -> Subject<'a> {
        match self {
            Self::Agent(agent) => Subject::new(kind).agent(agent),
            Self::User(user) => Subject::new(kind).user(&user.name),
        }
    }
}

fn scope(
    config: &Config,
    task: &Task,
    parent: Option<&Node>,
    agent: &Agent,
    options: &TokenOptions,
) -> Refused<Option<Scope>> {
    let invalid = |detail: String| Refusal::new(Code::InvalidScope, detail);
    let text = options.scope.join(" ");
    if options.scope.is_empty() {
        // The release gate tries the most that any task could be given.
        if agent.require_scope
            && !is_probe(&task.id)
            && parent.is_none_or(|parent| parent.agent != agent.name)
        {
            return Err(invalid(format!("the agent `{}` must name a scope", agent.name))
                .rule(format!("agents.{}.require_scope", agent.name)));
        }
        return Ok(None);
    }
    if text.len() > LONGEST_SCOPE {
        return Err(invalid(format!("a scope has at most {LONGEST_SCOPE} bytes")));
    }
    let scope: Scope = text.parse().map_err(|error| invalid(format!("{error}")))?;
    let chain = parent.map(Node::chain).unwrap_or_default();
    config.policy.check_scope(&chain, &agent.name, &scope).map_err(|error| invalid(error.to_string()))?;
    Ok(Some(scope))
}

/// As OAuth has it, asking for too long a life gets a shorter one, and `expires_in` says so.
fn ttl(agent: &Agent, wanted: Option<u64>, usual: i64) -> Refused<i64> {
    if wanted == Some(0) {
        return Err(Refusal::invalid("`ttl` is at least one second"));
    }
    Ok(wanted.map_or(usual, |wanted| seconds(Duration::from_secs(wanted))).min(seconds(agent.max_ttl)))
}

fn expiry(config: &Config, task: &Task, parent: Option<&Node>, now: i64, ttl: i64) -> Refused<i64> {
    // A reload may have shortened `max_task`.
    let allowed = task.started.as_second().saturating_add(seconds(config.agent(&task.agent)?.max_task));
    let expires =
        (now + ttl).min(task.deadline.as_second()).min(allowed).min(parent.map_or(i64::MAX, Node::expiry));
    if expires <= now {
        return Err(Refusal::new(Code::TokenExpired, "the task, or the parent token, has run out of time")
            .next_step("start a new task"));
    }
    Ok(expires)
}

/// Free text that people will read.
fn claim(config: &Config, name: &str, text: Option<&str>) -> Refused<Option<String>> {
    if text.is_some_and(|text| text.len() > LONGEST_TEXT) {
        return Err(Refusal::invalid(format!("`{name}` has at most {LONGEST_TEXT} bytes")));
    }
    Ok(text.map(|text| config.keyring.scrubber().mask_text(text).into_owned()))
}

fn seconds(duration: Duration) -> i64 {
    duration.as_secs().try_into().unwrap_or(i64::MAX)
}

fn gone(what: &str) -> Refusal {
    Refusal::new(Code::NotFound, format!("no such {what} is yours to renew; it may have ended"))
        .next_step("start a new one")
}
