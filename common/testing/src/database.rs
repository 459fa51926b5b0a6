//! A database of a test's own.

use std::sync::{Arc, Weak};

use gmap_postgres::Postgres;
use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;

/// A Postgres server in a temporary directory.
pub struct TestServer {
    /// For stopping, killing and starting it.
    pub postgres: Mutex<Postgres>,
    _directory: TempDir,
}

/// An empty database.
#[derive(Clone)]
pub struct TestDatabase {
    /// Its `DATABASE_URL`.
    pub url: String,
    /// The server that it is on.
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

    /// A connection as the superuser.
    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    /// Runs SQL, which must succeed.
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
