//! GitHub App installation tokens: one for each task, no wider than its grants, and revoked when it ends.

mod narrow;
mod revocation;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, request};
use jiff::Timestamp;
use keyleash_policy::settings::GithubApp;
use keyleash_policy::{Policy, Service};
use keyleash_sdk::printable;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use zeroize::Zeroizing;

use self::narrow::narrow;
pub use self::revocation::revoke;
use super::key::{Key, sensitive};
use super::lease::{Lease, Leased};
use super::minted::{MintedToken, StoredRoute, time_until};
use super::remote::{Remote, assertion};
use super::{Secrets, unavailable};
use crate::outbound::Upstream;
use crate::random;
use crate::refusal::Refused;
use crate::tokens::{Node, Task};

/// Each task's lease, by the task's id.
#[derive(Default)]
pub(super) struct TaskLeases(Mutex<HashMap<String, TaskLease>>);

type TaskLease = (Weak<Task>, Arc<Lease<Key>>);

pub(super) struct Mint<'a> {
    pub(super) app: &'a GithubApp,
    pub(super) api: &'a Remote,
    pub(super) policy: &'a Policy,
    pub(super) service: &'a Service,
    /// Any token of the task.
    pub(super) node: &'a Node,
}

#[derive(Deserialize)]
struct Issued {
    token: Zeroizing<String>,
    expires_at: Timestamp,
}

impl TaskLeases {
    pub(super) fn of(&self, task: &Arc<Task>) -> Arc<Lease<Key>> {
        let mut leases = self.0.lock();
        if let Some((_, lease)) = leases.get(&task.id) {
            return lease.clone();
        }
        leases.retain(|_, (task, _)| task.strong_count() > 0);
        let lease = Lease::new();
        leases.insert(task.id.clone(), (Arc::downgrade(task), lease.clone()));
        lease
    }
}

impl Mint<'_> {
    pub(super) async fn run(self, private_key: &[u8], secrets: &Secrets) -> Refused<Arc<Leased<Key>>> {
        let Self { app, api, policy, service, node } = self;
        secrets.store.writable()?;
        // Dated back, and short of the ten minutes that GitHub allows, in case the clocks differ.
        let now = Timestamp::now().as_second();
        let claims = json!({ "iss": app.app_id.to_string(), "iat": now - 60, "exp": now + 300 });
        let jwt = assertion(private_key, None, &claims)?;

        let below = format!("/app/installations/{}", app.installation_id);
        let installation = read(api, request(Method::GET, &jwt)?, &below, String::new(), secrets).await?;
        let root = node.lineage().last().unwrap_or(node);
        let wanted = narrow(service, &policy.held(&root.chain()), &installation)?.to_string();
        let post = request(Method::POST, &jwt)?.header(CONTENT_TYPE, "application/json");
        let Issued { token, expires_at } =
            read(api, post, &format!("{below}/access_tokens"), wanted, secrets).await?;

        let life = time_until(expires_at);
        let key = Leased::expiring_in(Key::issued(&token, life, &secrets.masks)?, life);
        let minted = MintedToken {
            id: random::id("upt"),
            service: service.name.clone(),
            agent: node.task.agent.clone(),
            task_id: node.task.id.clone(),
            expires: expires_at,
            value: token,
            api_url: api.url.clone(),
            route: StoredRoute::new(api.client.route()),
            in_use: Arc::downgrade(&key),
            attempts: Default::default(),
            refused: false.into(),
        };
        secrets.minted.add(minted).await.map(|()| key)
    }
}

/// Enterprise Server has its API under a path, where GitHub's own hosts have it under `api.`.
pub(super) fn api(service: &Service, upstream: &Upstream) -> Remote {
    let url = service.origins.first().map(|origin| match service.base_path.as_str() {
        "" if !origin.host_header().starts_with("api.") => format!("{origin}/api/v3"),
        path => format!("{origin}{path}"),
    });
    Remote { name: "GitHub", url: url.unwrap_or_default(), client: upstream.clone() }
}

fn request(method: Method, token: &str) -> Refused<request::Builder> {
    let request = Request::builder().method(method).header(ACCEPT, "application/vnd.github+json");
    Ok(request.header(AUTHORIZATION, sensitive("Bearer ", token.as_bytes())?))
}

async fn read<T: DeserializeOwned>(
    api: &Remote,
    request: request::Builder,
    below: &str,
    body: String,
    secrets: &Secrets,
) -> Refused<T> {
    let reply = api.call(request, below, body).await?;
    if reply.status().is_success() {
        return serde_json::from_slice(reply.body())
            .map_err(|_| unavailable("GitHub's answer about the app cannot be read"));
    }
    let problem: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let message = secrets
        .masks
        .scrubber()
        .mask_text(problem.get("message").and_then(|text| text.as_str()).unwrap_or_default());
    tracing::warn!("GitHub answered {} at {below}: {:.300}", reply.status(), printable(&message));
    Err(unavailable(format!("GitHub answered {} when asked for the app's token", reply.status())).next_step(
        "tell the gateway's operator; the app may not be installed on a repository that this task names",
    ))
}
