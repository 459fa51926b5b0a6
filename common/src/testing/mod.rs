//! For tests: real services on real sockets and a real Postgres, and a stub for what they call.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test helper fails its test"
)]

mod http;
mod stub;

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use gmap_postgres::Postgres;
use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::{NamedTempFile, TempDir};
use tokio::time::Instant;

pub use http::{Answer, Api, Call};
pub use stub::{Seen, Stub};

use crate::config::Loader;
use crate::{Running, Service};

/// Asks `check` until it gives something. It fails the test after a minute.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Like [`eventually`], for a condition.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

/// A Postgres server in a temporary directory.
pub struct TestServer {
    pub postgres: Mutex<Postgres>,
    _directory: TempDir,
}

/// An empty database.
#[derive(Clone)]
pub struct TestDatabase {
    pub url: String,
    pub server: Arc<TestServer>,
}

impl TestDatabase {
    /// On a server shared with the tests that are running now. The last of them removes it.
    pub async fn new() -> Self {
        static SHARED: Mutex<Weak<TestServer>> = Mutex::new(Weak::new());
        let server = {
            let mut shared = SHARED.lock();
            let server = shared.upgrade().unwrap_or_else(start_server);
            *shared = Arc::downgrade(&server);
            server
        };
        Self::on(server).await
    }

    /// On a server of its own, which the test may stop.
    pub async fn on_its_own_server() -> Self {
        Self::on(start_server()).await
    }

    async fn on(server: Arc<TestServer>) -> Self {
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        let [admin, url] =
            ["postgres", &name].map(|database| server.postgres.lock().url_as("postgres", database));
        let mut connection = PgConnection::connect(&admin).await.unwrap();
        connection
            .execute(AssertSqlSafe(format!("CREATE DATABASE {name}")))
            .await
            .unwrap();
        Self { url, server }
    }

    /// Its name on the server.
    pub fn name(&self) -> String {
        self.url
            .parse::<PgConnectOptions>()
            .unwrap()
            .get_database()
            .unwrap()
            .to_owned()
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        self.connect()
            .await
            .execute(AssertSqlSafe(statements))
            .await
            .unwrap();
    }

    /// The `bigint` that `query` selects.
    pub async fn number(&self, query: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(query))
            .fetch_one(&mut self.connect().await)
            .await
            .unwrap()
    }
}

fn start_server() -> Arc<TestServer> {
    let directory = tempfile::tempdir().unwrap();
    Arc::new(TestServer {
        postgres: Mutex::new(Postgres::start_in(directory.path()).unwrap()),
        _directory: directory,
    })
}

/// A service in this process, started as in production, on a free port.
pub struct TestService {
    api: Api,
    pub running: Running,
    pub database: TestDatabase,
    settings: NamedTempFile,
}

impl TestService {
    /// `yaml` is laid over the service's own settings.
    pub async fn start(service: Service, yaml: &str) -> Self {
        Self::start_on(service, yaml, TestDatabase::new().await).await
    }

    pub async fn start_on(service: Service, yaml: &str, database: TestDatabase) -> Self {
        let service = Self::launch(service, yaml, database).await.unwrap();
        until("the service is ready", async || {
            service.get("/actuator/health/readiness").await.status == 200
        })
        .await;
        service
    }

    /// It does not wait for the service to be ready.
    pub async fn launch(
        service: Service,
        yaml: &str,
        database: TestDatabase,
    ) -> anyhow::Result<Self> {
        let settings = NamedTempFile::new()?;
        std::fs::write(&settings, yaml)?;
        let quiet = format!(
            "logging.level.root: {}",
            std::env::var("TEST_LOG").unwrap_or("OFF".to_owned())
        );
        let loader = Loader::new()
            .yaml("application.yml", service.config)
            .yaml("test", &quiet)
            .file(settings.path());
        let running = service
            .start(
                loader
                    .variable("SERVER_PORT", "0")
                    .variable("DATABASE_URL", &database.url),
            )
            .await?;
        let api = Api::new(&format!(
            "http://{}{}",
            running.address, running.context_path
        ));
        Ok(Self {
            api,
            running,
            database,
            settings,
        })
    }

    /// Replaces the `yaml` that it was started with, and asks it to read that.
    pub async fn refresh(&self, yaml: &str) -> Answer {
        std::fs::write(&self.settings, yaml).unwrap();
        self.call("POST", "/actuator/refresh").await
    }

    /// Whether a background task has died so often that the process would exit.
    pub fn has_escalated(&self) -> bool {
        self.running.tasks.failed.is_cancelled()
    }

    /// Runs the queued jobs here and now, whatever their delay; then those that they queue or put
    /// off, for at most `rounds` rounds. Set `gmap.role: api`, so that no worker takes them first.
    pub async fn run_jobs(&self, rounds: usize) {
        self.running
            .jobs
            .as_ref()
            .unwrap()
            .run_inline(rounds)
            .await
            .unwrap();
    }
}

impl Deref for TestService {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
