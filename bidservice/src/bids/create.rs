//! Creating a bid: replay a known key, else find the tenant and insert.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use gmap_common::admin::{Series, Tone};
use gmap_common::database::DbError;
use gmap_common::extract::Collection;
use gmap_common::{ApiError, ApiResult};
use sqlx::PgConnection;

use super::model::{Bid, Draft, IdempotencyKey, NewBid, TenantCheck};
use super::state::AppState;
use super::{idempotency, pending, store};
use crate::tenant_lookup::{LookupError, Source};

const LIVE: Series = Series {
    name: "live",
    tone: Tone::Good,
};
const STALE: Series = Series {
    name: "stale",
    tone: Tone::Warning,
};
const PENDING: Series = Series {
    name: "pending",
    tone: Tone::Waiting,
};
pub(crate) const OUTCOMES: [Series; 3] = [LIVE, STALE, PENDING];

/// Why no new bid was stored.
enum NotStored {
    /// Nothing was written, but a repeat that ran at the same time may have fared better.
    Refused(ApiError),
    Database(DbError),
}

impl From<DbError> for NotStored {
    fn from(error: DbError) -> Self {
        Self::Database(error)
    }
}

pub(super) async fn create(
    app: &AppState,
    bids: &Collection,
    headers: &HeaderMap,
    new: &NewBid,
) -> ApiResult<Response> {
    let key = idempotency::key_of(headers, new)?;
    let may_defer = prefers_async(headers);
    let earlier_bid = async || match &key {
        Some(key) => idempotency::earlier_bid(app, &new.tenant.tenant_id, key).await,
        None => Ok(None),
    };
    if let Some(bid) = earlier_bid().await? {
        return Ok(answer(bids, bid, may_defer));
    }
    let bid = match store_new(app, new, key.as_ref(), may_defer).await {
        Ok(bid) => {
            app.created.count(bid.tenant_check);
            bid
        }
        Err(NotStored::Refused(refusal)) => earlier_bid().await?.ok_or(refusal)?,

        Err(NotStored::Database(error)) => return Err(error.into()),
    };
    Ok(answer(bids, bid, may_defer))
}

async fn store_new(
    app: &AppState,
    new: &NewBid,
    key: Option<&IdempotencyKey>,
    may_defer: bool,
) -> Result<Bid, NotStored> {
    let tenant_id = &new.tenant.tenant_id;
    let (tenant, source) = match app
        .tenants
        .find(tenant_id, new.tenant.realm.as_deref())
        .await
    {
        Ok(found) => found,
        Err(LookupError::Unavailable(outage)) if may_defer => {
            if let Some(bid) = Box::pin(pending::defer(app, new, key)).await? {
                return Ok(bid);
            }
            let detail = format!("{outage}; and too many bids are pending to defer another");
            let refusal = ApiError::unavailable("too-many-pending", detail, outage.retry_after());
            return Err(NotStored::Refused(refusal));
        }
        Err(LookupError::Unavailable(outage)) => return Err(NotStored::Refused(outage.into())),
        Err(LookupError::Refused(refusal)) => return Err(NotStored::Refused(refusal)),
        Err(LookupError::Database(error)) => return Err(NotStored::Database(error)),
    };
    let check = match source {
        Source::Userservice => TenantCheck::Live,
        Source::RecentCopy => TenantCheck::Recent,
        Source::Fallback => TenantCheck::Stale,
    };
    let draft = Draft {
        new: new.clone(),
        tenant: Some(tenant),
        check,
        key: key.cloned(),
    };
    let stored = if app.settings.get().group_commit {
        app.inserts.run(tenant_id, draft).await?
    } else {
        let insert = async |db: &mut PgConnection| store::insert(db, &[&draft]).await;
        let writes = app.database.writes(tenant_id);
        Box::pin(writes.run(insert)).await?.pop().flatten()
    };
    stored.ok_or_else(|| {
        let detail = "Idempotency-Key: another request has just used it; send this one again";
        NotStored::Refused(ApiError::unavailable(
            "key-in-use",
            detail,
            Duration::from_secs(1),
        ))
    })
}

fn answer(bids: &Collection, bid: Bid, may_defer: bool) -> Response {
    let outcome = match bid.tenant_check {
        TenantCheck::Stale => STALE,
        TenantCheck::Pending => PENDING,
        _ => LIVE,
    };
    let mut response = bids.created(bid.id, bid);
    response.extensions_mut().insert(outcome);
    if outcome == PENDING {
        *response.status_mut() = StatusCode::ACCEPTED;
        if may_defer {
            response.headers_mut().insert(
                "preference-applied",
                HeaderValue::from_static("respond-async"),
            );
        }
    }
    response
}

fn prefers_async(headers: &HeaderMap) -> bool {
    let values = headers
        .get_all("prefer")
        .iter()
        .filter_map(|value| value.to_str().ok());
    values
        .flat_map(|value| value.split([',', ';']))
        .any(|preference| preference.trim().eq_ignore_ascii_case("respond-async"))
}
