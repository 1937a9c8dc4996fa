//! The agent's side of an approval: opening one, joining it, and using it up.

use jiff::Timestamp;
use keyleash_sdk::{Approval, ApprovalState, Code};
use serde_json::json;
use tokio::sync::watch;

use super::{Approvals, Entries, Entry, ballot, subject};
use crate::limits::{APPROVAL_BYTES_OF_AN_AGENT, OPEN_APPROVALS_IN_A_TASK};
use crate::refusal::{Refusal, Refused};
use crate::store::Change;
use crate::tokens::Node;

/// What an approval is counted as beyond its request, so that many small ones meet the limit too.
const OVERHEAD_BYTES: usize = 8192;

pub enum Standing {
    Cleared(Consent),
    Waiting(Hold),
}

/// People's consent to one call, already used up. It is durable with the store's next flush.
pub struct Consent {
    approval_id: String,
    approvers: Vec<String>,
    elevated: bool,
}

pub struct Hold {
    pub id: String,
    changed: watch::Receiver<()>,
}

impl Approvals {
    /// Finds how things stand for this exact request, and opens `draft` if nobody has been asked yet.
    pub async fn present(&self, node: &Node, draft: Approval, fingerprint: String) -> Refused<Standing> {
        let turn = self.turn(&node.task.id).await?;
        let standing = self.look_up(node, draft, fingerprint)?;
        turn.finish().await.map(|()| standing)
    }

    fn look_up(&self, node: &Node, mut draft: Approval, fingerprint: String) -> Refused<Standing> {
        self.store.writable().and(self.audit.writable())?;
        let mut entries = self.entries.lock();
        // Under the lock, or a kill could miss the approval that this opens.
        node.check_alive()?;

        for entry in entries.values_mut().filter(|entry| entry.approval.digest == draft.digest) {
            if let Some(standing) = self.standing(entry, &draft)? {
                return Ok(standing);
            }
        }
        if let Some(entry) = entries.values_mut().find(|entry| entry.elevates(&draft)) {
            (entry.elevation_left, entry.uses) = (entry.elevation_left - 1, entry.uses + 1);
            self.save(entry);
            return Ok(Standing::Cleared(entry.consent(true)));
        }

        self.make_room(&mut entries, &draft)?;
        let alike = entries.values().filter(|entry| entry.fingerprint == fingerprint);
        draft.ran_before = alike.filter_map(|entry| entry.ran).max();
        let details = json!({
            "approval_id": draft.id, "digest": draft.digest, "summary": draft.summary, "params": draft.params,
            "rule": draft.rule, "requirements": draft.requirements, "expires": draft.expires,
        });
        self.audit.record(&subject("ask", &draft), &details);
        let entry = Entry {
            approval: draft,
            fingerprint,
            ran: None,
            elevation_left: 0,
            uses: 0,
            changed: Default::default(),
        };
        self.save(&entry);
        let hold = entry.hold();
        entries.insert(hold.id.clone(), entry);
        Ok(Standing::Waiting(hold))
    }

    /// None when that approval is over and done with.
    fn standing(&self, entry: &mut Entry, draft: &Approval) -> Refused<Option<Standing>> {
        self.expire_if_due(entry, draft.created);
        if entry.approval.state.is_open() && entry.approval.requirements != draft.requirements {
            // The policy has changed, and the votes so far must satisfy the new one.
            entry.approval.requirements.clone_from(&draft.requirements);
            (entry.approval.can_elevate, entry.elevation_left) = (draft.can_elevate, 0);
            ballot::recount(entry);
            self.save(entry);
        }
        match entry.approval.state {
            ApprovalState::Pending => Ok(Some(Standing::Waiting(entry.hold()))),
            ApprovalState::Approved => {
                (entry.approval.state, entry.ran) = (ApprovalState::Ran, Some(Timestamp::now()));
                entry.uses += 1;
                self.save(entry);
                Ok(Some(Standing::Cleared(entry.consent(false))))
            }
            // A rejection stands until it expires, so that retrying does not wear people down.
            ApprovalState::Rejected if draft.created < entry.approval.expires => {
                Err(rejected(&entry.approval))
            }
            _ => Ok(None),
        }
    }

