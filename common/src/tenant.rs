//! The tenant as it travels between services, and the two answers about one that all of them give.

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ApiError;

/// The problem type by which userservice says that a tenant does not exist.
pub const TENANT_NOT_FOUND: &str = "tenant-not-found";
pub const TENANT_LOCKED: &str = "tenant-locked";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    pub id: i64,
    pub tenant_id: String,
    pub organization_name: Option<String>,
    pub realm: Option<String>,
    pub tenant_config: Option<String>,
    /// A locked tenant gets no new users or bids.
    pub locked: bool,
    #[serde(default)]
    pub version: i64,
    #[serde(default)]
    pub time_created: DateTime<Utc>,
    #[serde(default)]
    pub time_updated: DateTime<Utc>,
}

pub fn not_found(tenant_id: &str) -> ApiError {
    ApiError::not_found(
        TENANT_NOT_FOUND,
        format!("there is no tenant with the tenantId `{tenant_id}`"),
    )
}

pub fn locked(tenant_id: &str) -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        TENANT_LOCKED,
        format!("the tenant `{tenant_id}` is locked"),
    )
}
