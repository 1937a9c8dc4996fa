//! Ending tokens: by a kill, by revocation, with their task, or by age.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use keyleash_sdk::{
    Code, Kill, KillReceipt, KillTarget, NodeInfo, NodeReceipt, Revive, Revived, Role, Stop, User,
};
use serde_json::json;

use super::Broker;
use crate::audit::Subject;
use crate::identities::require_any;
use crate::refusal::{Refusal, Refused};
use crate::tokens::{Ended, Node};

/// Cut work is dropped at its next turn on the runtime, and a tunnel after a short grace; this is a backstop.
const DRAIN_TIME: Duration = Duration::from_secs(2);

impl Broker {
    pub async fn kill(&self, user: &User, kill: Kill) -> Refused<KillReceipt> {
        require_any(user, &[Role::Security])?;
        self.end(Subject::new("kill").user(&user.name), kill).await
    }

    pub async fn end_task(&self, user: &User, id: &str) -> Refused<KillReceipt> {
        require_any(user, &[Role::Admin])?;
        let kill = Kill { target: KillTarget::Task(id.to_owned()), reason: None };
        self.end(Subject::new("task_end").user(&user.name), kill).await
    }

    /// A token's holder gives it up, with all below it.
    pub async fn revoke(&self, token_id: &str) -> Refused<()> {
        let kill = Kill { target: KillTarget::Token(token_id.to_owned()), reason: None };
        match self.end(Subject::new("revoke"), kill).await {
            Err(refusal) if refusal.code() == Code::NotFound => Ok(()),
            ended => ended.map(drop),
        }
    }

    /// Lets agents start new tasks. Killed tokens stay dead.
    pub async fn revive(&self, user: &User, revive: Revive) -> Refused<Revived> {
        require_any(user, &[Role::Security])?;
        self.writable()?;
        let (subject, config) = (Subject::new("revive").user(&user.name), self.config());
        let (subject, names) = match &revive {
            Revive::Agent(agent) if self.agents.stopped(agent).is_some() => {
                (subject.agent(agent), vec![agent])
            }
            Revive::Agent(agent) => (subject.agent(agent), vec![&config.agent(agent)?.name]),
            Revive::All => (subject, config.policy.agents().iter().map(|agent| &agent.name).collect()),
        };
        let revived = Revived {
            agents: names.into_iter().filter(|name| self.agents.stopped(name).is_some()).cloned().collect(),
        };
        self.agents.revive(&revive);
        self.audit.record(&subject, &revived);
        self.flush().await?;
        Ok(revived)
    }

    pub(super) fn sweep(&self, now: Timestamp) {
        self.anonymous.record_count(&self.audit);
        // A node that is cut off does not see renewals.
        if self.store.check_current().is_err() {
            return;
        }
        let is_leader = self.store.is_leader();
        let ended = self.tokens.tree().sweep(now.as_second(), is_leader);
        if is_leader {
            for root in ended.roots() {
                self.audit.record(&Subject::new("task_end").token(root), &json!({ "detail": "expired" }));
            }
            self.approvals.close_orphans(|id| self.tokens.tree().node(id).is_some());
            self.approvals.sweep(now);
        }
    }

