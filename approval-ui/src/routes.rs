//! Every route, beside the role that it needs.

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use keyleash_sdk::{Code, Role};

use crate::pages::{account, agents, alerts, answer, audit, inbox, insights, kill, people};
use crate::sign_in::{self, Attempts};
use crate::{Backend, Failure, assets, guard, reply};

pub const ENROLL_PATH: &str = "/enroll";
pub const SIGN_IN_LINK_PATH: &str = "/sign-in/link";
pub const SSO_CALLBACK_PATH: &str = "/sign-in/sso/callback";

pub(crate) type Broker = Arc<dyn Backend>;

/// The console's pages. Each request must carry its peer as `ConnectInfo<SocketAddr>`.
pub fn router(broker: Arc<dyn Backend>) -> Router {
    let needing = |role: Option<Role>| from_fn_with_state((broker.clone(), role), guard::require);

    let anyone = Router::new()
        .route("/sign-in", get(sign_in::page).post(sign_in::with_passkey))
        .route(SIGN_IN_LINK_PATH, get(sign_in::link_page).post(sign_in::with_link))
        .route("/sign-in/sso", post(sign_in::start_sso))
        .route(SSO_CALLBACK_PATH, get(sign_in::sso_page).post(sign_in::with_sso))
        .route(ENROLL_PATH, get(sign_in::enroll_page).post(sign_in::enroll))
        .route_layer(from_fn_with_state((broker.clone(), Arc::new(Attempts::default())), sign_in::limit));

    let signed_in = Router::new()
        .route("/", get(account::home))
        .route("/account", get(account::page))
        .route("/account/passkeys", post(account::add_passkey))
        .route("/account/passkeys/remove", post(account::remove_passkey))
        .route("/sign-out", post(account::sign_out))
        .route_layer(needing(None));

    let approver = Router::new()
        .route("/approvals", get(inbox::waiting))
        .route("/answered", get(inbox::answered))
        .route("/approvals/{id}", get(inbox::one))
        .route("/approvals/{id}/approve", post(answer::approve))
        .route("/approvals/{id}/reject", post(answer::reject))
        .route_layer(needing(Some(Role::Approver)));

    let security = Router::new()
        .route("/agents", get(agents::all))
        .route("/tasks/{id}", get(agents::task))
        .route("/kill", get(kill::confirm).post(kill::kill))
        .route("/revive", post(kill::revive))
        .route("/alerts", get(alerts::page))
        .route("/freeze", post(alerts::freeze))
        .route("/thaw", post(alerts::thaw))
        .route("/audit", get(audit::page))
        .route("/insights", get(insights::page))
        .route_layer(needing(Some(Role::Security)));

    let admin = Router::new()
        .route("/people", get(people::page))
        .route("/people/invite", post(people::invite))
        .route("/people/remove", get(people::confirm_removal).post(people::remove))
        .route_layer(needing(Some(Role::Admin)));

    anyone
        .merge(signed_in)
        .merge(approver)
        .merge(security)
        .merge(admin)
        .route_layer(from_fn_with_state(broker.clone(), guard::check_address))
        .route("/assets/{name}", get(assets::serve))
        .fallback(async || Failure::new(Code::NotFound, "there is no such page"))
        .layer(from_fn(guard::read_form))
        .layer(from_fn(reply::present_failure))
        .layer(from_fn(guard::harden))
        .with_state(broker)
}
