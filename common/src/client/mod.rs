//! Calls to another service: through its policies, within the deadline, over one bounded pool.

mod attempt;
mod connections;
mod error;
mod request;
mod settings;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gmap_resilience::{
    Bulkhead, BulkheadConfig, CircuitBreaker, Classify, Pipeline, Policy, Refusal,
};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use connections::Pool;
pub(crate) use connections::install_tls;
pub use connections::plain_http;
pub use error::CallError;
pub use request::{Reply, Request};
use settings::ClientSettings;

use crate::config::{Config, ConfigError, Live, Section};
use crate::context::Deadline;
use crate::faults::{Faults, Switch};
use crate::in_flight::InFlight;
use crate::telemetry::{Calls, Counter, Meters};

/// The share of a deadline that a call leaves for the fallback and the work after it.
const RESERVE: f64 = 0.1;
const UNGUARDED_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub struct Client {
    dependency: Arc<Dependency>,
    pipeline: Live<Pipeline>,
}

struct Dependency {
    name: &'static str,
    pool: Live<Pool>,
    /// One slot for each connection.
    connections: Bulkhead,
    in_progress: InFlight,
    paused_until: Mutex<Option<Instant>>,
    fault: Switch,
    calls: Calls,
    opened: Counter,
    refused_in_pause: Counter,
    refused_for_room: Counter,
}

/// A client at one moment.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClientStatus {
    url: String,
    pipeline: String,
    pub(crate) in_use: u32,
    pub(crate) max_connections: u32,
    pub(crate) waiting: u32,
    pub(crate) opened: u64,
    pub(crate) in_progress: usize,
    pub(crate) refused: u64,
    pub(crate) paused_for_ms: Option<u64>,
}

impl Client {
    pub(crate) fn new(
        name: &'static str,
        instance: &str,
        config: &Config,
        meters: &Meters,
        faults: &Faults,
    ) -> Result<Self, ConfigError> {
        let tag = ("client_name", name);
        let opened = meters.counter(
            "gmap.client.connections.opened",
            "Connections begun",
            &[tag],
        );
        let refused = |reason| {
            meters.counter(
                "gmap.client.refused",
                "Calls refused on this side",
                &[tag, ("reason", reason)],
            )
        };
        let counter = opened.clone();
        let read = move |root: &Section<'_>| {
            let settings = ClientSettings::read(root, name)?;
            Pool::new(settings, &counter).map_err(|error| invalid(name, &error))
        };
        let pool = config.peek(&read)?;
        let dependency = Arc::new(Dependency {
            name,
            connections: Bulkhead::new(name, connection_cap(&pool.settings))
                .map_err(|error| invalid(name, &error))?,
            pool: Live::new(pool),
            in_progress: InFlight::default(),
            paused_until: Mutex::default(),
            fault: faults.switch(name),
            calls: Calls::new(meters, "http.client.requests", Some(name)),
            opened,
            refused_in_pause: refused("paused"),
            refused_for_room: refused("in_progress"),
        });
        let current = Arc::clone(&dependency);
        config.on_refresh(move |root, _| read(root), move |pool| current.replace(pool));

