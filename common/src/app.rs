//! The parts that a service builds itself from.

use std::time::Duration;

use crate::admin::Admin;
use crate::client::Client;
use crate::config::{Config, ConfigError, Property};
use crate::database::{Database, DatabaseSettings};
use crate::faults::Faults;
use crate::jobs::{JobSettings, Jobs};
use crate::server::{ServerSettings, Throttle};
use crate::tasks::Tasks;
use crate::telemetry::statsd::{self, StatsdSettings};
use crate::telemetry::{Meters, logging, policies};

pub struct App {
    pub config: Config,
    pub database: Database,
    pub throttle: Throttle,
    pub meters: Meters,
    pub tasks: Tasks,
    /// What the service adds to its actuator and monitor.
    pub admin: Admin,
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) server: ServerSettings,
    pub(crate) faults: Faults,
    pub(crate) clients: Vec<Client>,
    pub(crate) jobs: Option<Jobs>,
    job_settings: JobSettings,
}

/// Which of its work a process does. Every role serves the actuator and the monitor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    All,
    Api,
    Worker,
}

impl Property for Role {
    fn parse(text: &str) -> Result<Self, String> {
        let mut roles = [Self::All, Self::Api, Self::Worker].into_iter();
        roles
            .find(|role| role.show().eq_ignore_ascii_case(text))
            .ok_or("all, api or worker".to_owned())
    }

    fn show(&self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl App {
    pub(crate) fn new(name: &'static str, config: Config) -> Result<Self, ConfigError> {
        let (meters, faults) = (Meters::default(), Faults::default());
        let role = config.fixed(|root| root.get("gmap.role", Role::All))?;
        let server = config.fixed(ServerSettings::read)?;
        let job_settings = config.fixed(JobSettings::read)?;
        let timeouts: (Duration, Duration) = (server.deadline, job_settings.timeout);
        let database = Database::new(
            config.fixed(DatabaseSettings::read)?,
            timeouts,
            &meters,
            &faults,
        );
        let tasks = Tasks::new(meters.clone());

        let registry = config.policies().clone();
        meters.observe(move |samples| policies::observe(&registry, samples));
        meters.observe(logging::observe);
        if let Some(settings) =
            config.fixed(move |root| StatsdSettings::read(root, name, &role.show()))?
        {
            let meters = meters.clone();
            tasks.spawn_now("statsd", move || {
                statsd::run(settings.clone(), meters.clone())
            });
        }
        Ok(Self {
            throttle: Throttle::new(&config, &meters)?,
            admin: Admin::default(),
            clients: Vec::new(),
            jobs: None,
            config,
            database,
            meters,
            tasks,
            name,
            role,
            server,
            faults,
            job_settings,
        })
    }

    /// The client of the service at `gmap.<dependency>.url`. Its calls go through the policies that
    /// `gmap.<dependency>.instance` names, by default those named after this service.
    pub fn client(&mut self, dependency: &'static str) -> Result<Client, ConfigError> {
        if let Some(client) = self
            .clients
            .iter()
            .find(|client| client.name() == dependency)
        {
            return Ok(client.clone());
        }
        let client = Client::new(
            dependency,
            self.name,
            &self.config,
            &self.meters,
            &self.faults,
        )?;
        self.clients.push(client.clone());
        Ok(client)
    }

    /// The service's job queue. A service that never asks for it has none.
    pub fn jobs(&mut self) -> &mut Jobs {
        self.jobs.get_or_insert_with(|| {
            Jobs::new(
                self.job_settings,
                &self.config,
                &self.database,
                &self.meters,
            )
        })
    }
}
