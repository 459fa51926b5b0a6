//! What every GMAP service needs: server, client, errors, database and telemetry; and on top of
//! those, the admin routes and jobs. It holds no business rules.
//!
//! A service describes itself as a [`Service`], and gets its parts from an [`App`].
//!
//! This crate is internal to GMAP.

pub mod admin;
mod app;
pub mod client;
mod command_line;
pub mod config;
mod context;
pub mod database;
mod error;
pub mod extract;
mod faults;
mod in_flight;
pub mod input;
pub mod jobs;
pub mod page;
pub mod server;
mod service;
mod spelling;
pub mod tasks;
pub mod telemetry;
pub mod tenant;
#[cfg(feature = "testing")]
pub mod testing;

pub use app::App;
pub use error::{ApiError, ApiResult};
pub use service::{Inspection, Running, Service, shutdown_signal};
