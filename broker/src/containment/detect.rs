//! Noticing what looks wrong, and acting on it as the policy says.

use std::collections::{HashMap, VecDeque};
use std::sync::Weak;
use std::task::{Context, Waker};
use std::time::Instant;

use keyleash_policy::{Detection, Response, Service, Threshold};
use keyleash_sdk::{Canary, Code, FreezeTarget, Kill, KillTarget};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::is_drill;
use crate::audit::Subject;
use crate::broker::Broker;
use crate::refusal::Refusal;
use crate::store::{Record, Store, Table};
use crate::tokens::{Claims, Node};

pub(super) struct Finding<'a> {
    pub detection: Detection,
    /// With the agent, task and token, if it is about one.
    pub subject: Subject<'a>,
    pub detail: String,
}

pub struct Occurrences {
    /// By detection, agent and service: when each recent one was, and in which task.
    recent: Mutex<HashMap<(Detection, String, String), Recent>>,
    /// One row, so that a change made while the gateway was down is noticed too.
    last_policy: Table<LastPolicy>,
}

type Recent = VecDeque<(Instant, String)>;

#[derive(Serialize, Deserialize)]
struct LastPolicy {
    digest: String,
    /// Without `[server]`, which differs from node to node.
    shared_digest: String,
    on_change: Response,
}

impl Record for LastPolicy {
    const TABLE: &'static str = "last_policy";
}

impl<'a> Finding<'a> {
    pub fn about(node: &'a Node, detection: Detection, detail: String) -> Self {
        Self { detection, subject: Subject::new("detection").token(node), detail }
    }

    fn general(detection: Detection, detail: String) -> Self {
        Self { detection, subject: Subject::new("detection"), detail }
    }
}

impl Occurrences {
    pub fn load(store: &Store) -> anyhow::Result<Self> {
        Ok(Self { recent: Mutex::default(), last_policy: Table::open(store)? })
    }

    /// Once the threshold is reached, returns the task that did most to reach it, and counts afresh.
    fn count(
        &self,
        detection: Detection,
        node: &Node,
        service: &str,
        threshold: Threshold,
    ) -> Option<String> {
        let mut all = self.recent.lock();
        let recent = all.entry((detection, node.agent.clone(), service.to_owned())).or_default();
        while recent.front().is_some_and(|(time, _)| time.elapsed() > threshold.within) {
            recent.pop_front();
        }
        recent.push_back((Instant::now(), node.task.id.clone()));
        if recent.len() < threshold.count {
            return None;
        }
        let mut by_task = HashMap::<_, usize>::new();
        recent.drain(..).for_each(|(_, task)| *by_task.entry(task).or_default() += 1);
        by_task.into_iter().max_by_key(|(task, count)| (*count, *task == node.task.id)).map(|(task, _)| task)
    }
}

impl Broker {
    /// A live token's call was refused. Waiting for a person, a rate or a thaw is no fault of the agent's.
    pub fn detect_refusal(&self, node: &Node, code: Code) {
        use Code::*;
        if matches!(
            code,
            HostNotAllowed
                | AddressNotAllowed
                | NotGranted
                | RequestAmbiguous
                | ApprovalRejected
                | BudgetExhausted
        ) {
            self.count(Detection::RepeatedRefusals, node, "", format_args!("refusals, the last `{code}`,"));
        }
    }

    pub fn detect_former_token(&self, claims: &Claims, code: Code) {
        if code == Code::TokenRevoked {
            let detail = format!("the token {} of the task {}", claims.token_id, claims.task_id);
            self.detect(Finding {
                detection: Detection::KilledToken,
                subject: Subject::new("detection").claims(claims),
                detail,
            });
        }
    }

    /// A delegation was refused.
    pub fn detect_widening(&self, parent: &Node, refusal: &Refusal) {
        if matches!(refusal.code(), Code::InvalidScope | Code::NotGranted) {
            self.detect(Finding::about(parent, Detection::WiderDelegation, refusal.to_string()));
        }
    }

    /// A new approval was opened.
    pub fn detect_approval_flood(&self, node: &Node) {
        self.count(Detection::ApprovalFlood, node, "", format_args!("requests for approval"));
    }

    pub fn detect_echo(&self, node: &Node, service: &Service) {
        let detail = format!("a reply from {} held a secret, which was masked", service.name);
        self.detect(Finding::about(node, Detection::EchoedSecret, detail));
    }

