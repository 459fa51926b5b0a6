//! What every part of a service is built from.

use crate::config::{Config, ConfigError, Property};
use crate::faults::Faults;
use crate::lifecycle::Lifecycle;
use crate::tasks::Tasks;
use crate::telemetry::statsd::{self, StatsdSettings};
use crate::telemetry::{Meters, logging, policies};

/// What every part of a service is built from. Clones share everything.
#[derive(Clone)]
pub struct Core {
    /// The service's name.
    pub name: &'static str,
    /// Which of its work this process does.
    pub role: Role,
    /// Its settings.
    pub config: Config,
    /// Its meters.
    pub meters: Meters,
    /// Its background tasks.
    pub tasks: Tasks,
    /// Its fault switches.
    pub faults: Faults,
}

impl Core {
    /// Whether it is starting, ready or stopping.
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.tasks.lifecycle
    }

    /// It also starts sending to StatsD, if that is turned on.
    pub fn new(name: &'static str, config: Config) -> Result<Self, ConfigError> {
        let role = config.fixed(|root| root.get("gmap.role", Role::All))?;
        let meters = Meters::default();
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
            name,
            role,
            config,
            meters,
            tasks,
            faults: Faults::default(),
        })
    }
}

/// Which of its work a process does. Every role serves the actuator and the monitor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Business routes and jobs.
    All,
    /// Business routes, but no jobs.
    Api,
    /// Jobs, but no business routes.
    Worker,
}

impl Property for Role {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "all" => Ok(Self::All),
            "api" => Ok(Self::Api),
            "worker" => Ok(Self::Worker),
            _ => Err("all, api or worker".to_owned()),
        }
    }

    fn show(&self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
