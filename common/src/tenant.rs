//! The tenant as it travels between services, and the two answers about one that all of them give.

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use gmap_core::ApiError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The problem type by which userservice says that a tenant does not exist.
pub const TENANT_NOT_FOUND: &str = "tenant-not-found";
/// The problem type for a tenant that may have nothing new.
pub const TENANT_LOCKED: &str = "tenant-locked";

/// An organization that users and bids belong to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(feature = "postgres", derive(sqlx::FromRow))]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// userservice's own number for it.
    pub id: i64,
    /// The name by which clients refer to it.
    pub tenant_id: String,
    /// Its name for people.
    pub organization_name: Option<String>,
    /// Free text, such as a region.
    pub realm: Option<String>,
    /// Free text.
    pub tenant_config: Option<String>,
    /// A locked tenant gets no new users or bids.
    pub locked: bool,
    /// Counts its updates.
    #[serde(default)]
    pub version: i64,
    /// When it was created.
    #[serde(default)]
    pub time_created: DateTime<Utc>,
    /// When it was last changed.
    #[serde(default)]
    pub time_updated: DateTime<Utc>,
}

/// 404, for a tenant that does not exist.
pub fn not_found(tenant_id: &str) -> ApiError {
    ApiError::not_found(
        TENANT_NOT_FOUND,
        format!("there is no tenant with the tenantId `{tenant_id}`"),
    )
}

/// 403, for a tenant that is locked.
pub fn locked(tenant_id: &str) -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        TENANT_LOCKED,
        format!("the tenant `{tenant_id}` is locked"),
    )
}
