//! Starts, stops and restarts the parts of a stack.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gmap_postgres::Postgres;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::action::Action;
use super::process::{Launch, RESTART_AT_MOST_EVERY, ServiceProcess, TERMINAL};

pub(crate) const POSTGRES: &str = "postgres";
const START_POLL: Duration = Duration::from_millis(20);

/// Postgres and the services. They end when this process does, however it ends.
pub(crate) struct Stack {
    services: Vec<ServiceProcess>,
    /// `None` if the services use a server that is not this stack's.
    postgres: Option<Postgres>,
    postgres_is_wanted: bool,
    postgres_revived: Option<Instant>,
}

impl Stack {
    /// On another thread, so that Ctrl-C is heard during a download.
    pub(crate) async fn start_postgres(directory: &Path) -> Result<Postgres> {
        let directory = directory.to_owned();
        tokio::task::spawn_blocking(move || Postgres::start_in(&directory)).await?
    }

    /// Returns once every service is ready. The variables of a launch may send it to other addresses.
    pub(crate) async fn start(postgres: Option<Postgres>, launches: Vec<Launch>) -> Result<Self> {
        let addresses: Vec<_> = launches
            .iter()
            .map(|launch| (format!("{}_URL", launch.name.to_uppercase()), launch.url()))
            .collect();
        let names: Vec<_> = launches.iter().map(|launch| launch.name).collect();
        let mut stack = Self {
            services: Vec::new(),
            postgres,
            postgres_is_wanted: true,
            postgres_revived: None,
        };
        for mut launch in launches {
            let database = stack.postgres.iter();
            let database =
                database.map(|postgres| ("DATABASE_URL".to_owned(), postgres.url(launch.name)));
            launch
                .variables
                .splice(..0, addresses.iter().cloned().chain(database));
            stack.services.push(ServiceProcess::spawn(launch)?);
        }
        let began = Instant::now();
        for name in names {
            while !stack.has_started(name, began).await? {
                tokio::time::sleep(START_POLL).await;
            }
        }
        Ok(stack)
    }

    /// Returns once the action is complete. After a start, the part is up; others can use the
    /// stack meanwhile.
    pub(crate) async fn act(stack: &Mutex<Self>, action: Action, part: &str) -> Result<()> {
        let began = stack.lock().await.begin(action, part).await?;
        while action == Action::Start && !stack.lock().await.has_started(part, began).await? {
            tokio::time::sleep(START_POLL).await;
        }
        Ok(())
    }

    /// Carries out `action` without waiting for a started part to be up. Returns the start time.
    async fn begin(&mut self, action: Action, part: &str) -> Result<Instant> {
        let began = Instant::now();
        if part != POSTGRES {
            self.service(part)?.act(action).await?;
            return Ok(began);
        }
        self.postgres_is_wanted = matches!(action, Action::Start | Action::Thaw);
        let postgres = self.postgres()?;
        match action {
            Action::Start => _ = block_in_place(|| postgres.try_start(began))?,
            Action::Stop => block_in_place(|| postgres.stop()),
            Action::Kill => block_in_place(|| postgres.kill())?,
            Action::Freeze => block_in_place(|| postgres.freeze())?,
            Action::Thaw => postgres.thaw(),
        }
        Ok(began)
    }

    async fn has_started(&mut self, part: &str, began: Instant) -> Result<bool> {
        if part == POSTGRES {
            ensure!(self.postgres_is_wanted, "postgres was stopped meanwhile");
            return block_in_place(|| self.postgres()?.try_start(began));
        }
        self.revive_postgres();
        // A service cannot become ready while Postgres is stopped on purpose.
        let probe = if self.postgres_is_wanted {
            "readiness"
        } else {
            "liveness"
        };
        self.service(part)?.has_started(probe, began).await
    }

    pub(crate) fn postgres(&mut self) -> Result<&mut Postgres> {
        self.postgres
            .as_mut()
            .context("this stack has no Postgres of its own")
    }

    /// An error if `part`, which should be running, has ended without being told to.
    pub(crate) fn require_running(&mut self, part: &str) -> Result<()> {
        if part != POSTGRES {
            return self.service(part)?.require_running();
        }
        let has_lived = self.postgres_revived.is_none() && self.postgres()?.is_running();
        ensure!(has_lived, "postgres ended by itself");
        Ok(())
    }

    fn service(&mut self, name: &str) -> Result<&mut ServiceProcess> {
        let service = self
            .services
            .iter_mut()
            .find(|service| service.name() == name);
        service.with_context(|| format!("there is no part named {name}"))
    }

    /// Restarts what has ended without being told to, as Compose would.
    pub(super) async fn revive(&mut self) {
        self.revive_postgres();
        for service in &mut self.services {
            if let Some(status) = service.failure() {
                TERMINAL.line(&format!(
                    "gmap: {} ended by itself ({status}); starting it again",
                    service.name()
                ));
                print_if_failed(service.act(Action::Start).await);
            }
        }
    }

    fn revive_postgres(&mut self) {
        let is_due = self
            .postgres_revived
            .is_none_or(|last| last.elapsed() >= RESTART_AT_MOST_EVERY);
        if let Some(postgres) = &mut self.postgres
            && is_due
            && self.postgres_is_wanted
            && !postgres.is_running()
        {
            TERMINAL.line("gmap: postgres ended by itself; starting it again");
            self.postgres_revived = Some(Instant::now());
            print_if_failed(block_in_place(|| postgres.try_start(Instant::now())));
        }
    }

    pub(crate) async fn shut_down(&mut self) {
        let stops = self
            .services
            .iter_mut()
            .map(|service| service.act(Action::Stop));
        futures_util::future::join_all(stops).await;
        block_in_place(|| self.postgres.iter_mut().for_each(Postgres::stop));
    }
}

fn print_if_failed<T>(restart: Result<T>) {
    if let Err(error) = restart {
        TERMINAL.line(&format!("gmap: {error:#}"));
    }
}
