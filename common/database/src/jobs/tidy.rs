//! Clears away what the queue would otherwise keep for good.

use std::time::Duration;

use sqlx::PgConnection;

/// A stored time can lie in the future only if the database's clock was set back. Left alone, it
/// would keep a job waiting, or a dead worker alive, until the clock had caught up.
const AFTER_A_CLOCK_CHANGE: [&str; 3] = [
    "UPDATE graphile_worker._private_jobs SET run_at = now() + (run_at - created_at), created_at = now()
     WHERE created_at > clock_timestamp()",
    "UPDATE graphile_worker._private_jobs SET locked_at = now() WHERE locked_at > clock_timestamp()",
    "UPDATE graphile_worker._private_workers SET last_heartbeat_at = now()
     WHERE last_heartbeat_at > clock_timestamp()",
];

const EXPIRED_LETTERS: &str = "DELETE FROM gmap_jobs.dead_letters WHERE expires_at < now()";

/// Rows that a newer job with their key has replaced, and that no worker has deleted.
const REPLACED_JOBS: &str = "DELETE FROM graphile_worker._private_jobs
    WHERE key IS NULL AND locked_at IS NULL AND attempts >= max_attempts";

/// No run lasts `longest_lock`, so an older lock belongs to a fetch whose answer was lost.
pub(super) async fn tidy(db: &mut PgConnection, longest_lock: Duration) -> sqlx::Result<()> {
    for statement in AFTER_A_CLOCK_CHANGE
        .into_iter()
        .chain([EXPIRED_LETTERS, REPLACED_JOBS])
    {
        sqlx::query(statement).execute(&mut *db).await?;
    }
    sqlx::query(
        "UPDATE graphile_worker._private_jobs SET locked_at = NULL, locked_by = NULL
         WHERE locked_at < now() - make_interval(secs => $1)",
    )
    .bind(longest_lock.as_secs_f64())
    .execute(db)
    .await?;
    Ok(())
}
