//! Refusals in the forms that git prints.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use hyper::body::Incoming;
use keyleash_policy::git::Push;

use super::explain;
use crate::gateway::body::discard;
use crate::refusal::Refusal;

const DISCARD_BYTES: usize = 2 << 30;
const DISCARD_TIME: Duration = Duration::from_secs(300);
const FLUSH: &[u8] = b"0000";
const REPORT_BAND: u8 = 1;
const MESSAGE_BAND: u8 = 2;
/// Fits the smaller of git's two sidebands.
const BAND_BYTES: usize = 995;

pub fn takes_report(push: &Push) -> bool {
    push.asks_for("report-status") || push.asks_for("report-status-v2")
}

/// git prints a plain-text error as `remote:` lines.
pub fn notice(refusal: &Refusal) -> Response {
    (refusal.code().status(), explain(refusal).join("\n") + "\n").into_response()
}

/// Rejects every ref. git reads a report only from a 200, and spins for ever on a 200 that comes while
/// it is still sending, so the pack is read out first.
pub async fn report(push: &Push, pack: Option<Incoming>, refusal: &Refusal) -> Response {
    if let Some(pack) = pack
        && !discard(pack, DISCARD_BYTES, DISCARD_TIME).await
    {
        return notice(refusal);
    }
    let reason = match &refusal.reasons().approval_id {
        Some(id) => format!("Keyleash: {} {id}", refusal.code()),
        None => format!("Keyleash: {}", refusal.code()),
    };
    let rejections = push.commands.iter().map(|command| format!("ng {} {reason}\n", command.name));
    let lines = std::iter::once("unpack ok\n".to_owned()).chain(rejections);
    let mut body: Vec<u8> =
        lines.flat_map(|line| packet(line.as_bytes())).chain(FLUSH.iter().copied()).collect();
    if push.asks_for("side-band-64k") || push.asks_for("side-band") {
        let message = explain(refusal).join("\n") + "\n";
        body = [band(MESSAGE_BAND, message.as_bytes()), band(REPORT_BAND, &body), FLUSH.into()].concat();
    }
    ([(CONTENT_TYPE, "application/x-git-receive-pack-result")], body).into_response()
}

fn band(number: u8, data: &[u8]) -> Vec<u8> {
    data.chunks(BAND_BYTES).flat_map(|chunk| packet(&[&[number], chunk].concat())).collect()
}

fn packet(data: &[u8]) -> Vec<u8> {
    [format!("{:04x}", data.len() + 4).as_bytes(), data].concat()
}
