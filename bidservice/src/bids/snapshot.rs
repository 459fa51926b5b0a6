//! A tenant as it is stored with a bid. A long `tenantConfig` is stored once, and named by its hash.

use std::collections::BTreeMap;

use gmap_common::tenant::Tenant;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sqlx::types::Json;
use sqlx::{PgConnection, Result};

/// A shorter one costs about as much as its hash.
const LONG_BYTES: usize = 128;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Snapshot {
    #[serde(flatten)]
    tenant: Tenant,
    #[serde(skip_serializing_if = "Option::is_none")]
    config_hash: Option<String>,
}

/// The long configs of some snapshots, with their hashes.
#[derive(Default)]
pub(super) struct Configs(BTreeMap<String, String>);

impl Configs {
    pub(super) fn snapshot(&mut self, tenant: &Tenant) -> Json<Snapshot> {
        let mut tenant = tenant.clone();
        let long = tenant
            .tenant_config
            .take_if(|config| config.len() > LONG_BYTES);
        let config_hash = long.map(|config| {
            self.0
                .entry(config)
                .or_insert_with_key(|config| hash(config))
                .clone()
        });
        Json(Snapshot {
            tenant,
            config_hash,
        })
    }

    /// To be done before the snapshots are stored, so that none ever lacks its config.
    pub(super) async fn store(&self, db: &mut PgConnection) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        sqlx::query("INSERT INTO tenant_configs SELECT * FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING")
            .bind(Vec::from_iter(self.0.values().map(String::as_str)))
            .bind(Vec::from_iter(self.0.keys().map(String::as_str)))
            .execute(db)
            .await
            .map(drop)
    }
}

fn hash(config: &str) -> String {
    Sha256::digest(config)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
