//! The gateway as one node of several: taking in what the others do.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyleash_sdk::{KillTarget, NodeInfo, Role, User};
use serde_json::json;

use super::Broker;
use crate::audit::Subject;
use crate::identities::require_any;
use crate::refusal::Refused;
use crate::store::cluster::{Following, Member, blocking};
use crate::tokens::Ended;

/// A writer waits for this node meanwhile, and the lease runs on.
const DRAIN_TIME: Duration = Duration::from_millis(500);
const FIRST_LEASE_TIME: Duration = Duration::from_secs(8);
const CUT_OFF_POLL: Duration = Duration::from_millis(50);

struct Node {
    broker: Arc<Broker>,
    policies: BTreeSet<String>,
    was_leader: bool,
}

impl Broker {
    /// Returns once this node has its lease, or has tried for a while. None with the embedded store.
    pub async fn follow_cluster(self: &Arc<Self>) -> anyhow::Result<Option<Following>> {
        let Some(cluster) = self.store.cluster() else { return Ok(None) };
        self.add_followers();
        let (node, is_reachable) = (
            Node { broker: self.clone(), policies: BTreeSet::new(), was_leader: false },
            cluster.is_linked(),
        );
        let following = Following::start(cluster.clone(), &self.store, node)?;

        tokio::spawn(self.audit.clone().keep_sharing());
        let started = Instant::now();
        while is_reachable && cluster.check_current().is_err() && started.elapsed() < FIRST_LEASE_TIME {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }

        let (broker, cluster) = (self.clone(), cluster.clone());
        tokio::spawn(async move {
            loop {
                let left = cluster.lease_left();
                if left.is_zero() {
                    // A kill may have returned without this node.
                    broker.tokens.tree().cut_all();
                }
                tokio::time::sleep(if left.is_zero() { CUT_OFF_POLL } else { left }).await;
            }
        });
        Ok(Some(following))
    }

    /// For one command, which takes in what the others have done only when it has a turn.
    pub fn visit_cluster(self: &Arc<Self>) {
        if let Some(cluster) = self.store.cluster() {
            self.add_followers();
            cluster.visit();
        }
    }

    pub async fn list_nodes(&self, user: &User) -> Refused<Vec<NodeInfo>> {
        require_any(user, &[Role::Admin, Role::Security])?;
        self.nodes().await
    }

    pub(super) async fn nodes(&self) -> Refused<Vec<NodeInfo>> {
        let Some(cluster) = self.store.cluster() else { return Ok(Vec::new()) };
        blocking(cluster, |cluster| cluster.nodes()).await
    }

    /// A stop and the end of its agent's tokens can be parted by a crash, or by a mint on another node.
    pub(super) fn end_stopped_agents(&self) -> Ended {
        let ended = self.tokens.tree().kill_where(|node| self.agents.stopped(&node.agent).is_some());
        self.approvals.end_with(&ended.nodes);
        self.record_tops(Subject::new("kill"), &ended, &json!({ "detail": "killed" }));
        ended
    }

    fn add_followers(self: &Arc<Self>) {
        let broker = self.clone();
        self.store.follow(move |changes| {
            let ended = broker.tokens.tree().follow_tasks(changes);
            wait_until_cut(&ended);
        });
        let broker = self.clone();
        self.store.follow(move |changes| {
            let ended =
                broker.tokens.tree().follow_nodes(changes, |agent| broker.agents.stopped(agent).is_some());
            wait_until_cut(&ended);
        });
        let broker = self.clone();
        self.agents.after_stops_change(move || wait_until_cut(&broker.end_stopped_agents()));
        let broker = self.clone();
        self.store.follow(move |changes| broker.approvals.follow(changes));
        let broker = self.clone();
        self.store.follow(move |changes| broker.secrets.follow(changes));
        let broker = self.clone();
        self.keys.table.after_change(move || {
            broker
                .install_keys()
                .unwrap_or_else(|error| tracing::error!("cannot use the new keys: {error:#}"));
        });
    }
}

/// So that a kill on another node returns only once the streams here are closed too.
fn wait_until_cut(ended: &Ended) {
    let started = Instant::now();
    while !ended.nodes.iter().all(|node| node.is_idle()) && started.elapsed() < DRAIN_TIME {
        std::thread::sleep(Duration::from_micros(500));
    }
}

impl Member for Node {
    fn policy(&self) -> String {
        self.broker.config().policy.shared_digest().to_owned()
    }

    fn recover(&self, is_complete: bool) {
        let Broker { tokens, approvals, audit, .. } = &*self.broker;
        let ended = if is_complete { Ended::default() } else { tokens.tree().kill(&KillTarget::All) };
        let voided = approvals.void_all();
        let detail = match is_complete {
            true => "Redis may have lost writes, so open approvals are void",
            false => {
                "Redis may have lost writes and a node is missing, so open approvals are void and all tasks have ended"
            }
        };
        tracing::warn!("{detail}");
        let subject = Subject::new("recovery");
        audit
            .record(&subject, &json!({ "detail": detail, "approvals": voided, "tokens": ended.nodes.len() }));
        self.broker.record_tops(
            subject,
            &ended,
            &json!({ "detail": "ended, since Redis may have lost a kill" }),
        );
    }

    fn see_nodes(&mut self, nodes: &[NodeInfo]) {
        let is_leader = self.broker.store.is_leader();
        if is_leader && !self.was_leader {
            self.broker.notifier.policy_changed();
        }
        self.was_leader = is_leader;

        let serving = || nodes.iter().filter(|node| node.is_serving());
        let policies: BTreeSet<String> = serving().map(|node| node.policy.clone()).collect();
        if policies.len() > 1 && policies != self.policies {
            let detail = "nodes have different policies; see `keyleash nodes`";
            tracing::warn!("{detail}");
            let by_node: serde_json::Map<_, _> =
                serving().map(|node| (node.name.clone(), node.policy.clone().into())).collect();
            if is_leader {
                self.broker.audit.record(
                    &Subject::new("policy_mismatch"),
                    &json!({ "detail": detail, "policies": by_node }),
                );
            }
        }
        self.policies = policies;
    }
}
