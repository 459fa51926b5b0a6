//! Postgres and the services as local processes.

mod control;
mod process;
mod up;

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gmap_postgres::Postgres;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

pub(crate) use control::{PartArguments, ask};
use process::ServiceProcess;
pub(crate) use process::{Launch, Output};
pub(crate) use up::{UpArguments, up};

use crate::say;

pub(crate) const POSTGRES: &str = "postgres";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Action {
    Start,
    Stop,
    Kill,
    /// Connections still open, but nothing answers.
    Freeze,
    Thaw,
}

/// Whatever way this process ends, its parts end too.
pub(crate) struct Stack {
    services: Vec<ServiceProcess>,
    postgres: Postgres,
    postgres_is_wanted: bool,
}

impl Stack {
    /// Returns once every service is ready.
    pub(crate) async fn start(postgres_directory: &Path, launches: Vec<Launch>) -> Result<Self> {
        // On another thread, so that Ctrl-C is heard during a download.
        let directory = postgres_directory.to_owned();
        let postgres = tokio::task::spawn_blocking(move || Postgres::start_in(&directory)).await??;
        let addresses: Vec<_> = launches
            .iter()
            .map(|launch| (format!("{}_URL", launch.name.to_uppercase()), launch.url()))
            .collect();
        let mut stack = Self { services: Vec::new(), postgres, postgres_is_wanted: true };
        for mut launch in launches {
            launch.variables.extend(addresses.iter().cloned());
            launch.variables.push(("DATABASE_URL".to_owned(), stack.postgres.url(launch.name)));
            stack.services.push(ServiceProcess::spawn(launch)?);
        }
        for service in &mut stack.services {
            service.wait_for("readiness").await?;
        }
        Ok(stack)
    }

    /// Returns once it is done.
    pub(crate) async fn act(&mut self, action: Action, part: &str) -> Result<()> {
        if part != POSTGRES {
            let probe = if self.postgres_is_wanted { "readiness" } else { "liveness" };
            let service = self.services.iter_mut().find(|service| service.name() == part);
            return service
                .with_context(|| format!("there is no part named {part}"))?
                .act(action, probe)
                .await;
        }
        self.postgres_is_wanted = action == Action::Start;
        block_in_place(|| match action {
            Action::Start => self.postgres.start(),
            Action::Stop => {
                self.postgres.stop();
                Ok(())
            }
            Action::Kill => self.postgres.kill(),
            Action::Freeze | Action::Thaw => bail!("Postgres cannot be frozen"),
        })
    }

    /// Restarts what has ended without being told to, as Compose would.
    async fn revive(&mut self) {
        if self.postgres_is_wanted && !self.postgres.is_running() {
            say!("gmap: postgres ended by itself; starting it again");
            report(self.act(Action::Start, POSTGRES).await).await;
        }
        for service in &mut self.services {
            if let Some(status) = service.failure() {
                say!("gmap: {} ended by itself ({status}); starting it again", service.name());
                report(service.act(Action::Start, "liveness").await).await;
            }
        }
    }

    pub(crate) async fn shut_down(&mut self) {
        futures_util::future::join_all(self.services.iter_mut().map(|service| service.act(Action::Stop, "")))
            .await;
        block_in_place(|| self.postgres.stop());
    }
}

/// The pause keeps a part that cannot start from being tried in a tight loop.
async fn report(restart: Result<()>) {
    if let Err(error) = restart {
        say!("gmap: {error:#}");
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

pub(crate) fn check_port(service: &str, port: u16) -> Result<()> {
    let taken = || format!("port {port} is not free for {service}; choose another with --{service}-port");
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop).with_context(taken)
}
