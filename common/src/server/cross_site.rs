//! Keeps a page on another site from changing anything through a visitor's browser.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::uri::Authority;

use super::edge::header;
use crate::{ApiError, ApiResult};

/// Browsers send `Origin` with every write, and other clients do not.
pub(super) fn refuse(request: &Request, allowed_hosts: &[String]) -> ApiResult<()> {
    let (origin, site) = (header(request, "origin"), header(request, "sec-fetch-site"));
    if request.method().is_safe() || (origin.is_none() && site.is_none()) {
        return Ok(());
    }
    let forbidden = |detail| Err(ApiError::new(StatusCode::FORBIDDEN, "cross-site", detail));
    let host = header(request, "host").unwrap_or_default();
    let same_origin = match site {
        Some(site) => matches!(site, "same-origin" | "none"),
        None => origin
            .and_then(|origin| origin.split_once("://"))
            .is_some_and(|(_, from)| from.eq_ignore_ascii_case(host)),
    };
    if !same_origin {
        return forbidden("Origin: a page on another site may not change anything");
    }
    // Another site can point its own name at this address, and then counts as the same origin.
    let name = host
        .parse::<Authority>()
        .map(|host| host.host().to_lowercase())
        .unwrap_or_default();
    let is_local = !name.contains('.')
        || name.parse::<IpAddr>().is_ok()
        || [".localhost", ".local"]
            .iter()
            .any(|suffix| name.ends_with(suffix));
    if is_local
        || allowed_hosts
            .iter()
            .any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(&name))
    {
        return Ok(());
    }
    forbidden(
        "Host: to change things from a browser under this name, add it to gmap.server.allowedHosts",
    )
}
