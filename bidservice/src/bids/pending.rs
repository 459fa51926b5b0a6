//! Deferred bids: stored now, and checked once userservice answers again.

use std::time::Duration;

use gmap_common::database::DbError;
use gmap_common::jobs::{Durability, Enqueue, Job, JobResult, Outcome};
use gmap_common::tenant::{TENANT_LOCKED, TENANT_NOT_FOUND};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::model::{Bid, Draft, IdempotencyKey, NewBid, TenantCheck};
use super::state::AppState;
use super::store;
use crate::tenant_lookup::Asker;

/// One for each tenant, so that a backlog costs userservice one call per tenant and not one per bid.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CheckPendingBids {
    tenant_id: String,
}

impl Job for CheckPendingBids {
    const NAME: &'static str = "check-pending-bids";
    const DURABILITY: Durability = Durability::Journal;
}

/// Stores the bid together with its job, unless too many are pending or its key is taken.
pub(super) async fn defer(
    app: &AppState,
    bid: &NewBid,
    key: Option<&IdempotencyKey>,
) -> Result<Option<Bid>, DbError> {
    let tenant_id = &bid.tenant.tenant_id;
    let settings = app.settings.get();
    let (cap, cap_per_tenant) = (settings.max_pending, settings.max_pending_per_tenant);
    let draft = Draft {
        new: bid.clone(),
        tenant: None,
        check: TenantCheck::Pending,
        key: key.cloned(),
    };
    let store_both = async |db: &mut PgConnection| {
        if !store::has_room_for_pending(db, tenant_id, cap, cap_per_tenant).await? {
            return Ok(None);
        }
        let Some(stored) = store::insert(db, &[&draft]).await?.pop().flatten() else {
            return Ok(None);
        };
        let job = CheckPendingBids {
            tenant_id: tenant_id.to_string(),
        };
        Enqueue::new(&job)
            .key(tenant_id)
            .after(Duration::from_secs(1))
            .on(db)
            .await?;
        Ok(Some(stored))
    };
    app.database.writes(tenant_id).transaction(store_both).await
}

pub(super) async fn check_pending_bids(
    app: AppState,
    CheckPendingBids { tenant_id }: CheckPendingBids,
) -> JobResult {
    let pool = app.database.jobs();
    // An answer settles only bids that are older than the question. A later bid brings its own job.
    let Some(newest) = pool
        .run(async |db| store::newest_pending(db, &tenant_id).await)
        .await?
    else {
        return Ok(Outcome::Done);
    };
    let tenant = match app
        .tenants
        .confirm_in_background(&tenant_id, Asker::PendingBids)
        .await?
    {
        Ok(tenant) => tenant,
        // With jitter, so that all tenants' jobs do not meet the half-open breaker together.
        Err(outage) => {
            return Ok(Outcome::RetryIn(
                outage.retry_after() + Duration::from_millis(fastrand::u64(..2000)),
            ));
        }
    };
    let verdict = match tenant.as_deref() {
        None => Err(TENANT_NOT_FOUND),
        Some(tenant) if tenant.locked => Err(TENANT_LOCKED),
        Some(tenant) => Ok(tenant),
    };
    while pool
        .run(async |db| store::settle(db, &tenant_id, newest, verdict).await)
        .await?
        > 0
    {}
    Ok(Outcome::Done)
}
