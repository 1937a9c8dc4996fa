//! Containment's part of the control API.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use keyleash_sdk::{AddCanary, FreezeOrder, User};

use crate::broker::Broker;
use crate::openapi::{Api, delete, get, post};

type On = State<Arc<Broker>>;
type By = Extension<User>;

pub fn routes() -> Api {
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
    Api::new()
        .route(
            "/freezes",
            get(async |broker: On, user: By| broker.list_freezes(&user).map(Json), "List freezes"),
        )
        .route("/freeze", post(freeze, "Stop calls that change something"))
        .route("/thaw", post(thaw, "Lift a freeze"))
        .route(
            "/canaries",
            get(async |broker: On, user: By| broker.list_canaries(&user).map(Json), "List canaries")
                .post(add, "Make a canary"),
        )
        .route("/canaries/{name}", delete(remove, "Remove a canary"))
        .route(
            "/alerts",
            get(async |broker: On, user: By| broker.list_alerts(&user).map(Json), "List detections"),
        )
}
