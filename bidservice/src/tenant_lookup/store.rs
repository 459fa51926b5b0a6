//! Stored copies. Their times are Postgres's, so that replicas need not agree on the time.

use std::time::Duration;

use gmap_common::tenant::Tenant;
use sqlx::types::Json;
use sqlx::{PgConnection, Result};
use tokio::time::Instant;

/// What userservice said about a tenant, at some moment between `asked` and now.
pub(super) struct Confirmation<'t> {
    pub(super) tenant_id: &'t str,
    pub(super) tenant: Option<Tenant>,
    pub(super) asked: Instant,
}

pub(super) struct StoredCopy {
    pub(super) tenant: Tenant,
    /// Below 0 if the database's clock was set back.
    pub(super) age_seconds: f64,
}

/// The copy of each of these tenants, if there is one.
pub(super) async fn find_all(
    db: &mut PgConnection,
    tenant_ids: &[&String],
) -> Result<Vec<Option<StoredCopy>>> {
    let found: Vec<(String, Json<Tenant>, f64)> = sqlx::query_as(
        "SELECT tenant_id, tenant, extract(epoch FROM clock_timestamp() - confirmed_at)::float8
         FROM tenant_copies WHERE tenant_id = ANY($1) AND tenant IS NOT NULL",
    )
    .bind(Vec::from_iter(tenant_ids.iter().map(|id| id.as_str())))
    .fetch_all(db)
    .await?;
    let find = |wanted: &&String| {
        let (_, tenant, age_seconds) = found.iter().find(|(id, ..)| id == *wanted)?;
        Some(StoredCopy {
            tenant: tenant.0.clone(),
            age_seconds: *age_seconds,
        })
    };
    Ok(tenant_ids.iter().map(find).collect())
}

/// Stores `answer` unless the stored one may be newer. An unchanged one is rewritten only if it is
/// older than `rewrite_after`.
pub(super) async fn write(
    db: &mut PgConnection,
    answer: &Confirmation<'_>,
    for_a_bid: bool,
    rewrite_after: Duration,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO tenant_copies AS stored (tenant_id, tenant, confirmed_at, written_at, used_at)
         VALUES ($1, $2, now() - make_interval(secs => $3), now(), CASE WHEN $4 THEN now() END)
         ON CONFLICT (tenant_id) DO UPDATE SET
             tenant = excluded.tenant,
             confirmed_at = CASE WHEN stored.written_at > clock_timestamp() THEN excluded.confirmed_at
                 ELSE greatest(stored.confirmed_at, excluded.confirmed_at) END,
             written_at = excluded.written_at, used_at = coalesce(excluded.used_at, stored.used_at)
         WHERE CASE
             -- The clock was set back, so the stored times say nothing.
             WHEN stored.written_at > clock_timestamp() THEN true
             WHEN excluded.tenant = stored.tenant
                 THEN excluded.confirmed_at > stored.confirmed_at + make_interval(secs => $5)
             WHEN excluded.confirmed_at >= stored.written_at THEN true
             -- From here on, the two lookups overlapped.
             WHEN excluded.tenant IS NULL THEN stored.tenant IS NULL OR excluded.confirmed_at > stored.confirmed_at
             WHEN stored.tenant IS NULL THEN false
             ELSE (excluded.tenant -> 'id', excluded.tenant -> 'version', excluded.confirmed_at)
                 > (stored.tenant -> 'id', stored.tenant -> 'version', stored.confirmed_at)
         END",
    )
    .bind(answer.tenant_id)
    .bind(answer.tenant.as_ref().map(Json))
    .bind(answer.asked.elapsed().as_secs_f64())
    .bind(for_a_bid)
    .bind(rewrite_after.as_secs_f64())
    .execute(db)
    .await
    .map(drop)
}

pub(super) async fn count(db: &mut PgConnection) -> Result<i64> {
    sqlx::query_scalar("SELECT count(tenant) FROM tenant_copies")
        .fetch_one(db)
        .await
}

/// One copy, or with `None` all.
pub(super) async fn delete(db: &mut PgConnection, tenant_id: Option<&str>) -> Result<()> {
    let delete = sqlx::query(
        "DELETE FROM tenant_copies WHERE tenant IS NOT NULL AND tenant_id = coalesce($1, tenant_id)",
    );
    delete.bind(tenant_id).execute(db).await.map(drop)
}

/// Deletes one batch of the copies that are too old to fall back on, and of the records of missing
/// tenants that have outlasted every lookup. It says how many that was.
pub(super) async fn delete_expired(db: &mut PgConnection, max_age: Duration) -> Result<u64> {
    let delete = sqlx::query(
        "DELETE FROM tenant_copies WHERE tenant_id IN (
             SELECT tenant_id FROM tenant_copies
             WHERE written_at < now() - make_interval(secs => CASE WHEN tenant IS NULL THEN 300 ELSE $1 END)
             LIMIT 10000 FOR UPDATE SKIP LOCKED
         )",
    );
    Ok(delete
        .bind(max_age.as_secs_f64())
        .execute(db)
        .await?
        .rows_affected())
}

pub(super) async fn used_within(
    db: &mut PgConnection,
    period: Duration,
    limit: i64,
) -> Result<Vec<String>> {
    sqlx::query_scalar(
        "SELECT tenant_id FROM tenant_copies WHERE tenant IS NOT NULL AND used_at > now() - make_interval(secs => $1)
         ORDER BY confirmed_at LIMIT $2",
    )
    .bind(period.as_secs_f64())
    .bind(limit)
    .fetch_all(db)
    .await
}
