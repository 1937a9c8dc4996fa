//! W3C trace context that leads from an upstream's logs back to the audit log.

use http::HeaderMap;

use crate::gateway::Permit;

/// "kleash" in ASCII, which fills a task's 20 hex digits up to 32.
const MARK: &str = "6b6c65617368";

pub fn trace_id(task_id: &str) -> String {
    format!("{MARK}{}", task_id.rsplit('_').next().unwrap_or_default())
}

/// The parent id is the `seq` of the call's record. What the agent sent is no evidence, so it is replaced.
pub fn attach(permit: &Permit, seq: Option<u64>, headers: &mut HeaderMap) {
    if permit.service().trace_context
        && let Some(seq) = seq
        && let Ok(value) = format!("00-{}-{seq:016x}-01", trace_id(&permit.node().task.id)).try_into()
    {
        headers.remove("tracestate");
        headers.insert("traceparent", value);
    }
}
