use gmap_common::input::{Id, Key, LongText, ShortText, named};
use serde::Deserialize;
use utoipa::ToSchema;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "tenantId": "acme",
    "organizationName": "Acme",
    "realm": "eu",
    "tenantConfig": "",
    "locked": false,
}))]
pub(super) struct NewTenant {
    pub(super) tenant_id: Key,
    pub(super) organization_name: Option<ShortText>,
    pub(super) realm: Option<ShortText>,
    pub(super) tenant_config: Option<LongText>,
    pub(super) locked: Option<bool>,
}

/// Changes the fields that it names; `null` clears one.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({ "tenantId": "acme", "organizationName": "Acme Corporation" }))]
pub(super) struct TenantUpdate {
    pub(super) tenant_id: Key,
    #[serde(default, deserialize_with = "named")]
    pub(super) organization_name: Option<Option<ShortText>>,
    #[serde(default, deserialize_with = "named")]
    pub(super) realm: Option<Option<ShortText>>,
    #[serde(default, deserialize_with = "named")]
    pub(super) tenant_config: Option<Option<LongText>>,
    #[serde(default, deserialize_with = "named")]
    #[schema(nullable = false)]
    pub(super) locked: Option<bool>,
    /// If sent, it must be the stored one.
    pub(super) version: Option<Id>,
}
