//! How a part of a service reports its health, its panels and its routes. The actuator and the
//! monitor show what was reported, and know none of the parts.

mod view;

use axum::Router;
use axum::routing::MethodRouter;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;

pub use view::{Step, Table, Tone, breaker_in_words, rounded};

use crate::telemetry::Calls;

/// Gives the present state of something each time it is called.
pub type Source<T> = Box<dyn Fn() -> BoxFuture<'static, T> + Send + Sync>;

/// A [`Source`] that calls `read` with a clone of `part`.
pub fn source<P, F>(part: &P, read: impl Fn(P) -> F + Send + Sync + 'static) -> Source<F::Output>
where
    P: Clone + Send + Sync + 'static,
    F: Future + Send + 'static,
{
    let part = part.clone();
    Box::new(move || read(part.clone()).boxed())
}

/// All that the parts have reported.
#[derive(Default)]
pub struct Reports {
    /// Components of `/actuator/health`.
    pub checks: Vec<HealthCheck>,
    /// Steps of a request's path on the monitor, after the service itself.
    pub steps: Vec<Source<Vec<Step>>>,
    /// Tables on the monitor.
    pub panels: Vec<Source<Vec<Table>>>,
    /// The calls to each dependency.
    pub outbound: Vec<(&'static str, Calls)>,
    /// Actuator routes, which need the admin token.
    pub endpoints: Endpoints,
}

/// One component of `/actuator/health`.
pub struct HealthCheck {
    /// Its key there.
    pub name: &'static str,
    /// Whether the service is unready while this is down.
    pub decides_readiness: bool,
    /// Gives `{"status": "UP"}` or the like, in Spring's shape.
    pub health: Source<Value>,
}

/// Routes under `/actuator`, with the list that its index and `mappings` show.
#[derive(Default)]
pub struct Endpoints {
    /// Serves them.
    pub router: Router,
    /// The methods of each, with spaces between them, and its path below `/actuator/`.
    pub listed: Vec<(&'static str, String)>,
}

impl Endpoints {
    /// Adds `/actuator/{path}`.
    pub fn add(&mut self, methods: &'static str, path: &str, handler: MethodRouter) {
        self.router = std::mem::take(&mut self.router).route(&format!("/actuator/{path}"), handler);
        self.listed.push((methods, path.to_owned()));
    }
}