        let client = Self {
            dependency,
            pipeline: config.pipeline(&format!("gmap.{name}.instance"), instance)?,
        };
        let observed = client.clone();
        meters.observe(move |samples| {
            let now = observed.status();
            samples.gauge(
                "gmap.client.connections.in.use",
                "Connections carrying a call",
                &[tag],
                now.in_use.into(),
            );
            samples.gauge(
                "gmap.client.connections.max",
                "The cap on connections",
                &[tag],
                now.max_connections.into(),
            );
            samples.gauge(
                "gmap.client.waiting",
                "Calls waiting for a connection",
                &[tag],
                now.waiting.into(),
            );
            samples.gauge(
                "gmap.client.in.progress",
                "Calls in progress, retry waits included",
                &[tag],
                now.in_progress as f64,
            );
        });
        Ok(client)
    }

    /// The same connections and pauses under other policies, from [`Config::pipeline`].
    #[must_use]
    pub fn guarded_by(&self, pipeline: Live<Pipeline>) -> Self {
        Self {
            dependency: Arc::clone(&self.dependency),
            pipeline,
        }
    }

    /// Sends `request` through the policies. One that is not safe to repeat is not retried.
    pub async fn send<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Reply<T>, CallError> {
        self.send_dated(request).await.map(|(reply, _)| reply)
    }

    /// Like [`send`](Self::send), and says when the attempt that got the reply began.
    pub async fn send_dated<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<(Reply<T>, Instant), CallError> {
        let dependency = &*self.dependency;
        let attempts = AtomicU32::new(0);
        let failed = |error| {
            let open_for = self
                .breaker()
                .and_then(|breaker| breaker.metrics().open_for);
            let failure = CallError::new(dependency.name, &error, attempts.load(Relaxed), open_for);
            // A retry logs only what it retries, and a fallback may hide the failure from everyone.
            if !error.kind().is_local() {
                tracing::warn!("{} {}: {failure}", request.method, request.route);
            }
            failure
        };
        let Some(_in_progress) = dependency
            .in_progress
            .try_enter(dependency.pool.get().settings.max_in_progress)
        else {
            dependency.refused_for_room.increment();
            return Err(failed(Refusal::BulkheadFull.into()));
        };
        let mut pipeline = self.pipeline.get();
        if !request.is_safe_to_repeat() {
            pipeline = Arc::new(pipeline.without_retry());
        }
        let deadline = Deadline::current().map(|whole| Deadline {
            at: whole.at - whole.budget.mul_f64(RESERVE),
            ..whole
        });
        let call = match deadline {
            Some(Deadline {
                at,
                is_callers: true,
                ..
            }) => pipeline.call().caller_deadline(at),
            Some(Deadline { at, .. }) => pipeline.call().deadline(at),
            None => pipeline.call(),
        };
        let attempt = || async {
            let began = Instant::now();
            attempts.fetch_add(1, Relaxed);
            dependency
                .attempt(request, deadline)
                .await
                .map(|reply| (reply, began))
        };
        call.run(attempt).await.map_err(failed)
    }

    /// One short try that no policy, fault switch or meter sees, for the monitor. It obeys a pause.
    pub async fn send_unguarded<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Reply<T>, String> {
        if self.dependency.pause_left().is_some() {
            return Err("it asked for a pause".to_owned());
        }
        let exchange = async {
            self.dependency
                .exchange(request, None, &mut None)
                .await
                .map_err(|error| error.message)
        };
        tokio::time::timeout(UNGUARDED_TIMEOUT, exchange)
            .await
            .unwrap_or(Err("no answer in time".to_owned()))
    }

    pub(crate) fn name(&self) -> &'static str {
        self.dependency.name
    }

    pub(crate) fn calls(&self) -> &Calls {
        &self.dependency.calls
    }

    pub(crate) fn breaker(&self) -> Option<CircuitBreaker> {
        self.pipeline
            .get()
            .policies()
            .iter()
            .find_map(|policy| match policy {
                Policy::CircuitBreaker(breaker) => Some(breaker.clone()),
                _ => None,
            })
    }

    pub(crate) fn status(&self) -> ClientStatus {
        let (dependency, pool) = (&self.dependency, self.dependency.pool.get());
        let connections = dependency.connections.metrics();
        ClientStatus {
            url: pool.settings.url.clone(),
            pipeline: self.pipeline.get().to_string(),
            in_use: connections.in_use,
            max_connections: pool.settings.max_connections,
            waiting: connections.waiting,
            opened: dependency.opened.get(),
            in_progress: dependency.in_progress.count(),
            refused: connections.rejected
                + dependency.refused_in_pause.get()
                + dependency.refused_for_room.get(),
            paused_for_ms: dependency.pause_left().map(|left| left.as_millis() as u64),
        }
    }
}

impl Dependency {
    /// Open connections are kept unless a setting changed.
    fn replace(&self, pool: Pool) {
        if pool.settings != self.pool.get().settings {
            // The settings' ranges lie within a bulkhead's.
            let _ = self.connections.reconfigure(connection_cap(&pool.settings));
            self.pool.set(pool);
        }
    }
}

fn connection_cap(settings: &ClientSettings) -> BulkheadConfig {
    let mut config = BulkheadConfig::default();
    (config.max_concurrent_calls, config.max_wait_duration) =
        (settings.max_connections, settings.connection_wait);
    config
}

fn invalid(dependency: &str, error: &dyn std::error::Error) -> ConfigError {
    ConfigError::new(
        format!("gmap.{dependency}"),
        error.source().unwrap_or(error).to_string(),
    )
}
