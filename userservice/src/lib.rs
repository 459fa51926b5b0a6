//! Tenants and their users.
//!
//! This crate is internal to GMAP.

mod tenants;
mod users;

use gmap_common::config::ConfigError;
use gmap_common::database::Database;
use gmap_common::server::Throttle;
use gmap_common::{App, Service};
use utoipa_axum::router::OpenApiRouter;

pub const SERVICE: Service = Service {
    name: "userservice",
    config: include_str!("../application.yml"),
    migrations: || sqlx::migrate!(),
    build,
};

#[derive(Clone)]
struct AppState {
    database: Database,
    throttle: Throttle,
}

fn build(app: &mut App) -> Result<OpenApiRouter, ConfigError> {
    let state = AppState {
        database: app.database.clone(),
        throttle: app.throttle.clone(),
    };
    Ok(tenants::routes().merge(users::routes()).with_state(state))
}
