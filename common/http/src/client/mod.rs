//! Calls to another service: through its policies, within the deadline, over one bounded pool.

mod connections;
mod dependency;
mod error;
mod exchange;
mod guarded;
mod report;
mod request;
mod settings;

use std::future::ready;

use axum::routing::get;
use gmap_core::Core;
use gmap_core::config::ConfigError;
use gmap_core::report::{Reports, source};

pub use connections::plain_http;
use dependency::Dependency;
pub use dependency::ReadWatermark;
pub use error::CallError;
pub use guarded::Client;
pub use request::{Reply, Request};

/// A service's clients, one for each dependency.
pub struct Clients {
    core: Core,
    watermark: ReadWatermark,
    clients: Vec<Client>,
}

impl Clients {
    /// Each client keeps its calls in progress below what `watermark` reads.
    pub fn new(core: &Core, watermark: ReadWatermark) -> Self {
        Self {
            core: core.clone(),
            watermark,
            clients: Vec::new(),
        }
    }

    /// The client of the dependency with this name, made now if there is none.
    pub fn get(&mut self, name: &'static str) -> Result<Client, ConfigError> {
        if let Some(client) = self
            .clients
            .iter()
            .find(|client| client.dependency.name == name)
        {
            return Ok(client.clone());
        }
        let client = Client {
            dependency: Dependency::new(name, &self.core, self.watermark)?,
            pipeline: self
                .core
                .config
                .pipeline(&format!("gmap.{name}.instance"), self.core.name)?,
        };
        let observed = client.clone();
        self.core
            .meters
            .observe(move |samples| report::observe(&observed, samples));
        self.clients.push(client.clone());
        Ok(client)
    }

    /// Adds the clients to the actuator and the monitor.
    pub fn report(&self, reports: &mut Reports) {
        for client in &self.clients {
            reports.steps.push(source(client, report::steps));
            reports
                .outbound
                .push((client.dependency.name, client.dependency.calls.clone()));
        }
        reports.panels.push(source(&self.clients, async |clients| {
            vec![report::table(&clients)]
        }));
        let clients = self.clients.clone();
        reports.endpoints.add(
            "GET",
            "dependencies",
            get(move || ready(report::dependencies(&clients))),
        );
    }
}
