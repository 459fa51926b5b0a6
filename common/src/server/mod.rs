//! The HTTP server, and what stands between a socket and a handler:
//!
//! ```text
//! every route:      id and trace -> read the body -> refuse other sites -> deadline
//! business routes:  ready? -> shed -> throttle by address -> fault switch -> handler
//! ```

mod body;
mod connections;
mod cross_site;
mod edge;
mod guard;
mod large_answers;
pub(crate) mod openapi;
mod read_budget;
mod settings;
mod shedding;
mod throttle;

use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::response::Redirect;
use axum::routing::get;

pub use connections::allow_many_sockets;
pub(crate) use connections::{listen, serve};
use large_answers::LargeAnswers;
pub(crate) use settings::ServerSettings;
pub(crate) use shedding::{Shedder, Watermarks};
pub use throttle::Throttle;

use crate::config::{ConfigError, Property};
use crate::faults::Switch;
use crate::tasks::Tasks;
use crate::telemetry::Calls;
use crate::{ApiError, App};

#[derive(Clone)]
pub(crate) struct Server(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) settings: ServerSettings,
    pub(crate) calls: Calls,
    pub(crate) shedder: Arc<Shedder>,
    throttle: Throttle,
    fault: Switch,
    tasks: Tasks,
    large_answers: LargeAnswers,
}

impl std::ops::Deref for Server {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Server {
    pub(crate) fn new(app: &App) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Shared {
            settings: app.server.clone(),
            calls: Calls::new(&app.meters, "http.server.requests", None),
            shedder: Shedder::new(&app.config, &app.meters)?,
            throttle: app.throttle.clone(),
            fault: app.faults.switch("api"),
            tasks: app.tasks.clone(),
            large_answers: LargeAnswers::new(),
        })))
    }

    /// Puts the business routes behind the guards that the actuator and the monitor do without.
    pub(crate) fn guard(&self, routes: Router) -> Router {
        if routes.has_routes() {
            routes.route_layer(from_fn_with_state(self.clone(), guard::admit))
        } else {
            routes
        }
    }

    /// Gives a request its id, trace and deadline.
    pub(crate) fn edge(&self, routes: Router) -> Router {
        routes.layer(from_fn_with_state(self.clone(), edge::handle))
    }

    /// Puts `routes` under the context path, beside the API's documents.
    pub(crate) fn finish(&self, routes: Router, api: &serde_json::Value) -> Router {
        let prefix = &self.settings.context_path;
        let home = format!("{prefix}/swagger-ui/");
        let to_swagger = get(move || std::future::ready(Redirect::temporary(&home)));
        let routes = routes.route("/swagger-ui.html", to_swagger.clone());
        let router = match prefix.as_str() {
            "" => routes,
            _ => Router::new()
                .nest(prefix, routes)
                .route(prefix, to_swagger.clone())
                .route(&format!("{prefix}/"), to_swagger.clone()),
        };
        let wrong_method = |method: Method| async move {
            let detail = format!("this path does not take {method}; see the Allow header");
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", detail)
        };
        let no_route =
            format!("there is no such route; they are listed at {prefix}/swagger-ui.html");
        let router = router
            .route("/", to_swagger)
            .merge(openapi::routes(api, prefix));
        let router = router.fallback(move || {
            std::future::ready(ApiError::not_found("no-such-route", no_route.clone()))
        });
        self.edge(router.method_not_allowed_fallback(wrong_method))
    }

    /// The pattern that `request` matched, without the context path, such as `/bid/{id}`.
    pub(crate) fn pattern<'r>(&self, matched: Option<&'r MatchedPath>) -> &'r str {
        let Some(path) = matched.map(MatchedPath::as_str) else {
            return "UNKNOWN";
        };
        path.strip_prefix(&self.settings.context_path)
            .filter(|rest| rest.starts_with('/'))
            .unwrap_or(path)
    }

    pub(crate) fn is_route(&self, request: &Request, route: &Route) -> bool {
        request.method() == route.method
            && self.pattern(request.extensions().get()) == route.pattern
    }
}

/// A method and a pattern, as in `GET /tenant/{tenantId}`.
#[derive(Debug, Clone)]
pub(crate) struct Route {
    method: Method,
    pattern: String,
}

impl Property for Route {
    fn parse(text: &str) -> Result<Self, String> {
        let (method, pattern) = text.split_once(' ').unwrap_or_default();
        match (method.to_uppercase().parse(), pattern.trim()) {
            (Ok(method), pattern) if pattern.starts_with('/') => Ok(Self {
                method,
                pattern: pattern.to_owned(),
            }),
            _ => Err("a method and a route, such as `GET /tenant/{tenantId}`".to_owned()),
        }
    }

    fn show(&self) -> String {
        format!("{} {}", self.method, self.pattern)
    }
}
