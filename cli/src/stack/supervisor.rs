//! Starts, stops and restarts the parts of a stack.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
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
    postgres: Postgres,
    postgres_is_wanted: bool,
    postgres_revived: Option<Instant>,
}

impl Stack {
    /// Returns once every service is ready.
    pub(crate) async fn start(postgres_directory: &Path, launches: Vec<Launch>) -> Result<Self> {
        // On another thread, so that Ctrl-C is heard during a download.
        let directory = postgres_directory.to_owned();
        let postgres =
            tokio::task::spawn_blocking(move || Postgres::start_in(&directory)).await??;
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
            launch.variables.extend(addresses.iter().cloned());
            launch
                .variables
                .push(("DATABASE_URL".to_owned(), stack.postgres.url(launch.name)));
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

    /// Returns once the action is complete. After a start, the part is up.
    pub(crate) async fn act(&mut self, action: Action, part: &str) -> Result<()> {
        let began = self.begin(action, part).await?;
        while action == Action::Start && !self.has_started(part, began).await? {
            tokio::time::sleep(START_POLL).await;
        }
        Ok(())
    }

    /// Like [`act`](Self::act), but others can use the stack while a start is awaited.
    pub(super) async fn act_shared(stack: &Mutex<Self>, action: Action, part: &str) -> Result<()> {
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
        self.postgres_is_wanted = action == Action::Start;
        match action {
            Action::Start => {
                block_in_place(|| self.postgres.try_start(began))?;
            }
            Action::Stop => block_in_place(|| self.postgres.stop()),
            Action::Kill => block_in_place(|| self.postgres.kill())?,
            Action::Freeze | Action::Thaw => bail!("Postgres cannot be frozen"),
        }
        Ok(began)
    }

    async fn has_started(&mut self, part: &str, began: Instant) -> Result<bool> {
        if part == POSTGRES {
            ensure!(self.postgres_is_wanted, "postgres was stopped meanwhile");
            return block_in_place(|| self.postgres.try_start(began));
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
        if is_due && self.postgres_is_wanted && !self.postgres.is_running() {
            TERMINAL.line("gmap: postgres ended by itself; starting it again");
            self.postgres_revived = Some(Instant::now());
            print_if_failed(block_in_place(|| self.postgres.try_start(Instant::now())));
        }
    }

    pub(crate) async fn shut_down(&mut self) {
        let stops = self
            .services
            .iter_mut()
            .map(|service| service.act(Action::Stop));
        futures_util::future::join_all(stops).await;
        block_in_place(|| self.postgres.stop());
    }
}

fn print_if_failed<T>(restart: Result<T>) {
    if let Err(error) = restart {
        TERMINAL.line(&format!("gmap: {error:#}"));
    }
}
