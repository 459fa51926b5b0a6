//! Bounds the memory of large answers that clients have yet to read, which shedding does not see.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::response::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use gmap_core::{ApiError, ApiResult};

const LARGE_BYTES: u64 = 64 * 1024;
/// Four of the largest pages that there can be.
const MAX_BYTES_HELD: usize = 128 << 20;

pub(super) struct LargeAnswers(Arc<Semaphore>);

/// Its room is given back once the last byte has been written, or the connection has closed.
struct Held {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl LargeAnswers {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_BYTES_HELD)))
    }

    pub(super) async fn hold(&self, response: Response) -> ApiResult<Response> {
        let Some(size) = response
            .body()
            .size_hint()
            .exact()
            .filter(|size| *size > LARGE_BYTES)
        else {
            return Ok(response);
        };
        let room = Arc::clone(&self.0)
            .try_acquire_many_owned(size.min(MAX_BYTES_HELD as u64) as u32)
            .map_err(|_| {
                ApiError::unavailable(
                    "overloaded",
                    "too many large answers are being read",
                    Duration::from_secs(1),
                )
            })?;
        let (head, body) = response.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX)
            .await
            .map_err(ApiError::internal)?;
        Ok(Response::from_parts(
            head,
            Bytes::from_owner(Held { bytes, _room: room }).into(),
        ))
    }
}
