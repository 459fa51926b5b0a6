//! Reads a request's body whole before it counts as in flight, so that slow senders shed nobody.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use gmap_core::{ApiError, ApiResult};
use http_body_util::BodyExt;

use super::read_budget::Account;
use super::settings::ServerSettings;

/// A client that is still sending would see a reset rather than the 413, so this much more is read.
const MAX_DISCARDED_BYTES: usize = 32 << 20;

pub(super) async fn buffer(settings: &ServerSettings, request: Request) -> ApiResult<Request> {
    if request.body().is_end_stream() {
        return Ok(request);
    }
    let (head, body) = request.into_parts();
    let waits_for_leave = head.headers.contains_key(header::EXPECT);
    if waits_for_leave && body.size_hint().lower() > settings.max_body_bytes as u64 {
        return Err(too_large(settings));
    }
    let Ok(bytes) = tokio::time::timeout(settings.slow_client_timeout, read(settings, body)).await
    else {
        let detail = "body: it did not arrive in time";
        return Err(ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            "request-timeout",
            detail,
        ));
    };
    if let Some(account) = head.extensions.get::<Arc<Account>>() {
        account.note_arrival();
    }
    Ok(Request::from_parts(head, bytes?.into()))
}

async fn read(settings: &ServerSettings, mut body: Body) -> ApiResult<Vec<u8>> {
    let limit = settings.max_body_bytes;
    let mut bytes = Vec::new();
    let mut length = 0;
    while length <= limit + MAX_DISCARDED_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame =
            frame.map_err(|_| ApiError::invalid("body: it was cut short or is badly framed"))?;
        let Some(data) = frame.data_ref() else {
            continue;
        };
        length += data.len();
        if length <= limit {
            bytes.extend_from_slice(data);
        }
    }
    if length > limit {
        return Err(too_large(settings));
    }
    Ok(bytes)
}

fn too_large(settings: &ServerSettings) -> ApiError {
    let detail = format!("body: must be at most {}", settings.body_limit());
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body-too-large", detail)
}