    /// It takes effect before the first wait, so neither a full disk nor a caller who leaves can stop it.
    pub(crate) async fn end(
        &self,
        subject: Subject<'_>,
        Kill { target, reason }: Kill,
    ) -> Refused<KillReceipt> {
        let (started, time) = (Instant::now(), Timestamp::now());
        let by = subject.user.unwrap_or("its holder").to_owned();
        let stop = Stop { by: by.clone(), time, reason: reason.clone() };
        let (ended, keys_cancelled) = match self.cut_down(&target, stop) {
            Ok(cut) => cut,
            // Whoever ended it may not have reached the disk yet.
            Err(unknown) => return self.store.flush().durable().await.and(Err(unknown)),
        };
        let revoking = self.revoke_upstream(&ended);
        let mut receipt = KillReceipt {
            tasks: ended.roots().map(|root| root.task.id.clone()).collect(),
            tokens: ended.nodes.iter().map(|node| node.id.clone()).collect(),
            approvals: self.approvals.end_with(&ended.nodes),
            cut: ended.cut,
            upstream_tokens: Vec::new(),
            elapsed_ms: 0.0,
            nodes: Vec::new(),
            keys_cancelled,
            target,
            by,
            reason,
            time,
        };
        self.record_end(subject, &receipt, &ended);

        let (durable, ()) =
            tokio::join!(self.flush(), drain(ended.nodes.iter().map(|node| &**node).collect()));
        durable.map_err(|refusal| {
            Refusal::new(refusal.code(), format!("the tokens are dead on this node, but {refusal}"))
                .next_step("the gateway keeps trying; repeat the command until this error is gone")
        })?;
        let node = |node: NodeInfo| NodeReceipt { applied: node.is_serving(), name: node.name };
        receipt.nodes = self.nodes().await.unwrap_or_default().into_iter().map(node).collect();
        receipt.elapsed_ms = started.elapsed().as_micros() as f64 / 1000.0;
        receipt.upstream_tokens = revoking.await;
        Ok(receipt)
    }

    fn cut_down(&self, target: &KillTarget, stop: Stop) -> Refused<(Ended, Vec<String>)> {
        // Mints check for a stop under this lock too, so none can slip between the stop and the kill.
        let mut tree = self.tokens.tree();
        let ended = tree.kill(target);
        let keys_cancelled = match target {
            KillTarget::Task(_) | KillTarget::Token(_) if self.store.check_current().is_err() => {
                tree.kill_unseen(target);
                Vec::new()
            }
            KillTarget::Task(id) if ended.nodes.is_empty() => {
                return Err(Refusal::not_found("live task", id));
            }
            KillTarget::Token(id) if ended.nodes.is_empty() => {
                return Err(Refusal::not_found("live token", id));
            }
            KillTarget::Task(_) | KillTarget::Token(_) => Vec::new(),
            KillTarget::Agent(agent) => {
                if ended.nodes.is_empty() && !self.agents.has_key(agent) {
                    self.config().agent(agent)?;
                }
                self.agents.stop(Some(agent), stop)
            }
            KillTarget::All => self.agents.stop(None, stop),
        };
        Ok((ended, keys_cancelled))
    }

    fn record_end(&self, subject: Subject<'_>, receipt: &KillReceipt, ended: &Ended) {
        let KillReceipt { target, reason, tokens, cut, approvals, keys_cancelled, .. } = receipt;
        let details = json!({
            "target": target, "reason": reason, "tasks": receipt.tasks.len(), "tokens": tokens.len(), "cut": cut,
            "approvals": approvals, "keys_cancelled": keys_cancelled, "detail": format!("{target}: {} ended", count(tokens.len())),
        });
        let (Some(top), KillTarget::Task(_) | KillTarget::Token(_)) = (ended.nodes.first(), target) else {
            let agent = if let KillTarget::Agent(agent) = target { Some(agent.as_str()) } else { None };
            let seq = self.audit.record(&Subject { agent, ..subject }, &details);
            return self.record_tops(subject, ended, &json!({ "kill": seq, "detail": "killed" }));
        };
        self.audit.record(&subject.token(top), &details);
    }

    /// So that each task's own trail says how it ended.
    pub(super) fn record_tops(&self, subject: Subject<'_>, ended: &Ended, details: &serde_json::Value) {
        for top in ended.tops() {
            let kind = if top.parent.is_none() { "task_end" } else { "revoke" };
            self.audit.record(&Subject { kind, ..subject.token(top) }, details);
        }
    }
}

fn count(tokens: usize) -> String {
    format!("{tokens} token{}", if tokens == 1 { "" } else { "s" })
}

async fn drain(mut nodes: Vec<&Node>) {
    let deadline = Instant::now() + DRAIN_TIME;
    loop {
        nodes.retain(|node| !node.is_idle());
        if nodes.is_empty() || Instant::now() > deadline {
            return;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
