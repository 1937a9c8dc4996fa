//! What the detections have found, and the freezes.

use askama::Template;
use axum::extract::State;
use axum::{Extension, Form};
use keyleash_sdk::{Alert, Code, Freeze, FreezeOrder, FreezeTarget};
use serde::Deserialize;

use super::filled;
use crate::guard::Viewer;
use crate::reply::{Page, Section, Then};
use crate::routes::Broker;
use crate::{Failure, Result, filters};

const ALERTS_SHOWN: usize = 200;

#[derive(Template)]
#[template(path = "alerts.html")]
struct Alerts {
    freezes: Vec<Freeze>,
    targets: Vec<FreezeTarget>,
    alerts: Vec<Alert>,
    older: usize,
}

#[derive(Deserialize)]
pub struct Order {
    /// As a target displays itself.
    target: String,
    #[serde(default)]
    reason: String,
}

pub async fn page(State(broker): State<Broker>, Extension(viewer): Extension<Viewer>) -> Page {
    let mut alerts = broker.alerts(&viewer.user)?;
    let older = alerts.len().saturating_sub(ALERTS_SHOWN);
    alerts.truncate(ALERTS_SHOWN);
    let page =
        Alerts { freezes: broker.freezes(&viewer.user)?, targets: broker.freeze_targets(), alerts, older };
    viewer.page(&broker, Some(Section::ALERTS), "Alerts", page)
}

pub async fn freeze(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Form(order): Form<Order>,
) -> Result<Then> {
    broker.freeze(&viewer.user, order.among(broker.freeze_targets())?).await?;
    Ok(Then::Refresh {})
}

pub async fn thaw(
    State(broker): State<Broker>,
    Extension(viewer): Extension<Viewer>,
    Form(order): Form<Order>,
) -> Result<Then> {
    let frozen = broker.freezes(&viewer.user)?.into_iter().map(|freeze| freeze.target);
    broker.thaw(&viewer.user, order.among(frozen)?).await?;
    Ok(Then::Refresh {})
}

impl Order {
    fn among(self, targets: impl IntoIterator<Item = FreezeTarget>) -> Result<FreezeOrder> {
        let target = targets.into_iter().find(|target| target.to_string() == self.target);
        let gone = || Failure::new(Code::NotFound, "that is no longer there to choose; reload the page");
        Ok(FreezeOrder { target: target.ok_or_else(gone)?, reason: filled(&self.reason) })
    }
}
