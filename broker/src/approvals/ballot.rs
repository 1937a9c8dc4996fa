//! People's side of an approval: who may answer, and when the answers are enough.

use jiff::Timestamp;
use keyleash_sdk::{Answer, Approval, ApprovalState, Code, Requirement, Role, User, Vote};
use serde_json::{Value, json};

use super::{Approvals, Entry, subject, unknown};
use crate::identities::require_any;
use crate::refusal::{Refusal, Refused};

const LONGEST_REASON: usize = 2000;
const LARGEST_ELEVATION: u32 = 1000;

pub struct Ballot {
    pub approve: bool,
    pub answer: Answer,
    /// Where it was given: `cli`, `console` or a channel's name.
    pub via: String,
    /// An assertion over this approval's digest that the caller has verified. It goes on record.
    pub passkey: Option<Value>,
}

impl Approvals {
    /// The first answer that settles it wins. Returns once the answer is durable.
    pub async fn decide(&self, user: &User, id: &str, ballot: Ballot) -> Refused<Approval> {
        require_any(user, &[Role::Approver])?;
        if ballot.approve {
            self.store.writable().and(self.audit.writable())?;
        }
        let turn = self.turn(&self.get(id)?.task_id).await?;
        let approval = {
            let mut entries = self.entries.lock();
            let entry = entries.get_mut(id).ok_or_else(|| unknown(id))?;
            let now = Timestamp::now();
            self.expire_if_due(entry, now);
            check(&entry.approval, user, &ballot)?;
            self.count(entry, user, ballot, now);
            entry.approval.clone()
        };
        tokio::try_join!(turn.finish(), self.store.flush().durable(), self.audit.flush().durable())?;
        Ok(approval)
    }

    /// A removed user's word no longer lets anything run.
    pub fn withdraw_votes(&self, user: &str) {
        let mut entries = self.entries.lock();
        let has_vote = |entry: &&mut Entry| entry.approval.votes.iter().any(|vote| vote.user == user);
        for entry in entries.values_mut().filter(|entry| entry.is_needed()).filter(has_vote) {
            entry.elevation_left = 0;
            if entry.approval.state.is_open() {
                entry.approval.votes.retain(|vote| vote.user != user);
                recount(entry);
            }
            self.save(entry);
        }
    }

    fn count(&self, entry: &mut Entry, user: &User, ballot: Ballot, time: Timestamp) {
        let Ballot { approve, answer: Answer { reason, also_allow }, via, passkey } = ballot;
        let vote = Vote {
            user: user.name.clone(),
            approve,
            time,
            via,
            reason,
            passkey: passkey.is_some(),
            also_allow,
        };
        entry.approval.votes.retain(|earlier| earlier.user != vote.user);
        entry.approval.votes.push(vote.clone());
        recount(entry);

        let approval = &entry.approval;
        let details = json!({
            "approval_id": approval.id, "digest": approval.digest, "summary": approval.summary, "rule": approval.rule,
            "via": vote.via, "reason": vote.reason, "state": approval.state, "passkey": passkey,
            "waited_ms": time.duration_since(approval.created).as_millis() as i64,
        });
        self.audit.record(
            &subject(if approve { "approve" } else { "reject" }, approval).user(&user.name),
            &details,
        );
        // Further calls need the same quorum, so the most cautious answer holds.
        if approval.state == ApprovalState::Approved
            && approval.can_elevate
            && let Some(calls) = approval.votes.iter().map(|vote| vote.also_allow).min().flatten()
        {
            let detail = format!("up to {calls} more like it in this task");
            let details = json!({ "approval_id": approval.id, "params": approval.params, "calls": calls, "detail": detail });
            self.audit.record(&subject("elevation", approval).user(&user.name), &details);
            entry.elevation_left = calls;
        }
        self.save(entry);
    }
}

/// Why this person cannot approve it, a missing passkey aside.
pub fn check_may_approve(approval: &Approval, user: &User) -> Refused<()> {
    check_may_answer(approval, user)?;
    if approval.requirements.iter().any(|requirement| is_barred(requirement, approval, &user.name)) {
        return Err(Refusal::new(Code::Forbidden, "you started this task, so someone else must approve"));
    }
    let has_counted = |vote: &Vote| vote.user == user.name && (vote.passkey || !approval.needs_passkey());
    if approval.votes.iter().any(has_counted) {
        return Err(Refusal::new(
            Code::Conflict,
            "you have approved this already; it waits for someone else",
        ));
    }
    Ok(())
}

pub fn check_may_answer(approval: &Approval, user: &User) -> Refused<()> {
    if approval.state != ApprovalState::Pending {
        return Err(Refusal::new(
            Code::Conflict,
            format!("it is no longer pending; its state is `{}`", approval.state),
        ));
    }
    if !approval.requirements.iter().any(|requirement| names(requirement, &user.name)) {
        return Err(Refusal::new(
            Code::Forbidden,
            format!("the policy names other approvers than `{}` for this", user.name),
        ));
    }
    Ok(())
}

fn check(approval: &Approval, user: &User, ballot: &Ballot) -> Refused<()> {
    if ballot.answer.reason.as_ref().is_some_and(|reason| reason.len() > LONGEST_REASON) {
        return Err(Refusal::invalid(format!("a reason has at most {LONGEST_REASON} bytes")));
    }
    if !ballot.approve {
        return check_may_answer(approval, user);
    }
    check_may_approve(approval, user)?;
    if approval.needs_passkey() && ballot.passkey.is_none() {
        return Err(
            Refusal::new(Code::Forbidden, "this needs your passkey").next_step("approve it in the console")
        );
    }
    match ballot.answer.also_allow {
        Some(_) if !approval.can_elevate => {
            Err(Refusal::invalid("calls like this one are approved one at a time"))
        }
        Some(calls) if !(1..=LARGEST_ELEVATION).contains(&calls) => {
            Err(Refusal::invalid(format!("allow between 1 and {LARGEST_ELEVATION} further calls")))
        }
        _ => Ok(()),
    }
}

/// Sets an open approval's state from its votes.
pub(super) fn recount(Entry { approval, .. }: &mut Entry) {
    let is_met = |requirement: &Requirement| {
        let counts = |vote: &&Vote| {
            names(requirement, &vote.user)
                && !is_barred(requirement, approval, &vote.user)
                && (vote.passkey || !requirement.passkey)
        };
        approval.votes.iter().filter(counts).count() >= requirement.quorum
    };
    approval.state = if approval.rejection().is_some() {
        ApprovalState::Rejected
    } else if !approval.votes.is_empty() && approval.requirements.iter().all(is_met) {
        ApprovalState::Approved
    } else {
        ApprovalState::Pending
    };
}

fn names(requirement: &Requirement, user: &str) -> bool {
    requirement.approvers.is_empty()
        || requirement.approvers.iter().any(|name| name.eq_ignore_ascii_case(user))
}

fn is_barred(requirement: &Requirement, approval: &Approval, user: &str) -> bool {
    requirement.not_requester && approval.requester.as_deref() == Some(user)
}
