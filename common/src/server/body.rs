//! Reads a request's body whole before it counts as in flight, so that slow senders shed nobody.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use http_body_util::BodyExt;

use super::Server;
use super::read_budget::Account;
use crate::{ApiError, ApiResult};

pub(super) const MAX_BYTES: usize = 1 << 20;
/// A client that is still sending would see a reset rather than the 413, so this much is read first.
const MAX_DISCARDED_BYTES: usize = 32 << 20;

pub(super) async fn buffer(server: &Server, request: Request) -> ApiResult<Request> {
    if request.body().is_end_stream() {
        return Ok(request);
    }
    let (head, body) = request.into_parts();
    if head.headers.contains_key(header::EXPECT) && body.size_hint().lower() > MAX_BYTES as u64 {
        return Err(too_large());
    }
    let too_slow = |_| {
        ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            "request-timeout",
            "body: it did not arrive in time",
        )
    };
    let bytes = tokio::time::timeout(server.settings.slow_client_timeout, read(body))
        .await
        .map_err(too_slow)??;
    if let Some(account) = head.extensions.get::<Arc<Account>>() {
        account.note_arrival();
    }
    Ok(Request::from_parts(head, bytes.into()))
}

async fn read(mut body: Body) -> ApiResult<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut length = 0;
    while length <= MAX_DISCARDED_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame =
            frame.map_err(|_| ApiError::invalid("body: it was cut short or is badly framed"))?;
        let Some(data) = frame.data_ref() else {
            continue;
        };
        length += data.len();
        if length <= MAX_BYTES {
            bytes.extend_from_slice(data);
        }
    }
    if length > MAX_BYTES {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

fn too_large() -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "body-too-large",
        "body: must be at most 1 MiB",
    )
}
