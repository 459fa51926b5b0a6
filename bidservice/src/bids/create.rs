//! Creating a bid: replay a known key, else find the tenant and insert.

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use gmap_common::admin::{Outcome, Tone};
use gmap_common::database::DbError;
use gmap_common::extract::Collection;
use gmap_common::{ApiError, ApiResult};

use super::idempotency::Attempt;
use super::model::{Bid, NewBid, TenantCheck};
use super::{pending, store};
use crate::AppState;
use crate::tenant_lookup::{LookupError, Source};

const LIVE: Outcome = Outcome {
    name: "live",
    tone: Tone::Good,
};
const STALE: Outcome = Outcome {
    name: "stale",
    tone: Tone::Warning,
};
const PENDING: Outcome = Outcome {
    name: "pending",
    tone: Tone::Waiting,
};
pub(crate) const OUTCOMES: [Outcome; 3] = [LIVE, STALE, PENDING];

/// Why no new bid was stored.
enum NotStored {
    /// Nothing was written, but a repeat that ran at the same time may have fared better.
    Refused(ApiError),
    Database(DbError),
}

pub(super) async fn create(
    app: &AppState,
    bids: &Collection,
    headers: &HeaderMap,
    new: &NewBid,
) -> ApiResult<Response> {
    let attempt = Attempt::of(headers, new)?;
    let may_defer = prefers_async(headers);
    let earlier_bid = async || match &attempt {
        Some(attempt) => attempt.earlier_bid(app, &new.tenant.tenant_id).await,
        None => Ok(None),
    };
    let bid = match earlier_bid().await? {
        Some(bid) => bid,
        None => match store_new(app, new, attempt.as_ref(), may_defer).await {
            Ok(bid) => bid,
            Err(NotStored::Refused(refusal)) => earlier_bid().await?.ok_or(refusal)?,
            Err(NotStored::Database(error)) if error.violates(store::KEY_IS_UNIQUE) => {
                earlier_bid().await?.ok_or(error)?
            }
            Err(NotStored::Database(error)) => return Err(error.into()),
        },
    };
    Ok(answer(bids, bid, may_defer))
}

async fn store_new(
    app: &AppState,
    new: &NewBid,
    attempt: Option<&Attempt>,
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
            let detail = format!("{outage}; and too many bids are pending to defer another");
            let full = || {
                NotStored::Refused(ApiError::unavailable(
                    "too-many-pending",
                    detail,
                    outage.retry_after(),
                ))
            };
            return pending::defer(app, new, attempt)
                .await
                .map_err(NotStored::Database)?
                .ok_or_else(full);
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
    let writes = app.database.writes(tenant_id);
    writes
        .run(async |db| store::insert(db, new, (Some(&tenant), check), attempt).await)
        .await
        .map_err(NotStored::Database)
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
