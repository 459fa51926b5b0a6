//! Bids, and the guarded lookup of their tenants.
//!
//! This crate is internal to GMAP.

mod bids;
mod monitor;
mod tenant_lookup;

use gmap_common::config::{ConfigError, Live};
use gmap_common::database::Database;
use gmap_common::server::Throttle;
use gmap_common::{App, Service};
use utoipa_axum::router::OpenApiRouter;

use bids::BidSettings;
use tenant_lookup::TenantLookup;

pub const SERVICE: Service = Service {
    name: "bidservice",
    config: include_str!("../application.yml"),
    migrations: || sqlx::migrate!(),
    build,
};

#[derive(Clone)]
struct AppState {
    database: Database,
    throttle: Throttle,
    tenants: TenantLookup,
    settings: Live<BidSettings>,
}

fn build(app: &mut App) -> Result<OpenApiRouter, ConfigError> {
    let state = AppState {
        database: app.database.clone(),
        throttle: app.throttle.clone(),
        tenants: TenantLookup::new(app)?,
        settings: app.config.live(BidSettings::read)?,
    };
    bids::register_jobs(app.jobs(), &state)?;
    monitor::register(app)?;
    Ok(bids::routes().with_state(state))
}
