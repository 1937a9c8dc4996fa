//! Local actions: operations that are no HTTP call, and that the agent carries out itself once it is permitted.
//!
//! Asking for one is judged as a POST of its parameters to a host that cannot exist, so that grants, approvals
//! and budgets need know nothing of them.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::denial::brief;
use crate::settings::{Matches, ServiceTable};
use crate::spanned::Spanned;
use crate::{Authority, Denial, Host, Origin, Policy, Scheme};

/// At the gateway, `service:operation` follows.
pub const AUTHORIZE_PATH: &str = "/v1/authorize/";

static ORIGIN: LazyLock<Origin> = LazyLock::new(|| Origin {
    scheme: Scheme::Http,
    authority: Authority { host: Host::Name("local.invalid".into()), port: Scheme::Http.default_port() },
});

/// Whether the service has only operations, none with a `match`. If so, gives them their place.
pub(crate) fn complete(name: &Spanned<String>, table: &mut ServiceTable) -> bool {
    let is_remote = table.url.is_some()
        || table.hosts.is_some()
        || table.preset.is_some()
        || table.credential.is_some()
        || table.operations.values().any(|operation| operation.matches.is_some());
    if is_remote || table.operations.is_empty() {
        return false;
    }
    table.url = Some(Spanned::new(name.span(), format!("{}/{name}", *ORIGIN)));
    for (name, operation) in &mut table.operations {
        operation.matches = Some(Matches::One(format!("POST /{name}")));
    }
    true
}

pub(crate) fn parameters(body: &Value) -> Result<Map<String, Value>, Denial> {
    let malformed = || Denial::ambiguous("the parameters are not a JSON object", "Send {} for none.");
    body.as_object().cloned().ok_or_else(malformed)
}

impl Policy {
    pub(crate) fn locate_action(&self, name: &str) -> Result<(&Origin, String), Denial> {
        let name = percent_decode_str(name).decode_utf8_lossy();
        let operation = name.split_once(':').and_then(|(service, operation)| {
            self.service(service).filter(|service| service.is_local)?.operation(operation)
        });
        let unknown = || {
            Denial::not_granted(
                format!("`{}` is not a local action", brief(&name)),
                "Ask the agent's owner to declare it, with no `match`, in a service that has no `url`.",
            )
        };
        operation
            .map(|operation| (&*ORIGIN, format!("/{}/{}", operation.service, operation.name)))
            .ok_or_else(unknown)
    }
}
