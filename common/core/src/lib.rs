//! What all parts of a service share: configuration, deadlines, errors, tasks and telemetry, and
//! the way in which a part reports its health and its panels.
//!
//! This crate is internal to GMAP. Use it through `gmap-common`.
#![warn(missing_docs)]

pub mod config;
pub mod context;
pub mod error;
pub mod faults;
pub mod in_flight;
pub mod lifecycle;
mod process;
pub mod report;
pub mod tasks;
pub mod telemetry;
pub mod tls;

pub use error::{ApiError, ApiResult};
pub use process::{Core, Role};
