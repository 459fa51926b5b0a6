//! What a request's headers say about its id and its deadline.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use gmap_core::context::{Deadline, REQUEST_ID, TIMEOUT_MS};
use gmap_core::{ApiError, ApiResult};

const MAX_REQUEST_ID: usize = 200;

/// A value that is not text is there all the same, as `?`.
pub(super) fn header<'r>(request: &'r Request, name: &str) -> Option<&'r str> {
    request
        .headers()
        .get(name)
        .map(|value| value.to_str().unwrap_or("?"))
}

/// The caller's id if it is fit for a log, else a new one.
pub(super) fn request_id(request: &Request) -> Arc<str> {
    let theirs = request
        .headers()
        .get(REQUEST_ID)
        .and_then(|id| id.to_str().ok());
    let is_fit = |id: &&str| (1..=MAX_REQUEST_ID).contains(&id.len()) && !id.contains('\t');
    if let Some(id) = theirs.filter(is_fit) {
        return id.into();
    }
    let random = fastrand::u128(..).to_le_bytes();
    uuid::Builder::from_random_bytes(random)
        .into_uuid()
        .to_string()
        .into()
}

/// `budget` from now, or less if the caller asks for less.
pub(super) fn deadline(request: &Request, budget: Duration) -> ApiResult<Deadline> {
    let text = header(request, TIMEOUT_MS.as_str()).unwrap_or_default();
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(ApiError::invalid(
            "X-Timeout-Ms: must be a whole number of milliseconds",
        ));
    }
    match text.parse().map(Duration::from_millis) {
        Ok(asked) if asked < budget => Ok(Deadline {
            is_callers: true,
            ..Deadline::after(asked)
        }),
        _ => Ok(Deadline::after(budget)),
    }
}
