//! Alerts and freezes, as the pages ask for them.

use async_trait::async_trait;
use keyleash_approval_ui::{self as ui, Result};
use keyleash_sdk::{Alert, Freeze, FreezeOrder, FreezeTarget, User};

use super::Pages;

#[async_trait]
impl ui::Containment for Pages {
    fn alerts(&self, by: &User) -> Result<Vec<Alert>> {
        Ok(self.broker.list_alerts(by)?)
    }

    fn freezes(&self, by: &User) -> Result<Vec<Freeze>> {
        Ok(self.broker.list_freezes(by)?)
    }

    fn freeze_targets(&self) -> Vec<FreezeTarget> {
        let policy = &self.broker.config().policy;
        let environments: std::collections::BTreeSet<_> =
            policy.services().iter().filter_map(|service| service.environment.clone()).collect();
        [FreezeTarget::Everything]
            .into_iter()
            .chain(environments.into_iter().map(FreezeTarget::Environment))
            .chain(policy.services().iter().map(|service| FreezeTarget::Service(service.name.clone())))
            .chain(policy.agents().iter().map(|agent| FreezeTarget::Agent(agent.name.clone())))
            .collect()
    }

    async fn freeze(&self, by: &User, order: FreezeOrder) -> Result<()> {
        Ok(self.broker.freeze(by, order).await.map(drop)?)
    }

    async fn thaw(&self, by: &User, order: FreezeOrder) -> Result<()> {
        Ok(self.broker.thaw(by, order).await.map(drop)?)
    }
}