    fn make_room(&self, entries: &mut Entries, draft: &Approval) -> Refused<()> {
        let is_open_in_task =
            |entry: &&Entry| entry.approval.state.is_open() && entry.approval.task_id == draft.task_id;
        if entries.values().filter(is_open_in_task).count() >= OPEN_APPROVALS_IN_A_TASK {
            return Err(Refusal::over_limit("pending approvals in a task", OPEN_APPROVALS_IN_A_TASK)
                .next_step("wait until some have been decided"));
        }
        let own = |entry: &&Entry| root_agent(&entry.approval) == root_agent(draft);
        let mut bytes =
            size(draft) + entries.values().filter(own).map(|entry| size(&entry.approval)).sum::<usize>();
        while bytes > APPROVAL_BYTES_OF_AN_AGENT {
            let done = entries.values().filter(own).filter(|entry| !entry.is_needed());
            let Some(Entry { approval: oldest, .. }) = done.min_by_key(|entry| entry.approval.created) else {
                return Err(Refusal::over_limit(
                    "bytes in an agent's pending approvals",
                    APPROVAL_BYTES_OF_AN_AGENT,
                ));
            };
            bytes -= size(oldest);
            let id = oldest.id.clone();
            self.store.commit([Change::delete::<Entry>(&id)]);
            entries.remove(&id);
        }
        Ok(())
    }
}

impl Entry {
    pub(super) fn hold(&self) -> Hold {
        Hold { id: self.approval.id.clone(), changed: self.changed.subscribe() }
    }

    fn consent(&self, elevated: bool) -> Consent {
        let approvers = self.approval.votes.iter().map(|vote| vote.user.clone()).collect();
        Consent { approval_id: self.approval.id.clone(), approvers, elevated }
    }

    /// It stands in for a like approval only: one that the same rule asks of the same people.
    fn elevates(&self, draft: &Approval) -> bool {
        let it = &self.approval;
        self.elevation_left > 0
            && draft.can_elevate
            && (&it.task_id, &it.agent, &it.service, &it.operation, &it.params)
                == (&draft.task_id, &draft.agent, &draft.service, &draft.operation, &draft.params)
            && (&it.rule, &it.requirements) == (&draft.rule, &draft.requirements)
    }
}

impl Consent {
    pub fn approval_id(&self) -> &str {
        &self.approval_id
    }

    pub fn approvers(&self) -> &[String] {
        &self.approvers
    }

    /// Whether it was given for an earlier request, along with further ones like it.
    pub fn is_elevation(&self) -> bool {
        self.elevated
    }
}

impl Hold {
    /// Returns the approval's state once that is no longer pending.
    pub async fn decided(&mut self, approvals: &Approvals) -> ApprovalState {
        loop {
            self.changed.changed().await.ok();
            match approvals.entries.lock().get(&self.id).map(|entry| entry.approval.state) {
                Some(ApprovalState::Pending) => {}
                state => return state.unwrap_or(ApprovalState::Expired),
            }
        }
    }
}

fn rejected(approval: &Approval) -> Refusal {
    let reason = approval.rejection().and_then(|vote| vote.reason.as_deref());
    let detail = format!(
        "a person rejected this request{}",
        reason.map(|reason| format!(": {reason}")).unwrap_or_default()
    );
    Refusal::new(Code::ApprovalRejected, detail)
        .approval(&approval.id)
        .rule(&approval.rule)
        .next_step("do not send it again")
}

fn root_agent(approval: &Approval) -> Option<&str> {
    approval.chain.first().map(|root| root.agent.as_str())
}

fn size(approval: &Approval) -> usize {
    let request = &approval.request;
    let headers: usize = request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    OVERHEAD_BYTES + request.url.len() + headers + request.body.len()
}
