//! One bounded share of the database, and the only way to run SQL on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::time::{Instant, timeout_at};

use super::DbError;
use super::connections::{Connections, Lease};
use super::error::{is_broken, is_conflict, is_read_only, is_stale_plan};
use super::tenant_slots::{Slot, TenantSlots};
use crate::context::Deadline;
use crate::faults::Switch;
use crate::in_flight::InFlight;
use crate::telemetry::Counter;

const MAX_TRIES: u32 = 5;
const STALLED_WAIT: Duration = Duration::from_millis(200);

/// A pool of connections. Work on it ends with the current request's or job's deadline.
#[derive(Clone)]
pub struct Share {
    pub(super) pool: Arc<Pool>,
    pub(super) tenant: Option<(Arc<TenantSlots>, Arc<str>)>,
}

pub(super) struct Pool {
    pub(super) name: &'static str,
    pub(super) connections: Connections,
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
    /// Runs one statement. `work` runs again where Postgres has undone it and another try can
    /// succeed: after a deadlock, a serialization failure, a changed table or a failover.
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
        let deadline =
            Deadline::current().unwrap_or_else(|| Deadline::after(pool.statement_timeout));
        if deadline.at <= Instant::now() {
            return Err(DbError::DeadlineExceeded);
        }
        // A deadline near the connection's own timeout is not worth two more round trips.
        let usual = (pool.statement_timeout.mul_f64(0.8)..=pool.statement_timeout)
            .contains(&deadline.budget);
        let try_once = async || {
            let (_slot, mut lease) = self.acquire().await?;
            if let Some(fault) = &pool.fault {
                fault
                    .apply()
                    .await
                    .map_err(|injected| sqlx::Error::Io(std::io::Error::other(injected)))?;
            }
            let timeout = (!usual).then(|| deadline.millis_left());
            let mut result = attempt(&mut lease, atomic, timeout, work.clone()).await;
            if result.as_ref().is_err_and(is_stale_plan) {
                // On the same connection, since the others may have the old plan too.
                lease.clear_cached_statements().await?;
                result = attempt(&mut lease, atomic, timeout, work.clone()).await;
            }
            if !result.as_ref().is_err_and(is_broken) {
                lease.release();
            }
            result
        };
        let tries = async {
            for tries in 1..MAX_TRIES {
                match try_once().await {
                    Err(error) if is_conflict(&error) => {
                        tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=5 << tries)))
                            .await;
                    }
                    Err(error) if is_read_only(&error) && pool.connections.retire_all() => {}
                    result => return result,
                }
            }
            try_once().await
        };
        match timeout_at(deadline.at, tries).await {
            Ok(result) => Ok(result?),
            Err(_) => Err(DbError::DeadlineExceeded),
        }
    }

    async fn acquire(&self) -> sqlx::Result<(Option<Slot<'_>>, Lease)> {
        let pool = &*self.pool;
        // While no connection can be had at all, one caller waits in full, and the others only briefly.
        let is_hopeless = pool.is_stalled.load(Relaxed) && pool.waiting.count() > 0;
        let wait = if is_hopeless {
            pool.max_wait.min(STALLED_WAIT)
        } else {
            pool.max_wait
        };
        let (_waiting, given_before) = (pool.waiting.enter(), pool.given_out.load(Relaxed));
        let acquire = async {
            let slot = match &self.tenant {
                Some((slots, tenant)) => Some(slots.acquire(tenant).await),
                None => None,
            };
            pool.connections.lease().await.map(|lease| (slot, lease))
        };
        let acquired = tokio::time::timeout(wait, acquire)
            .await
            .unwrap_or(Err(sqlx::Error::PoolTimedOut));
        match &acquired {
            Ok(_) => _ = pool.given_out.fetch_add(1, Relaxed),
            Err(_) => pool.refused.increment(),
        }
        pool.is_stalled
            .store(pool.given_out.load(Relaxed) == given_before, Relaxed);
        acquired
    }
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
                .execute(AssertSqlSafe(format!(
                    "BEGIN; SET LOCAL statement_timeout = {millis}"
                )))
                .await?
        }
        None if atomic => connection.execute("BEGIN").await?,
        None => return work(connection).await,
    };
    let result = work(&mut *connection).await;
    connection
        .execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" })
        .await?;
    result
}
