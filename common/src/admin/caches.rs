//! `/actuator/caches`: Spring's routes, and those for one entry.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};

use super::{Parts, Shared, State};
use crate::extract::{Json, Path};
use crate::input::Name;
use crate::{ApiError, ApiResult};

const MANAGER: &str = "cacheManager";

pub trait Cache: Send + Sync + 'static {
    /// Where it keeps its entries.
    fn target(&self) -> &'static str;

    fn statistics(&self) -> BoxFuture<'_, ApiResult<Vec<(&'static str, u64)>>>;

    fn entry<'c>(&'c self, key: &'c str) -> BoxFuture<'c, ApiResult<Option<Value>>>;

    /// Evicts one entry, or with `None` all.
    fn evict<'c>(&'c self, key: Option<&'c str>) -> BoxFuture<'c, ApiResult<()>>;
}

pub(super) fn routes() -> Router<Shared> {
    Router::new()
        .route("/actuator/caches", get(list_caches).delete(clear_all))
        .route(
            "/actuator/caches/{name}",
            get(find_cache).delete(clear_cache),
        )
        .route(
            "/actuator/caches/{name}/{key}",
            get(find_entry).delete(evict_entry),
        )
}

fn named<'p>(parts: &'p Parts, name: &str) -> ApiResult<&'p Arc<dyn Cache>> {
    parts
        .added
        .caches
        .get(name)
        .ok_or_else(|| ApiError::not_found("no-such-cache", "there is no cache of this name"))
}

async fn describe(cache: &dyn Cache) -> Value {
    let statistics = cache.statistics().await.ok().map(Value::from_iter);
    json!({ "target": cache.target(), "statistics": statistics })
}

async fn list_caches(parts: State) -> Json<Value> {
    let mut caches = Map::new();
    for (name, cache) in &parts.added.caches {
        caches.insert((*name).to_owned(), describe(&**cache).await);
    }
    Json(json!({ "cacheManagers": { MANAGER: { "caches": caches } } }))
}

async fn find_cache(parts: State, Path(name): Path<String>) -> ApiResult<Json<Value>> {
    let mut cache = describe(&**named(&parts, &name)?).await;
    (cache["name"], cache["cacheManager"]) = (name.into(), MANAGER.into());
    Ok(Json(cache))
}

async fn find_entry(
    parts: State,
    Path((name, key)): Path<(String, Name)>,
) -> ApiResult<Json<Value>> {
    let entry = named(&parts, &name)?.entry(&key).await?;
    entry
        .map(Json)
        .ok_or_else(|| ApiError::not_found("no-such-entry", "the cache has no entry with this key"))
}

async fn clear_all(parts: State) -> ApiResult<StatusCode> {
    for cache in parts.added.caches.values() {
        cache.evict(None).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn clear_cache(parts: State, Path(name): Path<String>) -> ApiResult<StatusCode> {
    named(&parts, &name)?
        .evict(None)
        .await
        .and(Ok(StatusCode::NO_CONTENT))
}

async fn evict_entry(
    parts: State,
    Path((name, key)): Path<(String, Name)>,
) -> ApiResult<StatusCode> {
    named(&parts, &name)?
        .evict(Some(&key))
        .await
        .and(Ok(StatusCode::NO_CONTENT))
}
