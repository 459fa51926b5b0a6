//! Keeps a page on another site from changing anything through a visitor's browser, unless
//! `gmap.server.corsOrigins` names that site.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::uri::Authority;
use gmap_core::{ApiError, ApiResult};
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Any, CorsLayer};

use super::headers::header;
use super::settings::ServerSettings;

pub(super) fn cors(settings: &Arc<ServerSettings>) -> CorsLayer {
    let settings = Arc::clone(settings);
    let origins = AllowOrigin::predicate(move |origin, request| {
        origin
            .to_str()
            .is_ok_and(|origin| is_invited(&settings, origin, request.uri.path()))
    });
    CorsLayer::new()
        .allow_origin(origins)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(Any)
        .max_age(Duration::from_secs(600))
}

/// No other site is ever invited to the actuator or the monitor.
fn is_invited(settings: &ServerSettings, origin: &str, path: &str) -> bool {
    let path = path.strip_prefix(&settings.context_path).unwrap_or(path);
    let is_admin = path.starts_with("/actuator") || path.starts_with("/admin/monitor");
    !is_admin
        && settings
            .cors_origins
            .iter()
            .any(|invited| invited == "*" || invited == origin)
}

/// Browsers send `Origin` with every write, and other clients do not.
pub(super) fn refuse(request: &Request, settings: &ServerSettings) -> ApiResult<()> {
    let origin = header(request, "origin");
    let site = header(request, "sec-fetch-site");
    let is_from_a_browser = origin.is_some() || site.is_some();
    if request.method().is_safe() || !is_from_a_browser {
        return Ok(());
    }
    if origin.is_some_and(|origin| is_invited(settings, origin, request.uri().path())) {
        return Ok(());
    }

    let forbidden = |detail| Err(ApiError::new(StatusCode::FORBIDDEN, "cross-site", detail));
    let host = header(request, "host").unwrap_or_default();
    let is_same_origin = match site {
        Some(site) => matches!(site, "same-origin" | "none"),
        None => origin
            .and_then(|origin| origin.split_once("://"))
            .is_some_and(|(_, from)| from.eq_ignore_ascii_case(host)),
    };
    if !is_same_origin {
        return forbidden("Origin: a page on another site may not change anything");
    }
    if !is_our_name(host, &settings.allowed_hosts) {
        return forbidden(
            "Host: to change things from a browser under this name, add it to gmap.server.allowedHosts",
        );
    }
    Ok(())
}

/// Another site can point its own name at this address, and then counts as the same origin.
fn is_our_name(host: &str, allowed_hosts: &[String]) -> bool {
    let name = host
        .parse::<Authority>()
        .map(|host| host.host().to_lowercase())
        .unwrap_or_default();
    let is_local = !name.contains('.')
        || name.parse::<IpAddr>().is_ok()
        || name.ends_with(".localhost")
        || name.ends_with(".local");
    is_local
        || allowed_hosts
            .iter()
            .any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(&name))
}
