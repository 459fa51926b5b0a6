//! Database failures, sorted by what a client can do about them.

use std::time::Duration;

use gmap_core::tasks::TaskError;
use sqlx::postgres::PgDatabaseError;

use gmap_core::ApiError;

/// Why SQL could not be run. With `?` in a handler it becomes a 503, a 504 or a 500.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DbError {
    /// Down, unreachable or out of connections. A write may or may not have been committed.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Postgres takes no writes, as on a standby or during a failover. Nothing was written.
    #[error("the database is read-only")]
    ReadOnly,
    /// The deadline of the request or the job has passed.
    #[error("the deadline passed during a query")]
    DeadlineExceeded,
    /// Postgres refused the statement.
    #[error("a query failed: {0}")]
    Failed(#[source] sqlx::Error),
}

impl DbError {
    /// Whether this is a violation of the constraint with this name.
    pub fn violates(&self, constraint: &str) -> bool {
        matches!(self, Self::Failed(sqlx::Error::Database(error)) if error.constraint() == Some(constraint))
    }
}

const READ_ONLY: &str = "25006";
const TIMED_OUT: &str = "57014";
const CONFLICTS: [&str; 2] = ["40001", "40P01"];
/// Connection, login, missing database, resources, shutdown, and a session timeout.
const BROKEN: [&str; 6] = ["08", "28", "3D000", "53", "57P", "25P03"];

/// Whether this SQLSTATE tells of the server's state, rather than of a bug in the statement.
#[cfg(feature = "jobs")]
pub(crate) fn is_outage_code(code: &str) -> bool {
    let mut outages = BROKEN
        .iter()
        .chain(&CONFLICTS)
        .chain(&[READ_ONLY, TIMED_OUT]);
    outages.any(|prefix| code.starts_with(prefix))
}

/// Deadlocks and serialization failures: Postgres has rolled back, and asks for another try.
pub(crate) fn is_conflict(error: &sqlx::Error) -> bool {
    CONFLICTS.contains(&code(error).as_str())
}

pub(crate) fn is_read_only(error: &sqlx::Error) -> bool {
    code(error) == READ_ONLY
}

/// A table has changed since the statement was prepared. sqlx mends that only outside a transaction.
pub(crate) fn is_stale_plan(error: &sqlx::Error) -> bool {
    let error = error
        .as_database_error()
        .and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    error.is_some_and(|error| error.routine() == Some("RevalidateCachedQuery"))
}

/// Whether there is no connection, or none that is worth keeping.
pub(crate) fn is_broken(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Io, PoolClosed, PoolTimedOut, Protocol, Tls};
    let code = code(error);
    matches!(
        error,
        Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed
    ) || BROKEN.iter().any(|prefix| code.starts_with(prefix))
}

fn code(error: &sqlx::Error) -> String {
    error
        .as_database_error()
        .and_then(|error| error.code())
        .unwrap_or_default()
        .into_owned()
}

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> Self {
        match code(&error).as_str() {
            TIMED_OUT => Self::DeadlineExceeded,
            READ_ONLY => Self::ReadOnly,
            _ if is_broken(&error) || is_conflict(&error) => Self::Unavailable(error.to_string()),
            _ => Self::Failed(error),
        }
    }
}

impl From<DbError> for ApiError {
    fn from(error: DbError) -> Self {
        let detail = match error {
            DbError::Unavailable(_) => "the database is down or busy",
            DbError::ReadOnly => "the database is read-only for now",
            DbError::DeadlineExceeded => return Self::deadline_exceeded(),
            DbError::Failed(_) => return Self::internal(error),
        };
        tracing::warn!("{error}");
        Self::unavailable("database-unavailable", detail, Duration::from_secs(1))
    }
}

impl From<DbError> for TaskError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Failed(_) => Self::Fault(error.to_string()),
            _ => Self::Outage(error.to_string()),
        }
    }
}
