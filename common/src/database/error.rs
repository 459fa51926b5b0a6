//! Database failures, sorted by what a client can do about them.

use std::time::Duration;

use crate::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum DbError {
    /// Down, unreachable or out of connections. A write may or may not have been committed.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error("the deadline passed during a query")]
    DeadlineExceeded,
    #[error("a query failed: {0}")]
    Failed(#[source] sqlx::Error),
}

impl DbError {
    /// Whether this is a violation of the constraint with this name.
    pub fn violates(&self, constraint: &str) -> bool {
        matches!(self, Self::Failed(sqlx::Error::Database(error)) if error.constraint() == Some(constraint))
    }
}

/// Deadlocks and serialization failures: Postgres has rolled back, and asks for another try.
pub(super) fn is_conflict(error: &sqlx::Error) -> bool {
    matches!(code(error).as_str(), "40001" | "40P01")
}

fn code(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into_owned()
}

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Io, PoolClosed, PoolTimedOut, Protocol, Tls};
        // Connection, login, missing database, resources, shutdown, a standby, and a session timeout.
        const OUTAGES: [&str; 7] = ["08", "28", "3D000", "53", "57P", "25006", "25P03"];
        let code = code(&error);
        if code == "57014" {
            Self::DeadlineExceeded
        } else if matches!(error, Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed)
            || is_conflict(&error)
            || OUTAGES.iter().any(|prefix| code.starts_with(prefix))
        {
            Self::Unavailable(error.to_string())
        } else {
            Self::Failed(error)
        }
    }
}

impl From<DbError> for ApiError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Unavailable(_) => {
                tracing::warn!("{error}");
                Self::unavailable(
                    "database-unavailable",
                    "the database is down or busy",
                    Duration::from_secs(1),
                )
            }
            DbError::DeadlineExceeded => Self::deadline_exceeded(),
            DbError::Failed(_) => Self::internal(error),
        }
    }
}
