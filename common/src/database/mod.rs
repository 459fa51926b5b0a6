//! Postgres, in separate bounded shares for reads, writes and jobs, so that none starves another.

mod connections;
mod error;
mod share;
mod start_up;
mod tenant_slots;

use std::sync::Arc;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use tokio::time::timeout;

use connections::Retirement;
pub(crate) use connections::{Connections, Lease};
pub use error::DbError;
pub(crate) use error::is_outage_code;
use share::Pool;
pub use share::Share;
pub(crate) use start_up::MIGRATION_TIMEOUT;
use tenant_slots::TenantSlots;

use crate::config::{ConfigError, Section, TIMEOUTS};
use crate::faults::Faults;
use crate::in_flight::InFlight;
use crate::telemetry::Meters;

const HEALTH_TIMEOUT: Duration = Duration::from_millis(800);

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
        let options = connect_options(root)?;
        let section = root.section("gmap.database");
        let writes = section.within("writes", 16, 1..=1000)?;
        Ok(Self {
            options,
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

fn connect_options(root: &Section<'_>) -> Result<PgConnectOptions, ConfigError> {
    let invalid = |problem: String| ConfigError::new("DATABASE_URL", problem);
    let malformed = || {
        invalid("expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, percent-encoded".to_owned())
    };
    let url = root
        .secret("database.url")?
        .filter(|url| url.starts_with("postgres"));
    let url = url.and_then(|url| url.parse().ok()).ok_or_else(malformed)?;
    let options = PgConnectOptions::from_url(&url).map_err(|_| malformed())?;
    // sqlx would report a missing file as a failure to connect.
    for (key, file) in url.query_pairs() {
        if ["sslrootcert", "sslcert", "sslkey"].contains(&&*key) && !file.starts_with("-----") {
            std::fs::File::open(&*file)
                .map_err(|error| invalid(format!("cannot read the {key} `{file}`: {error}")))?;
        }
    }
    // PgBouncer refuses a connection that sets `extra_float_digits`, and floats are exact without it.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}

#[derive(Clone)]
pub struct Database {
    options: Arc<PgConnectOptions>,
    reads: Share,
    writes: Share,
    jobs: Share,
    tenant_slots: Arc<TenantSlots>,
    /// One connection of its own, so that a busy service is not taken for a broken one.
    health: Connections,
    retirement: Retirement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Availability {
    Up,
    ReadOnly,
    Down,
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
        let retirement = Retirement::default();
        let share = |name, size, statement_timeout, fault| {
            let pool = Pool {
                name,
                connections: Connections::new(
                    &settings.options,
                    size,
                    statement_timeout,
                    &retirement,
                ),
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
            Share {
                pool: Arc::new(pool),
                tenant: None,
            }
        };
        let database = Self {
            reads: share("reads", settings.reads, request_timeout, None),
            writes: share(
                "writes",
                settings.writes,
                request_timeout,
                Some(faults.switch("database")),
            ),
            jobs: share("jobs", settings.jobs, job_timeout, None),
            tenant_slots: Arc::new(TenantSlots::new(settings.writes_per_tenant)),
            health: Connections::new(&settings.options, 1, HEALTH_TIMEOUT, &retirement),
            retirement,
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
                samples.gauge(
                    "gmap.database.connections.max",
                    "The pool's size",
                    &[pool],
                    share.max.into(),
                );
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
        Share {
            tenant: Some((Arc::clone(&self.tenant_slots), tenant_id.into())),
            ..self.writes.clone()
        }
    }

    /// For job handlers, reads and writes alike.
    pub fn jobs(&self) -> &Share {
        &self.jobs
    }

    /// Further connections, which no share counts.
    pub(crate) fn separate_connections(
        &self,
        size: u32,
        statement_timeout: Duration,
    ) -> Connections {
        Connections::new(&self.options, size, statement_timeout, &self.retirement)
    }

    pub(crate) async fn availability(&self) -> Availability {
        let ask = async {
            let mut lease = self.health.lease().await?;
            let is_read_only =
                sqlx::query_scalar("SELECT current_setting('transaction_read_only')::bool");
            if is_read_only.fetch_one(&mut *lease).await? {
                // The connection is closed, since only a new one can tell that writes are back.
                return Ok::<_, sqlx::Error>(Availability::ReadOnly);
            }
            lease.release();
            Ok(Availability::Up)
        };
        match timeout(HEALTH_TIMEOUT, ask).await {
            Ok(Ok(availability)) => availability,
            _ => Availability::Down,
        }
    }

    pub(crate) fn status(&self) -> [ShareStatus; 3] {
        [&self.reads, &self.writes, &self.jobs].map(|share| {
            let (pool, idle) = (&share.pool, share.pool.connections.pool.num_idle() as u32);
            ShareStatus {
                name: pool.name,
                in_use: pool.connections.pool.size().saturating_sub(idle),
                idle,
                max: pool.connections.pool.options().get_max_connections(),
                waiting: pool.waiting.count(),
                refused: pool.refused.get(),
            }
        })
    }

    /// Says goodbye to Postgres, which otherwise logs each connection as lost.
    pub(crate) async fn close(&self) {
        let pools = [&self.reads, &self.writes, &self.jobs].map(|share| &share.pool.connections);
        let closing = pools
            .into_iter()
            .chain([&self.health])
            .map(|connections| connections.pool.close());
        let _ = timeout(
            Duration::from_millis(500),
            futures_util::future::join_all(closing),
        )
        .await;
    }
}
