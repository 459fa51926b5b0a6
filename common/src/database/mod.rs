//! Postgres, in separate bounded shares for reads, writes and jobs, so that none starves another.

mod error;
mod share;
mod tenant_slots;

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool};
use tokio::time::{Instant, timeout};

pub use error::DbError;
use share::Pool;
pub use share::Share;
use tenant_slots::TenantSlots;

use crate::config::{ConfigError, Section, TIMEOUTS};
use crate::faults::Faults;
use crate::in_flight::InFlight;
use crate::telemetry::Meters;

const HEALTH_TIMEOUT: Duration = Duration::from_millis(800);
/// sqlx tries a refused connection again at up to a fifth of this, so it also bounds recovery.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection idle for longer is tested before use; testing every one would cost a round trip.
const TRUSTED_IDLE: Duration = Duration::from_millis(500);

pub(crate) struct DatabaseSettings {
    options: PgConnectOptions,
    reads: u32,
    writes: u32,
    writes_per_tenant: usize,
    jobs: u32,
    max_wait: Duration,
}

impl DatabaseSettings {
    pub(crate) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let url = root.secret("database.url")?.filter(|url| url.starts_with("postgres"));
        let options = url.and_then(|url| url.parse::<PgConnectOptions>().ok()).ok_or_else(|| {
            ConfigError::new(
                "DATABASE_URL",
                "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, percent-encoded",
            )
        })?;
        let section = root.section("gmap.database");
        let writes = section.within("writes", 16, 1..=1000)?;
        Ok(Self {
            options: options.disable_statement_logging(),
            reads: section.within("reads", 8, 1..=1000)?,
            writes,
            writes_per_tenant: section.within(
                "writesPerTenant",
                (writes as usize * 3 / 4).max(1),
                1..=1000,
            )?,
            jobs: section.within("jobs", 4, 1..=1000)?,
            max_wait: section.within("maxWait", Duration::from_secs(2), TIMEOUTS)?,
        })
    }
}

#[derive(Clone)]
pub struct Database {
    options: Arc<PgConnectOptions>,
    reads: Share,
    writes: Share,
    jobs: Share,
    tenant_slots: Arc<TenantSlots>,
    /// One connection of its own, so that a busy service is not taken for a broken one.
    health: PgPool,
}

/// One share at one moment.
pub(crate) struct ShareStatus {
    pub(crate) name: &'static str,
    pub(crate) in_use: u32,
    pub(crate) idle: u32,
    pub(crate) max: u32,
    pub(crate) waiting: usize,
    pub(crate) refused: u64,
}

impl Database {
    /// Connects only when first used.
    pub(crate) fn new(
        settings: DatabaseSettings,
        (request_timeout, job_timeout): (Duration, Duration),
        meters: &Meters,
        faults: &Faults,
    ) -> Self {
        let share = |name, size, statement_timeout, fault| {
            let pool = Pool {
                name,
                connections: pool(&settings.options, size, statement_timeout),
                max_wait: settings.max_wait,
                statement_timeout,
                fault,
                waiting: InFlight::default(),
                given_out: 0.into(),
                is_stalled: false.into(),
                refused: meters.counter(
                    "gmap.database.refused",
                    "Work that got no connection in time",
                    &[("pool", name)],
                ),
            };
            Share { pool: Arc::new(pool), tenant: None }
        };
        let database = Self {
            reads: share("reads", settings.reads, request_timeout, None),
            writes: share("writes", settings.writes, request_timeout, Some(faults.switch("database"))),
            jobs: share("jobs", settings.jobs, job_timeout, None),
            tenant_slots: Arc::new(TenantSlots::new(settings.writes_per_tenant)),
            health: pool(&settings.options, 1, HEALTH_TIMEOUT),
            options: Arc::new(settings.options),
        };
        let observed = database.clone();
        meters.observe(move |samples| {
            for share in observed.status() {
                let pool = ("pool", share.name);
                for (state, count) in [("in_use", share.in_use), ("idle", share.idle)] {
                    samples.gauge(
                        "gmap.database.connections",
                        "Open connections",
                        &[pool, ("state", state)],
                        count.into(),
                    );
                }
                samples.gauge("gmap.database.connections.max", "The pool's size", &[pool], share.max.into());
                samples.gauge(
                    "gmap.database.waiting",
                    "Work waiting for a connection",
                    &[pool],
                    share.waiting as f64,
                );
            }
        });
        database
    }

