//! The proof that a call may leave. Only this file can make one.

use std::sync::Arc;

use keyleash_policy::{Allowed, Asked, Call, Service, Tier};

use super::trail::Trail;
use crate::approvals::Consent;
use crate::refusal::Refused;
use crate::tokens::Node;

pub enum Clearance {
    Allowed(Allowed),
    Approved(Asked, Consent),
}

/// The call is cleared, paid for and on record; if it changes something, all of that is on disk.
pub struct Permit {
    service: Arc<Service>,
    node: Arc<Node>,
    keeps_cookies: bool,
    git_user: Option<String>,
}

impl Permit {
    pub(super) async fn issue(
        clearance: Clearance,
        call: &Call<'_>,
        node: &Arc<Node>,
        trail: &mut Trail<'_>,
    ) -> Refused<Self> {
        let broker = trail.broker;
        let (rule, consent) = match &clearance {
            Clearance::Allowed(allowed) => (allowed.rule(), None),
            Clearance::Approved(asked, consent) => (asked.rule(), Some(consent)),
        };
        trail.rely_on(consent);
        broker.writable()?;
        let (bill, policy) = (trail.bill(call, node)?, &trail.config.policy);
        broker.detect_first_use(policy, node, call);
        let (spent, tally) = bill.pay(broker, policy, node, call).await?;
        trail.allow((spent, tally), node, rule, consent)?;
        if consent.is_some() {
            broker.flush().await?;
        } else if call.tier() > Tier::Read {
            broker.audit.flush().durable().await?;
        }
        broker.check_thawed(&trail.config.policy, node, call.service(), call.tier())?;
        node.check_alive().and(broker.store.check_current())?;
        Ok(Self {
            service: call.service().clone(),
            node: node.clone(),
            keeps_cookies: call.allows_cookies(),
            git_user: call.git_user().map(str::to_owned),
        })
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// For a git call, the user name that goes with a token.
    pub fn git_user(&self) -> Option<&str> {
        self.git_user.as_deref()
    }

    pub fn keeps_cookies(&self) -> bool {
        self.keeps_cookies
    }
}
