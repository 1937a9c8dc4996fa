//! Approving and rejecting.

use axum::extract::{Path, State};
use axum::{Extension, Form};
use keyleash_sdk::{Answer, ApprovalState, Code};
use serde::Deserialize;

use super::filled;
use crate::guard::Viewer;
use crate::passkey::{Passkeys, Signed};
use crate::reply::Then;
use crate::routes::Broker;
use crate::{Failure, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    reason: String,
    also_allow: String,
    #[serde(flatten)]
    signed: Option<Signed>,
}

pub async fn approve(
    State(broker): State<Broker>,
    Extension(Viewer { user, .. }): Extension<Viewer>,
    Path(id): Path<String>,
    Form(fields): Form<Fields>,
) -> Result<Then> {
    let also_allow = filled(&fields.also_allow).map(|count| count.parse::<u32>()).transpose();
    let also_allow = also_allow.map_err(|_| {
        Failure::new(Code::InvalidRequest, "the number of further calls must be a whole number")
    })?;
    let approval = broker.approval(&id).await?;

    let mut proof = None;
    if approval.needs_passkey() && approval.state == ApprovalState::Pending {
        let (passkeys, further) = (Passkeys::new(&broker)?, also_allow.unwrap_or(0));
        let Some(signed) = &fields.signed else {
            return passkeys.ask_to_approve(&user, &approval, further).await;
        };
        proof = Some(passkeys.finish_approving(&user, &approval, further, signed).await?);
    }
    broker.approve(&user, &id, Answer { reason: None, also_allow }, proof).await?;
    Ok(Then::Refresh {})
}

pub async fn reject(
    State(broker): State<Broker>,
    Extension(Viewer { user, .. }): Extension<Viewer>,
    Path(id): Path<String>,
    Form(fields): Form<Fields>,
) -> Result<Then> {
    broker.reject(&user, &id, Answer { reason: filled(&fields.reason), also_allow: None }).await?;
    Ok(Then::Refresh {})
}
