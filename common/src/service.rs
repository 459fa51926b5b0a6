//! A service's life: start-up, readiness and shutdown.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::Router;
use gmap_resilience::{Registry, Retry, Warning};
use sqlx::migrate::Migrator;
use utoipa_axum::router::OpenApiRouter;

use crate::app::Role;
use crate::config::{Config, ConfigError, Loader};
use crate::database::Database;
use crate::server::{self, Server};
use crate::tasks::Tasks;
use crate::telemetry::{logging, traces};
use crate::{App, admin};

/// Docker kills a container 10s after asking it to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(8);

/// All that is particular to one service.
#[derive(Clone, Copy)]
pub struct Service {
    pub name: &'static str,
    /// Its built-in `application.yml`.
    pub config: &'static str,
    pub migrations: fn() -> Migrator,
    /// Gives its routes, and registers whatever else it has with the [`App`].
    pub build: fn(&mut App) -> Result<OpenApiRouter, ConfigError>,
}

/// A service that is listening. It is ready once it has reached and migrated its database.
pub struct Running {
    pub address: SocketAddr,
    pub context_path: String,
    database: Database,
    #[cfg(feature = "testing")]
    pub(crate) jobs: Option<crate::jobs::Jobs>,
    pub(crate) tasks: Tasks,
    config: Config,
}

/// What a service makes of its configuration.
pub struct Inspection {
    /// Every key that it reads, with the value in effect. Secrets are masked.
    pub settings: BTreeMap<String, String>,
    pub warnings: Vec<Warning>,
    pub profiles: Vec<String>,
    pub policies: Registry,
}

impl Service {
    /// Serves until a signal comes or `stop` ends. Exits 2 if it cannot start, and 1 if it fails later.
    pub fn run(self, loader: Loader, stop: impl Future<Output = ()>) -> ExitCode {
        logging::log_panics();
        let (code, error) = match self.serve(loader, stop) {
            Ok(Ok(())) => (0, None),
            Ok(Err(error)) => (1, Some(error)),
            Err(error) => (2, Some(error)),
        };
        traces::flush();
        logging::finish(error.map(|error| format!("{}: {error:#}", self.name)));
        ExitCode::from(code)
    }

    /// The outer error is from the start, and the inner one from later.
    fn serve(
        self,
        loader: Loader,
        stop: impl Future<Output = ()>,
    ) -> anyhow::Result<anyhow::Result<()>> {
        let runtime = tokio::runtime::Runtime::new()?;
        let result = runtime.block_on(async {
            let signal = shutdown_signal();
            let running = self.start(loader).await?;
            tokio::select! {
                () = signal => {}
                () = stop => {}
                () = running.tasks.failed.cancelled() => {}
            }
            Ok(running.shut_down().await)
        });
        // A name lookup blocks a thread for as long as the resolver likes.
        runtime.shutdown_background();
        result
    }

    /// Reads and checks the configuration as start-up would, but starts nothing.
    pub async fn inspect(self, loader: Loader) -> anyhow::Result<Inspection> {
        let config = Config::load(loader.variable("DATABASE_URL", "postgres://unused"))?;
        logging::configure(&config)?;
        let (app, _) = self.assemble(&config)?;
        app.tasks.stopping.cancel();
        let warnings = config.seal()?;
        let settings = config
            .in_effect()
            .into_iter()
            .map(|(key, setting)| (key, setting.shown().to_owned()))
            .collect();
        Ok(Inspection {
            settings,
            warnings,
            profiles: config.profiles(),
            policies: config.policies().clone(),
        })
    }

    fn assemble(self, config: &Config) -> anyhow::Result<(App, Router)> {
        let mut app = App::new(self.name, config.clone())?;
        let (routes, api) = (self.build)(&mut app)?.split_for_parts();
        let server = Server::new(&app)?;
        let api = server::openapi::complete(&api, self.name, &app.server.context_path)?;
        let routes = server.guard(if app.role == Role::Worker {
            Router::new()
        } else {
            routes
        });
        let router = server.finish(admin::add_to(routes, &mut app, &server, &api)?, &api);
        Ok((app, router))
    }

    /// Starts listening, and returns without waiting for Postgres.
    pub async fn start(self, loader: Loader) -> anyhow::Result<Running> {
        let config = Config::load(loader)?;
        logging::init(logging::configure(&config)?, self.name)?;
        let (app, router) = self.assemble(&config)?;
        config
            .seal()?
            .iter()
            .for_each(|warning| tracing::warn!(target: "config", "{warning}"));

        let wanted = app.server.address;
        let listener = server::listen(wanted)
            .with_context(|| format!("cannot listen on {wanted}; set server.port"))?;
        let address = listener.local_addr()?;
        let App {
            database,
            jobs,
            tasks,
            meters,
            role,
            server: settings,
            ..
        } = app;
        tracing::info!(
            "{} listens on http://{address}{}",
            self.name,
            settings.context_path
        );
        tasks.tracker.spawn(server::serve(
            listener,
            router,
            settings.clone(),
            tasks.clone(),
            meters,
        ));

        let start_up = (database.clone(), jobs.clone(), tasks.ready.clone());
        tasks.spawn_now("start-up", move || {
            let (database, jobs, ready) = start_up.clone();
            async move {
                database.migrate((self.migrations)()).await?;
                if let Some(jobs) = &jobs {
                    jobs.migrate().await?;
                }
                tracing::info!("{} is ready", self.name);
                ready.cancel();
                Ok(())
            }
        });
        if let Some(jobs) = &jobs {
            jobs.start(&tasks, role != Role::Api);
        }
        Ok(Running {
            address,
            context_path: settings.context_path,
            database,
            #[cfg(feature = "testing")]
            jobs,
            tasks,
            config,
        })
    }
}

impl Running {
    /// Lets running requests and jobs finish. It is an error if a background task kept dying.
    pub async fn shut_down(self) -> anyhow::Result<()> {
        tracing::info!("shutting down");
        self.tasks.stopping.cancel();
        self.config
            .policies()
            .retries()
            .iter()
            .for_each(Retry::stop_retrying);
        self.tasks.tracker.close();
        if tokio::time::timeout(SHUTDOWN_GRACE, self.tasks.tracker.wait())
            .await
            .is_err()
        {
            tracing::warn!("some work did not finish in time and is abandoned");
        }
        self.database.close().await;
        match self.tasks.failure.get() {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }
}

/// Ends at SIGTERM or Ctrl-C. It listens from when it is called, not from when it is first awaited.
pub fn shutdown_signal() -> impl Future<Output = ()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut signals: Vec<_> = [SignalKind::terminate(), SignalKind::interrupt()]
        .into_iter()
        .flat_map(signal)
        .collect();
    std::future::poll_fn(move |context| {
        let any = signals
            .iter_mut()
            .any(|signal| signal.poll_recv(context).is_ready());
        if any {
            std::task::Poll::Ready(())
        } else {
            std::task::Poll::Pending
        }
    })
}
