//! The queue's own connections. Handlers cannot starve them, and every wait on them has a bound,
//! which graphile_worker's own driver lacks.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use graphile_worker::{
    BoxFuture, DatabaseDriver, DbExecutor, DbExecutorArg, DbParams, DbRow, DbTransaction,
    NotificationStream, TransactionDriver,
};
use sqlx::{Executor, PgConnection};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::connections::{CONNECT_TIMEOUT, Connections, Lease};
use crate::error::is_outage_code;
use gmap_core::tasks::TaskError;

pub(super) type QueueError = graphile_worker::DbError;
pub(super) type QueueResult<T> = Result<T, QueueError>;

/// The way to the queue, for the life of one worker.
#[derive(Debug, Clone)]
pub(super) struct Queue {
    connections: Connections,
    /// The first one. graphile_worker only logs most errors, and hides the cause of the rest.
    outage: Arc<OnceLock<String>>,
    /// Cancelled when there has been an outage.
    pub(super) lost: CancellationToken,
}

impl Queue {
    pub(super) fn new(connections: &Connections) -> Self {
        Self {
            connections: connections.clone(),
            outage: Arc::default(),
            lost: CancellationToken::new(),
        }
    }

    /// Runs `work` on one connection, which is closed unless it succeeds.
    pub(super) async fn run<T, E: Into<QueueError>>(
        &self,
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> QueueResult<T> {
        let mut lease = self.lease().await?;
        let value = self.bounded(work(&mut lease)).await?;
        lease.release();
        Ok(value)
    }

    /// Like [`run`](Self::run), for statements that commit together or not at all.
    pub(super) async fn transaction(
        &self,
        work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<()>,
    ) -> QueueResult<()> {
        let mut lease = self.begin_on_lease().await?;
        self.bounded(work(&mut lease)).await?;
        self.commit(lease).await
    }

    /// What `error` means for the task that met it.
    pub(super) fn task_error(&self, error: impl ToString) -> TaskError {
        match self.outage.get() {
            Some(cause) => TaskError::Outage(format!("the job queue is unavailable: {cause}")),
            None => TaskError::Fault(error.to_string()),
        }
    }

    async fn begin_on_lease(&self) -> QueueResult<Lease> {
        let mut lease = self.lease().await?;
        self.bounded(Executor::execute(&mut *lease, "BEGIN"))
            .await?;
        Ok(lease)
    }

    async fn commit(&self, mut lease: Lease) -> QueueResult<()> {
        self.bounded(Executor::execute(&mut *lease, "COMMIT"))
            .await?;
        lease.release();
        Ok(())
    }

    async fn lease(&self) -> QueueResult<Lease> {
        self.within(CONNECT_TIMEOUT, self.connections.lease()).await
    }

    async fn bounded<T, E: Into<QueueError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> QueueResult<T> {
        self.within(self.connections.statement_timeout, work).await
    }

    async fn within<T, E: Into<QueueError>>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> QueueResult<T> {
        let error = match tokio::time::timeout(limit, work).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.into(),
            Err(_) => QueueError::new("Postgres did not answer in time"),
        };
        // An error without a code did not come from Postgres, but from the way there.
        if error.code().is_none_or(is_outage_code) {
            self.connections.retire_all();
            let _ = self.outage.set(error.to_string());
            self.lost.cancel();
        }
        Err(error)
    }
}

impl DbExecutor for Queue {
    fn execute<'a>(&'a self, sql: &'a str, params: DbParams) -> BoxFuture<'a, QueueResult<u64>> {
        Box::pin(self.run(async move |mut db: &mut PgConnection| {
            DbExecutorArg::execute(&mut db, sql, params).await
        }))
    }

    fn fetch_all<'a>(
        &'a self,
        sql: &'a str,
        params: DbParams,
    ) -> BoxFuture<'a, QueueResult<Vec<DbRow>>> {
        Box::pin(self.run(async move |mut db: &mut PgConnection| {
            DbExecutorArg::fetch_all(&mut db, sql, params).await
        }))
    }
}

impl DatabaseDriver for Queue {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn begin(&self) -> BoxFuture<'_, QueueResult<DbTransaction>> {
        Box::pin(async {
            let lease = Mutex::new(self.begin_on_lease().await?);
            Ok(DbTransaction::new(Box::new(Transaction {
                queue: self.clone(),
                lease,
            })))
        })
    }

    /// Workers poll instead: a `LISTEN` that has gone silent looks just like an empty queue.
    fn listen<'a>(&'a self, _: &'a str) -> BoxFuture<'a, QueueResult<Option<NotificationStream>>> {
        Box::pin(async { Ok(None) })
    }
}

struct Transaction {
    queue: Queue,
    lease: Mutex<Lease>,
}

impl DbExecutor for Transaction {
    fn execute<'a>(&'a self, sql: &'a str, params: DbParams) -> BoxFuture<'a, QueueResult<u64>> {
        Box::pin(async move {
            let mut lease = self.lease.lock().await;
            self.queue
                .bounded(DbExecutorArg::execute(&mut &mut **lease, sql, params))
                .await
        })
    }

    fn fetch_all<'a>(
        &'a self,
        sql: &'a str,
        params: DbParams,
    ) -> BoxFuture<'a, QueueResult<Vec<DbRow>>> {
        Box::pin(async move {
            let mut lease = self.lease.lock().await;
            self.queue
                .bounded(DbExecutorArg::fetch_all(&mut &mut **lease, sql, params))
                .await
        })
    }
}

impl TransactionDriver for Transaction {
    fn commit(self: Box<Self>) -> BoxFuture<'static, QueueResult<()>> {
        Box::pin(async move { self.queue.commit(self.lease.into_inner()).await })
    }
}
