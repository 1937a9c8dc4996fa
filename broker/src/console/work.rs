//! Approvals, agents and the audit log, as the pages ask for them.

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use keyleash_approval_ui::{self as ui, PasskeyProof, Result, Say, Verdict};
use keyleash_sdk::{
    Activity, AgentInfo, Answer, Approval, ApprovalQuery, ApprovalState, AuditPage, AuditQuery,
    ChannelStatus, Kill, KillReceipt, Revive, TaskInfo, TaskQuery, User,
};

use super::Pages;
use crate::approvals::{Ballot, check_may_answer, check_may_approve};

const VIA: &str = "console";

#[async_trait]
impl ui::Work for Pages {
    async fn pending(&self) -> Result<Vec<Approval>> {
        Ok(self.broker.approvals.list(&ApprovalQuery::default()))
    }

    async fn answered(&self) -> Result<Vec<Approval>> {
        let mut all = self.broker.approvals.list(&ApprovalQuery { all: true });
        all.retain(|approval| approval.state != ApprovalState::Pending);
        Ok(all)
    }

    async fn approval(&self, id: &str) -> Result<Approval> {
        Ok(self.broker.approvals.get(id)?)
    }

    fn say_of(&self, user: &User, approval: &Approval) -> Say {
        match (check_may_answer(approval, user), check_may_approve(approval, user)) {
            (Err(refusal), _) => Say::None(refusal.reasons().detail.to_string()),
            (Ok(()), Err(refusal)) => Say::RejectOnly(refusal.reasons().detail.to_string()),
            (Ok(()), Ok(())) => Say::Full,
        }
    }

    async fn approve(&self, by: &User, id: &str, answer: Answer, proof: Option<PasskeyProof>) -> Result<()> {
        let passkey = proof.map(serde_json::to_value).transpose()?;
        let ballot = Ballot { approve: true, answer, via: VIA.to_owned(), passkey };
        Ok(self.broker.approvals.decide(by, id, ballot).await.map(drop)?)
    }

    async fn reject(&self, by: &User, id: &str, answer: Answer) -> Result<()> {
        let ballot = Ballot { approve: false, answer, via: VIA.to_owned(), passkey: None };
        Ok(self.broker.approvals.decide(by, id, ballot).await.map(drop)?)
    }

    async fn agents(&self, by: &User) -> Result<Vec<AgentInfo>> {
        Ok(self.broker.list_agents(by)?)
    }

    async fn tasks(&self, by: &User) -> Result<Vec<TaskInfo>> {
        Ok(self.broker.list_tasks(by, &TaskQuery::default())?)
    }

    async fn kill(&self, by: &User, kill: Kill) -> Result<KillReceipt> {
        Ok(self.broker.kill(by, kill).await?)
    }

    async fn revive(&self, by: &User, revive: Revive) -> Result<()> {
        Ok(self.broker.revive(by, revive).await.map(drop)?)
    }

    async fn audit(&self, query: AuditQuery) -> Result<AuditPage> {
        Ok(self.broker.audit.query(&query).await?)
    }

    async fn activity(&self, since: Timestamp, step: SignedDuration) -> Result<Vec<Activity>> {
        Ok(self.broker.audit.activity(since, step.as_mins().try_into().unwrap_or(1)).await?)
    }

    async fn verdicts(&self) -> Result<Vec<Verdict>> {
        Ok(self.broker.verdicts.of_last_week(&self.broker.audit).await?)
    }

    fn channels(&self) -> Vec<ChannelStatus> {
        self.broker.notifier.statuses()
    }
}
