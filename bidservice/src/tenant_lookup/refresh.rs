//! Keeps the copies of tenants that are in use fresh, so that a fallback knows of a lock,
//! and deletes the rest.

use std::time::Duration;

use gmap_common::config::ConfigError;
use gmap_common::jobs::{Durability, Enqueue, Job, JobResult, Jobs, Outcome, Schedule};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::{Asker, TenantLookup, store};

/// The least recently confirmed come first, so the rest get their turn in a later round.
const MAX_PER_ROUND: i64 = 10_000;
const SPREAD_OVER: Duration = Duration::from_secs(240);

pub(super) fn register(jobs: &mut Jobs, lookup: &TenantLookup) -> Result<(), ConfigError> {
    jobs.register(lookup.clone(), refresh_copies);
    jobs.register(lookup.clone(), refresh_copy);
    jobs.register(lookup.clone(), purge_copies);
    jobs.schedule(&PurgeCopies {}, Schedule::cron("0 */5 * * * *"))?;
    jobs.schedule(&RefreshCopies {}, Schedule::cron("0 */5 * * * *"))
}

#[derive(Serialize, Deserialize)]
struct RefreshCopies {}

impl Job for RefreshCopies {
    const NAME: &'static str = "refresh-tenant-copies";
    const DURABILITY: Durability = Durability::Transient;
}

async fn refresh_copies(lookup: TenantLookup, _: RefreshCopies) -> JobResult {
    let pool = lookup.database.jobs();
    let max_age = lookup.copies.settings.get().max_age;
    let tenant_ids = pool
        .run(async |db| store::used_within(db, max_age, MAX_PER_ROUND).await)
        .await?;
    for batch in tenant_ids.chunks(100) {
        let fan_out = async |db: &mut PgConnection| {
            for tenant_id in batch {
                Enqueue::new(&RefreshCopy {
                    tenant_id: tenant_id.clone(),
                })
                .key(tenant_id)
                .within(SPREAD_OVER)
                .on(db)
                .await?;
            }
            Ok(())
        };
        pool.transaction(fan_out).await?;
    }
    Ok(Outcome::Done)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RefreshCopy {
    tenant_id: String,
}

impl Job for RefreshCopy {
    const NAME: &'static str = "refresh-tenant-copy";
    const DURABILITY: Durability = Durability::Transient;
}

async fn refresh_copy(lookup: TenantLookup, job: RefreshCopy) -> JobResult {
    lookup
        .confirm_in_background(&job.tenant_id, Asker::Refresh)
        .await??;
    Ok(Outcome::Done)
}

#[derive(Serialize, Deserialize)]
struct PurgeCopies {}

impl Job for PurgeCopies {
    const NAME: &'static str = "purge-tenant-copies";
    const DURABILITY: Durability = Durability::Transient;
}

async fn purge_copies(lookup: TenantLookup, _: PurgeCopies) -> JobResult {
    let max_age = lookup.copies.settings.get().max_age;
    while lookup
        .database
        .jobs()
        .run(async |db| store::delete_expired(db, max_age).await)
        .await?
        > 0
    {}
    Ok(Outcome::Done)
}
