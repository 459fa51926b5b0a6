//! Bids, and the guarded lookup of their tenants.
//!
//! This crate is internal to GMAP.

mod bids;
mod monitor;
mod tenant_lookup;

use gmap_common::config::ConfigError;
use gmap_common::{App, Service};
use utoipa_axum::router::OpenApiRouter;

pub const SERVICE: Service = Service {
    name: "bidservice",
    config: include_str!("../application.yml"),
    migrations: || sqlx::migrate!(),
    build,
};

fn build(app: &mut App) -> Result<OpenApiRouter, ConfigError> {
    let tenants = tenant_lookup::build(app)?;
    monitor::register(app)?;
    bids::build(app, tenants)
}
