//! The actuator and the monitor page. They are never shed or throttled.

mod access;
mod caches;
mod events;
mod faults;
mod health;
mod inventory;
mod jobs;
mod loggers;
mod metrics;
mod monitor;
mod policies;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use chrono::{DateTime, Utc};
use serde_json::Value;

pub use caches::Cache;
pub use monitor::{Demo, Outcome, Story, Table, Tone};

use crate::App;
use crate::app::Role;
use crate::client::Client;
use crate::config::{Config, ConfigError, Live};
use crate::database::Database;
use crate::faults::Faults;
use crate::jobs::Jobs;
use crate::server::{Server, Throttle};
use crate::tasks::Tasks;
use crate::telemetry::Meters;

/// What a service adds to its actuator and monitor.
#[derive(Default)]
pub struct Admin {
    caches: BTreeMap<&'static str, Arc<dyn Cache>>,
    panels: Vec<monitor::Panel>,
    purposes: BTreeMap<&'static str, &'static str>,
    story: Story,
    demo: Option<Demo>,
}

impl Admin {
    /// Lists a cache under `/actuator/caches` and on the monitor.
    pub fn cache(&mut self, name: &'static str, cache: impl Cache) {
        self.caches.insert(name, Arc::new(cache));
    }

    /// Adds a table to the monitor. `table` is called once a second for each open page.
    pub fn panel<F: Future<Output = Table> + Send + 'static>(
        &mut self,
        table: impl Fn() -> F + Send + Sync + 'static,
    ) {
        self.panels.push(Box::new(move || Box::pin(table())));
    }

    /// Has the monitor say what the policies of this name guard, such as `the lookups of jobs`.
    pub fn purpose(&mut self, instance: &'static str, guards: &'static str) {
        self.purposes.insert(instance, guards);
    }

    /// Says which requests the monitor's charts are about. By default, all business requests.
    pub fn story(&mut self, story: Story) {
        self.story = story;
    }

    /// Gives the monitor buttons that send a sample request.
    pub fn demo(&mut self, demo: Demo) {
        self.demo = Some(demo);
    }
}

/// Everything that the admin routes look at or change.
struct Parts {
    name: &'static str,
    role: Role,
    started: DateTime<Utc>,
    api: Value,
    config: Config,
    meters: Meters,
    database: Database,
    server: Server,
    throttle: Throttle,
    tasks: Tasks,
    clients: Vec<Client>,
    jobs: Option<Jobs>,
    faults: Faults,
    faults_enabled: bool,
    indicators: Live<health::Indicators>,
    added: Admin,
    monitor: monitor::Monitor,
}

type Shared = Arc<Parts>;
type State = axum::extract::State<Shared>;

/// The admin routes beside the `business` ones, which the monitor from now on watches.
pub(crate) fn add_to(
    business: Router,
    app: &mut App,
    server: &Server,
    api: &Value,
) -> Result<Router, ConfigError> {
    let token = app.config.fixed(access::Token::read)?;
    let mut added = std::mem::take(&mut app.admin);
    added.demo.take_if(|_| app.role == Role::Worker);
    let (monitor, business) = monitor::Monitor::watch(business, &added.story, server);
    let parts = Arc::new(Parts {
        name: app.name,
        role: app.role,
        started: Utc::now(),
        api: api.clone(),
        config: app.config.clone(),
        meters: app.meters.clone(),
        database: app.database.clone(),
        server: server.clone(),
        throttle: app.throttle.clone(),
        tasks: app.tasks.clone(),
        clients: app.clients.clone(),
        jobs: app.jobs.clone(),
        faults: app.faults.clone(),
        faults_enabled: app
            .config
            .fixed(|root| root.get("gmap.faults.enabled", false))?,
        indicators: app.config.live(health::Indicators::read)?,
        added,
        monitor,
    });
    monitor::follow_policies(&parts);

    let open = [
        health::routes(),
        inventory::open_routes(),
        metrics::open_routes(),
        monitor::page_routes(),
    ];
    let protected = [
        caches::routes(),
        events::routes(),
        faults::routes(),
        inventory::routes(),
        jobs::routes(),
        loggers::routes(),
        metrics::routes(),
        monitor::routes(),
        policies::routes(),
    ];
    let protected = protected
        .into_iter()
        .fold(Router::new(), Router::merge)
        .route_layer(from_fn_with_state(token, access::require));
    Ok(open
        .into_iter()
        .fold(protected, Router::merge)
        .with_state(parts)
        .merge(business))
}
