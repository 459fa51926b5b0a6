//! `Idempotency-Key`: a repeated create finds the bid that the first one made.

use axum::http::{HeaderMap, StatusCode};
use gmap_common::jobs::{Durability, Job, JobResult, Outcome};
use gmap_common::{ApiError, ApiResult};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::model::{Bid, NewBid};
use super::store;
use crate::AppState;

const BATCHES_PER_RUN: u32 = 20;

/// A create that carries a key.
pub(super) struct Attempt {
    pub(super) key: String,
    pub(super) request_hash: Vec<u8>,
}

#[derive(sqlx::FromRow)]
pub(super) struct UsedKey {
    request_hash: Vec<u8>,
    bid_id: i64,
}

impl Attempt {
    pub(super) fn of(headers: &HeaderMap, bid: &NewBid) -> ApiResult<Option<Self>> {
        let Some(value) = headers.get("idempotency-key") else {
            return Ok(None);
        };
        // The header's specification quotes the key; most clients do not.
        let key = value
            .to_str()
            .map(|key| key.trim_matches('"'))
            .ok()
            .filter(|key| (1..=255).contains(&key.len()));
        let key = key.ok_or_else(|| {
            ApiError::invalid("Idempotency-Key: must be 1 to 255 ASCII characters")
        })?;
        // Of what is stored, so that spacing, order and ignored fields do not make it another request.
        // Stored hashes outlive a release: a field added later must leave this text alone when unset.
        let request = serde_json::json!([bid.bidname, bid.status(), bid.bidwinner]).to_string();
        Ok(Some(Self {
            key: key.to_owned(),
            request_hash: Sha256::digest(request).to_vec(),
        }))
    }

    /// The bid that this key has already made, as it is now.
    pub(super) async fn earlier_bid(
        &self,
        app: &AppState,
        tenant_id: &str,
    ) -> ApiResult<Option<Bid>> {
        let reads = app.database.reads();
        let Some(used) = reads
            .run(async |db| store::find_key(db, tenant_id, &self.key).await)
            .await?
        else {
            return Ok(None);
        };
        if used.request_hash != self.request_hash {
            let detail = "Idempotency-Key: it was used for a different request";
            return Err(ApiError::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "key-reused",
                detail,
            ));
        }
        let deleted = || {
            ApiError::new(
                StatusCode::GONE,
                "bid-deleted",
                "the bid that this key made has been deleted",
            )
        };
        reads
            .run(async |db| store::find(db, used.bid_id).await)
            .await?
            .ok_or_else(deleted)
            .map(Some)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct PurgeKeys {}

impl Job for PurgeKeys {
    const NAME: &'static str = "purge-idempotency-keys";
    const DURABILITY: Durability = Durability::Transient;
}

pub(super) async fn purge_keys(app: AppState, _: PurgeKeys) -> JobResult {
    let age = app.settings.get().keep_keys;
    // Only so many in one run, so that any backlog fits the job's time limit.
    for _ in 0..BATCHES_PER_RUN {
        let deleted = app
            .database
            .jobs()
            .run(async |db| store::delete_keys_older_than(db, age).await)
            .await?;
        if deleted < store::BATCH {
            return Ok(Outcome::Done);
        }
    }
    Ok(Outcome::RetryIn(std::time::Duration::ZERO))
}