    /// Call it once for each outage.
    pub fn detect_collector(&self, detail: &str) {
        self.detect(Finding::general(Detection::CollectorDown, detail.to_owned()));
    }

    /// The stricter of the old and the new policy decides, or a change could hide itself.
    pub fn detect_policy_change(&self, user: Option<&str>) {
        let policy = &self.config().policy;
        let on_change = policy.detections().response(Detection::PolicyChange);
        let (digest, shared_digest) = (policy.digest().to_owned(), policy.shared_digest().to_owned());
        let current = LastPolicy { digest, shared_digest, on_change };
        let last = self.containment.occurrences.last_policy.write().put("policy", current);
        let differs = |last: &LastPolicy| match self.store.cluster() {
            Some(_) => last.shared_digest != policy.shared_digest(),
            None => last.digest != policy.digest(),
        };
        if let Some(last) = last.filter(differs) {
            let by = user.map(|user| format!(", by {user}")).unwrap_or_default();
            let detail = format!("from {:.12} to {:.12}{by}", last.digest, policy.digest());
            self.respond(Finding::general(Detection::PolicyChange, detail), on_change.max(last.on_change));
        }
    }

    pub(super) fn detect_canary(&self, node: &Node, canary: &Canary, place: &str) {
        let note = canary.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        self.detect(Finding::about(
            node,
            Detection::Canary,
            format!("{place} held the canary `{}`{note}", canary.name),
        ));
    }

    pub(super) fn detect_unauthorized(&self, node: &Node, Service { name, .. }: &Service) {
        self.count(Detection::UpstreamUnauthorized, node, name, format_args!("replies of 401 from {name}"));
    }

    pub(super) fn detect(&self, finding: Finding<'_>) {
        let response = self.config().policy.detections().response(finding.detection);
        self.respond(finding, response);
    }

    fn count(&self, detection: Detection, node: &Node, service: &str, what: std::fmt::Arguments<'_>) {
        if !is_drill(Some(&node.task.id))
            && let Some(threshold) = self.config().policy.detections().threshold(detection)
            && let Some(task) = self.containment.occurrences.count(detection, node, service, threshold)
        {
            let detail = format!("{} {what} within {} s", threshold.count, threshold.within.as_secs());
            let subject = Subject { task_id: Some(&task), ..Subject::new("detection").agent(&node.agent) };
            self.detect(Finding { detection, subject, detail });
        }
    }

    /// The action is taken every time, however quiet the alerts are kept.
    fn respond(&self, finding: Finding<'_>, response: Response) {
        let (Finding { detection, subject, .. }, is_drill) = (&finding, is_drill(finding.subject.task_id));
        let response = if is_drill && response == Response::Freeze { Response::Alert } else { response };
        if response == Response::Off {
            return;
        }
        self.raise_alert(&finding, response);
        let (by, reason) = (format!("detection:{detection}"), Some(detection.title().to_owned()));
        match response {
            Response::Off | Response::Alert => {}
            Response::Freeze => {
                let target = subject
                    .agent
                    .map_or(FreezeTarget::Everything, |agent| FreezeTarget::Agent(agent.to_owned()));
                self.impose_freeze(&by, target, reason);
            }
            Response::Kill => self.kill_target(&finding).into_iter().for_each(|target| {
                self.kill_now(by.clone(), Kill { target, reason: reason.clone() });
            }),
        }
    }

    /// The task. Where that is dead already and its token still in use, only killing the agent adds anything.
    fn kill_target(&self, Finding { detection, subject, .. }: &Finding<'_>) -> Option<KillTarget> {
        let (Some(agent), Some(task)) = (subject.agent, subject.task_id) else {
            return Some(KillTarget::All);
        };
        if self.tokens.tree().root(task).is_some() {
            return Some(KillTarget::Task(task.to_owned()));
        }
        let goes_further = *detection == Detection::KilledToken
            && !is_drill(Some(task))
            && self.agents.stopped(agent).is_none();
        goes_further.then(|| KillTarget::Agent(agent.to_owned()))
    }

    /// A kill takes effect before its first wait. The rest, which makes it durable, goes on by itself.
    fn kill_now(&self, by: String, kill: Kill) {
        let Some(broker) = self.containment.broker.get().and_then(Weak::upgrade) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut killing =
            Box::pin(async move { drop(broker.end(Subject::new("kill").user(&by), kill).await) });
        if killing.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            runtime.spawn(killing);
        }
    }
}
