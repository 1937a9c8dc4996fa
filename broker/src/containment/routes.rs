//! Containment's part of the control API.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use keyleash_sdk::{AddCanary, FreezeOrder, User};

use crate::broker::Broker;

type On = State<Arc<Broker>>;
type By = Extension<User>;

pub fn routes() -> Router<Arc<Broker>> {
    let freeze = async |broker: On, user: By, Json(order): Json<FreezeOrder>| {
        broker.freeze(&user, order).await.map(Json)
    };
    let thaw = async |broker: On, user: By, Json(order): Json<FreezeOrder>| {
        broker.thaw(&user, order).await.map(Json)
    };
    let add = async |broker: On, user: By, canary: Json<AddCanary>| {
        broker.add_canary(&user, &canary).await.map(Json)
    };
    let remove =
        async |broker: On, user: By, name: Path<String>| broker.remove_canary(&user, &name).await.map(Json);
    Router::new()
        .route("/freezes", get(async |broker: On, user: By| broker.list_freezes(&user).map(Json)))
        .route("/freeze", post(freeze))
        .route("/thaw", post(thaw))
        .route("/canaries", get(async |broker: On, user: By| broker.list_canaries(&user).map(Json)).post(add))
        .route("/canaries/{name}", delete(remove))
        .route("/alerts", get(async |broker: On, user: By| broker.list_alerts(&user).map(Json)))
}
