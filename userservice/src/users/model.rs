use chrono::{DateTime, Utc};
use gmap_common::input::{Id, Key, ShortText, named, object};
use gmap_common::tenant::Tenant;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The columns that a tenant has too are renamed, since both are read in one row.
#[derive(Serialize, ToSchema, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub(super) struct User {
    #[sqlx(rename = "user_id")]
    pub(super) id: i64,
    userid: String,
    name: Option<String>,
    email: Option<String>,
    #[sqlx(flatten)]
    pub(super) tenant: Tenant,
    #[sqlx(rename = "user_version")]
    version: i64,
    #[sqlx(rename = "user_created")]
    time_created: DateTime<Utc>,
    #[sqlx(rename = "user_updated")]
    time_updated: DateTime<Utc>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TenantReference {
    pub(super) tenant_id: Key,
}

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({
    "userid": "grace",
    "name": "Grace",
    "email": "grace@example.com",
    "tenant": { "tenantId": "acme" },
}))]
pub(super) struct NewUser {
    pub(super) userid: Key,
    pub(super) name: Option<ShortText>,
    pub(super) email: Option<ShortText>,
    #[serde(deserialize_with = "object")]
    pub(super) tenant: TenantReference,
}

/// Changes the fields that it names; `null` clears one.
#[derive(Deserialize, ToSchema)]
#[schema(example = json!({ "userid": "grace", "email": "grace@acme.example", "tenant": { "tenantId": "acme" } }))]
pub(super) struct UserUpdate {
    pub(super) userid: Key,
    #[serde(default, deserialize_with = "named")]
    pub(super) name: Option<Option<ShortText>>,
    #[serde(default, deserialize_with = "named")]
    pub(super) email: Option<Option<ShortText>>,
    #[serde(deserialize_with = "object")]
    pub(super) tenant: TenantReference,
    /// If sent, it must be the stored one.
    pub(super) version: Option<Id>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct UserFilter {
    pub(super) tenant_id: Option<Key>,
}
