//! Revoking an installation token, and seeing that GitHub then refuses it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;

use super::request;
use crate::credentials::remote::Remote;
use crate::credentials::{MintedToken, unavailable};
use crate::outbound::{Dialler, Upstream};
use crate::refusal::Refused;

const LONGEST_PAUSE_SECONDS: u64 = 60;

/// Succeeds only once GitHub has been seen to refuse the token.
pub async fn revoke(token: &MintedToken, dialler: &Arc<Dialler>) -> Refused<()> {
    token.withdraw();
    let mut attempts = token.attempts.lock().await;
    if token.refused.load(Ordering::Relaxed) {
        return Ok(());
    }
    let outcome = attempt(token, dialler).await;
    token.refused.store(outcome.is_ok(), Ordering::Relaxed);
    let pause = Duration::from_secs(2u64.saturating_pow(attempts.failed).min(LONGEST_PAUSE_SECONDS));
    attempts.next = Timestamp::now().checked_add(pause).unwrap_or_default();
    attempts.failed += 1;
    outcome
}

async fn attempt(token: &MintedToken, dialler: &Arc<Dialler>) -> Refused<()> {
    let client = token.route.restore().and_then(|route| Ok(Upstream::new(dialler.clone(), route)?));
    let client = client.map_err(|error| unavailable(error.to_string()))?;
    let api = Remote { name: "GitHub", url: token.api_url.clone(), client };
    let revoked = api.call(request(Method::DELETE, &token.value)?, "/installation/token", "").await?.status();
    let tried = api
        .call(request(Method::GET, &token.value)?, "/installation/repositories?per_page=1", "")
        .await?
        .status();
    if tried == StatusCode::UNAUTHORIZED {
        return Ok(());
    }
    Err(unavailable(format!("GitHub answered {revoked} to the revocation, and then {tried} to the token")))
}
