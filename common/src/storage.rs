//! A service's database and job queue, as its start-up and shutdown see them.

use std::time::Duration;

use gmap_core::Core;
use gmap_core::config::ConfigError;
use gmap_core::report::Reports;
use gmap_core::tasks::TaskError;
use gmap_database::Database;
#[cfg(feature = "jobs")]
use gmap_database::jobs::{self, JobSettings, Jobs};
use sqlx::migrate::Migrator;

#[derive(Clone)]
pub(crate) struct Storage {
    pub(crate) database: Database,
    migrations: fn() -> Migrator,
    #[cfg(feature = "jobs")]
    pub(crate) job_settings: JobSettings,
    /// `None` until the service asks for it.
    #[cfg(feature = "jobs")]
    pub(crate) jobs: Option<Jobs>,
}

impl Storage {
    /// `deadline` is that of a request.
    pub(crate) fn new(
        core: &Core,
        deadline: Duration,
        migrations: fn() -> Migrator,
    ) -> Result<Self, ConfigError> {
        #[cfg(feature = "jobs")]
        let job_settings = core.config.fixed(JobSettings::read)?;
        #[cfg(feature = "jobs")]
        let background_timeout = job_settings.timeout;
        #[cfg(not(feature = "jobs"))]
        let background_timeout = deadline;
        Ok(Self {
            database: Database::new(core, deadline, background_timeout)?,
            migrations,
            #[cfg(feature = "jobs")]
            job_settings,
            #[cfg(feature = "jobs")]
            jobs: None,
        })
    }

    pub(crate) fn report(&self, core: &Core, reports: &mut Reports) {
        gmap_database::report(&self.database, &core.meters, reports);
        #[cfg(feature = "jobs")]
        match &self.jobs {
            Some(jobs) => jobs.start(reports),
            None => jobs::report_none(reports),
        }
    }

    /// Waits for Postgres, and brings its schema up to date.
    pub(crate) async fn migrate(&self) -> Result<(), TaskError> {
        self.database.migrate((self.migrations)()).await?;
        #[cfg(feature = "jobs")]
        if let Some(jobs) = &self.jobs {
            jobs.migrate().await?;
        }
        Ok(())
    }
}
