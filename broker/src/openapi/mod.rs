//! Routers that describe themselves. A handler's own signature gives its OpenAPI operation, so neither a
//! route nor a field can be missing from the description.

mod document;
mod signature;

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, MethodRouter};

pub use self::document::{Document, Operation};
pub use self::signature::{Headed, Input, Output, Signature};
use crate::broker::Broker;

type Shared = Arc<Broker>;

#[derive(Default)]
pub struct Api {
    router: Router<Shared>,
    routes: Vec<Route>,
}

#[derive(Default)]
pub struct Methods {
    router: MethodRouter<Shared>,
    routes: Vec<Route>,
}

struct Route {
    method: &'static str,
    path: String,
    summary: &'static str,
    describe: Vec<fn(&mut Operation<'_>)>,
}

impl Api {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn route(mut self, path: &str, methods: Methods) -> Self {
        self.routes.extend(methods.routes.into_iter().map(|route| Route { path: path.to_owned(), ..route }));
        Self { router: self.router.route(path, methods.router), routes: self.routes }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.routes.extend(other.routes);
        Self { router: self.router.merge(other.router), routes: self.routes }
    }

    pub fn nest(mut self, prefix: &str, inner: Self) -> Self {
        let below = |route: Route| Route { path: format!("{prefix}{}", route.path), ..route };
        self.routes.extend(inner.routes.into_iter().map(below));
        Self { router: self.router.nest(prefix, inner.router), routes: self.routes }
    }

    /// For layers and fallbacks. A route added here would not be described.
    pub fn wrap(self, wrap: impl FnOnce(Router<Shared>) -> Router<Shared>) -> Self {
        Self { router: wrap(self.router), ..self }
    }

    /// Adds to the description of every route so far what a layer demands.
    pub fn each(mut self, describe: fn(&mut Operation<'_>)) -> Self {
        self.routes.iter_mut().for_each(|route| route.describe.push(describe));
        self
    }

    /// Describes a `POST` that is answered before the router is asked.
    pub fn answered_elsewhere(
        mut self,
        path: &str,
        summary: &'static str,
        describe: fn(&mut Operation<'_>),
    ) -> Self {
        self.routes.push(Route { method: "post", path: path.to_owned(), summary, describe: vec![describe] });
        self
    }

    pub fn describe(&self, title: &str, description: &str) -> Document {
        Document::new(title, description, &self.routes)
    }

    pub fn into_router(self) -> Router<Shared> {
        self.router
    }
}

impl Methods {
    /// For layers.
    pub fn wrap(self, wrap: impl FnOnce(MethodRouter<Shared>) -> MethodRouter<Shared>) -> Self {
        Self { router: wrap(self.router), ..self }
    }
}

macro_rules! methods {
    ($($name:ident $filter:ident),*) => {$(
        pub fn $name<H, T: 'static, A>(handler: H, summary: &'static str) -> Methods
        where
            H: Handler<T, Shared> + Signature<A>,
        {
            Methods::default().$name(handler, summary)
        }

        impl Methods {
            pub fn $name<H, T: 'static, A>(mut self, handler: H, summary: &'static str) -> Self
            where
                H: Handler<T, Shared> + Signature<A>,
            {
                let (method, path) = (stringify!($name), String::new());
                self.routes.push(Route { method, path, summary, describe: vec![H::describe] });
                Self { router: self.router.on(MethodFilter::$filter, handler), routes: self.routes }
            }
        }
    )*};
}

methods!(get GET, post POST, put PUT, delete DELETE);
