//! `/actuator/refresh`: reads the configuration again.

use axum::extract::State;
use axum::routing::post;
use gmap_core::config::{Config, Refresh};
use gmap_core::report::{Endpoints, Tone};
use gmap_core::{ApiError, ApiResult, Core};
use gmap_http::extract::Json;

use crate::monitor::Feed;

pub(crate) fn add_route(endpoints: &mut Endpoints, core: &Core, feed: &Feed) {
    endpoints.add(
        "POST",
        "refresh",
        post(refresh).with_state((core.config.clone(), feed.clone())),
    );
}

async fn refresh(State((config, feed)): State<(Config, Feed)>) -> ApiResult<Json<Refresh>> {
    let refresh = tokio::task::spawn_blocking(move || config.refresh())
        .await
        .map_err(ApiError::internal)?;
    let refresh =
        refresh.map_err(|error| ApiError::invalid(format!("nothing was changed: {error}")))?;
    let news = format!(
        "Configuration read again; settings changed: {}",
        refresh.changed.len()
    );
    tracing::info!("{news}");
    feed.tell(Tone::Neutral, news);
    feed.follow_new_policies();
    Ok(Json(refresh))
}
