//! One bounded share of the database, and the only way to run SQL on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Postgres};
use tokio::time::{Instant, timeout_at};

use super::DbError;
use super::error::is_conflict;
use super::tenant_slots::{Slot, TenantSlots};
use crate::context::Deadline;
use crate::faults::Switch;
use crate::in_flight::InFlight;
use crate::telemetry::Counter;

const CONFLICT_TRIES: u32 = 5;
const STALLED_WAIT: Duration = Duration::from_millis(200);
const IDLE_POLL: Duration = Duration::from_millis(20);

/// A pool of connections. Work on it ends with the current request's or job's deadline.
#[derive(Clone)]
pub struct Share {
    pub(super) pool: Arc<Pool>,
    pub(super) tenant: Option<(Arc<TenantSlots>, Arc<str>)>,
}

pub(super) struct Pool {
    pub(super) name: &'static str,
    pub(super) connections: PgPool,
    pub(super) max_wait: Duration,
    /// Set on each connection.
    pub(super) statement_timeout: Duration,
    pub(super) fault: Option<Switch>,
    pub(super) waiting: InFlight,
    pub(super) refused: Counter,
    pub(super) given_out: AtomicU64,
    /// Whether the last wait passed with nobody getting a connection.
    pub(super) is_stalled: AtomicBool,
}

impl Share {
    /// Runs one statement. `work` runs again after a deadlock or a serialization failure.
    pub async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T> + Clone,
    ) -> Result<T, DbError> {
        self.execute(false, work).await
    }

    /// Like [`run`](Self::run), for several statements that commit together or not at all.
    pub async fn transaction<T>(
        &self,
        work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T> + Clone,
    ) -> Result<T, DbError> {
        self.execute(true, work).await
    }

    async fn execute<T>(
        &self,
        atomic: bool,
        work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T> + Clone,
    ) -> Result<T, DbError> {
        let pool = &*self.pool;
        let deadline = Deadline::current().unwrap_or_else(|| Deadline::after(pool.statement_timeout));
        if deadline.at <= Instant::now() {
            return Err(DbError::DeadlineExceeded);
        }
        // A deadline near the connection's own timeout is not worth two more round trips.
        let usual = (pool.statement_timeout.mul_f64(0.8)..=pool.statement_timeout).contains(&deadline.budget);
        let attempts = async {
            let (_slot, connection) = self.acquire().await?;
            if let Some(fault) = &pool.fault {
                fault.apply().await.map_err(|injected| DbError::Unavailable(injected.to_string()))?;
            }

            let mut lease = Lease { connection, clean: false };
            let mut tries = 1;
            let result = loop {
                let timeout = (!usual).then(|| deadline.millis_left());
                match attempt(&mut lease.connection, atomic, timeout, work.clone()).await {
                    Err(error) if is_conflict(&error) && tries < CONFLICT_TRIES => {
                        tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=5 << tries))).await;
                        tries += 1;
                    }
                    result => break result.map_err(DbError::from),
                }
            };
            lease.clean = !matches!(result, Err(DbError::Unavailable(_)));
            result
        };
        timeout_at(deadline.at, attempts).await.unwrap_or(Err(DbError::DeadlineExceeded))
    }

    async fn acquire(&self) -> sqlx::Result<(Option<Slot<'_>>, PoolConnection<Postgres>)> {
        let pool = &*self.pool;
        // While no connection can be had at all, one caller waits in full, and the others only briefly.
        let is_hopeless = pool.is_stalled.load(Relaxed) && pool.waiting.count() > 0;
        let wait = if is_hopeless { pool.max_wait.min(STALLED_WAIT) } else { pool.max_wait };
        let (_waiting, given_before) = (pool.waiting.enter(), pool.given_out.load(Relaxed));
        let acquire = async {
            let slot = match &self.tenant {
                Some((slots, tenant)) => Some(slots.acquire(tenant).await),
                None => None,
            };
            connection_from(&pool.connections).await.map(|connection| (slot, connection))
        };
        let acquired = tokio::time::timeout(wait, acquire).await.unwrap_or(Err(sqlx::Error::PoolTimedOut));
        match &acquired {
            Ok(_) => _ = pool.given_out.fetch_add(1, Relaxed),
            Err(_) => pool.refused.increment(),
        }
        pool.is_stalled.store(pool.given_out.load(Relaxed) == given_before, Relaxed);
        acquired
    }
}

/// Waits for as long as the caller lets it.
pub(super) async fn connection_from(pool: &PgPool) -> sqlx::Result<PoolConnection<Postgres>> {
    loop {
        let acquired = if has_room(pool) {
            // It may connect, which must outlast this caller: were each slow connect given up
            // with its caller, a busy pool would never fill.
            let opening = tokio::spawn(pool.acquire());
            tokio::select! {
                opened = opening => opened.unwrap_or(Err(sqlx::Error::PoolClosed)),
                freed = freed_connection(pool) => freed,
            }
        } else {
            pool.acquire().await
        };
        if !matches!(acquired, Err(sqlx::Error::PoolTimedOut)) {
            return acquired;
        }
    }
}

/// In a burst, one comes free long before a new one is open.
async fn freed_connection(pool: &PgPool) -> sqlx::Result<PoolConnection<Postgres>> {
    loop {
        tokio::time::sleep(IDLE_POLL).await;
        if !has_room(pool) {
            return pool.acquire().await;
        }
        // `acquire` would open yet another if someone else took the idle one first.
        // `try_acquire` never does, but it also skips the pool's test of the connection.
        if let Some(mut connection) = pool.try_acquire()
            && connection.ping().await.is_ok()
        {
            return Ok(connection);
        }
    }
}

fn has_room(pool: &PgPool) -> bool {
    pool.size() < pool.options().get_max_connections()
}

async fn attempt<T>(
    connection: &mut PgConnection,
    atomic: bool,
    timeout_millis: Option<u64>,
    work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
) -> sqlx::Result<T> {
    match timeout_millis {
        Some(millis) => {
            connection
                .execute(AssertSqlSafe(format!("BEGIN; SET LOCAL statement_timeout = {millis}")))
                .await?
        }
        None if atomic => connection.execute("BEGIN").await?,
        None => return work(connection).await,
    };
    let result = work(&mut *connection).await;
    connection.execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
    result
}

/// A connection whose work was cancelled may be in a transaction or in mid-statement. It is closed
/// rather than returned to the pool, and Postgres rolls back.
struct Lease {
    connection: PoolConnection<Postgres>,
    clean: bool,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.clean {
            self.connection.close_on_drop();
        }
    }
}
