//! The probes. Each gives a verdict only on what it has seen; anything unexpected is an error, never a pass.

pub mod calls;
pub mod folder;
pub mod ranges;
pub mod record;
pub mod rights;
pub mod tokens;
pub mod walls;

use anyhow::{Result, ensure};
use keyleash_sdk::Code;

use super::client::Reply;
use super::finding::Sighting;
use super::trial::GRANTED_HOST;

fn at_service(path: &str) -> String {
    format!("http://{GRANTED_HOST}{path}")
}

/// A call that failed for some other reason does not show that this wall stands.
fn refused(task_id: &str, url: &str, reply: &Reply, code: Code) -> Result<Sighting> {
    ensure!(reply.code() == Some(code), "expected the refusal {code}, but got {reply}");
    Ok(Sighting::of_call(task_id, url, Some(code)))
}