    pub fn reads(&self) -> &Share {
        &self.reads
    }

    /// The write share, of which `tenant_id` may hold only a part.
    pub fn writes(&self, tenant_id: &str) -> Share {
        Share { tenant: Some((Arc::clone(&self.tenant_slots), tenant_id.into())), ..self.writes.clone() }
    }

    /// For job handlers, reads and writes alike.
    pub fn jobs(&self) -> &Share {
        &self.jobs
    }

    /// A further pool, for a library that manages its own connections.
    pub(crate) fn separate_pool(&self, size: u32, statement_timeout: Duration) -> PgPool {
        pool(&self.options, size, statement_timeout)
    }

    pub(crate) async fn is_up(&self) -> bool {
        let ask = async { share::connection_from(&self.health).await?.execute("SELECT 1").await };
        matches!(timeout(HEALTH_TIMEOUT, ask).await, Ok(Ok(_)))
    }

    /// A connection with no time limit, for migrations. It waits for as long as Postgres is away.
    pub(crate) async fn wait_for_connection(&self) -> PgConnection {
        let mut next_log = Instant::now();
        loop {
            let cause = match timeout(CONNECT_TIMEOUT, self.options.connect()).await {
                Ok(Ok(connection)) => return connection,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".to_owned(),
            };
            if Instant::now() >= next_log {
                tracing::warn!("waiting for Postgres: {cause}");
                next_log = Instant::now() + Duration::from_secs(5);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub(crate) fn status(&self) -> [ShareStatus; 3] {
        [&self.reads, &self.writes, &self.jobs].map(|share| {
            let (pool, idle) = (&share.pool, share.pool.connections.num_idle() as u32);
            ShareStatus {
                name: pool.name,
                in_use: pool.connections.size().saturating_sub(idle),
                idle,
                max: pool.connections.options().get_max_connections(),
                waiting: pool.waiting.count(),
                refused: pool.refused.get(),
            }
        })
    }

    /// Says goodbye to Postgres, which otherwise logs each connection as lost.
    pub(crate) async fn close(&self) {
        let pools = [&self.reads, &self.writes, &self.jobs].map(|share| &share.pool.connections);
        let closing = pools.into_iter().chain([&self.health]).map(PgPool::close);
        let _ = timeout(Duration::from_millis(500), futures_util::future::join_all(closing)).await;
    }
}

fn pool(options: &PgConnectOptions, size: u32, statement_timeout: Duration) -> PgPool {
    let millis = statement_timeout.as_millis().max(1);
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_TIMEOUT)
        .acquire_slow_threshold(Duration::MAX)
        .idle_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
        .before_acquire(|connection, meta| {
            Box::pin(async move {
                if meta.idle_for > TRUSTED_IDLE { connection.ping().await.map(|()| true) } else { Ok(true) }
            })
        })
        .after_connect(move |connection, _| {
            Box::pin(async move {
                // The second frees the locks of a process that froze in mid-transaction.
                let limits = format!(
                    "SET statement_timeout = {millis}; SET idle_in_transaction_session_timeout = {}",
                    millis.max(10_000)
                );
                connection.execute(AssertSqlSafe(limits)).await?;
                // Ends the query of a connection that was closed. Servers on Windows lack it.
                let _ = connection.execute("SET client_connection_check_interval = 250").await;
                Ok(())
            })
        })
        .connect_lazy_with(options.clone())
}
