//! Revoking the upstream tokens of tasks that have ended.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use keyleash_sdk::UpstreamToken;
use serde_json::json;

use super::Broker;
use crate::audit::Subject;
use crate::credentials::{MintedToken, revoke};
use crate::tokens::Ended;

/// The kill has taken effect by then. Only its receipt waits.
const RECEIPT_PATIENCE: Duration = Duration::from_millis(1500);
const AT_ONCE: usize = 16;

impl Broker {
    /// Lists the tasks' upstream tokens at once, and gives a future that makes a first try at revoking them.
    pub(super) fn revoke_upstream(&self, ended: &Ended) -> impl Future<Output = Vec<UpstreamToken>> {
        let tasks: HashSet<&str> = ended.roots().map(|root| root.task.id.as_str()).collect();
        let mut tokens = self.secrets.minted.all();
        tokens.retain(|token| tasks.contains(token.task_id.as_str()));
        async move {
            let attempts =
                stream::iter(tokens.clone()).for_each_concurrent(AT_ONCE, |token| self.try_revoking(token));
            tokio::time::timeout(RECEIPT_PATIENCE, attempts).await.ok();
            tokens.iter().map(|token| token.info()).collect()
        }
    }

    /// Takes up what a kill left undone, and the tokens of tasks that have lapsed.
    pub(super) fn sweep_upstream(self: &Arc<Self>, now: Timestamp) {
        if !self.store.is_leader() {
            return;
        }
        let (expired, live): (Vec<_>, Vec<_>) =
            self.secrets.minted.all().into_iter().partition(|token| token.expires <= now);
        for token in expired {
            self.secrets.minted.forget(&token);
        }
        let has_ended = |task| self.tokens.tree().root(task).is_none_or(|root| root.check_alive().is_err());
        for token in live.iter().filter(|token| has_ended(&token.task_id) && token.is_due(now)).take(AT_ONCE)
        {
            let (this, token) = (self.clone(), token.clone());
            tokio::spawn(async move { this.try_revoking(token).await });
        }
    }

    async fn try_revoking(&self, token: Arc<MintedToken>) {
        let MintedToken { id, service, agent, task_id, .. } = &*token;
        match revoke(&token, &self.dialler).await {
            Ok(()) if self.secrets.minted.forget(&token) => {
                let subject = Subject {
                    task_id: Some(task_id),
                    service: Some(service),
                    ..Subject::new("upstream_revoke")
                };
                self.audit.record(
                    &subject.agent(agent),
                    &json!({ "id": id, "detail": "the upstream now refuses the task's token" }),
                );
            }
            Ok(()) => {}
            Err(cause) => tracing::warn!("the token {id} for `{service}` is not revoked yet: {cause}"),
        }
    }
}
