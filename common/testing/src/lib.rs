//! For tests: a client, a stub for what a service calls, and a real Postgres.
//!
//! This crate is internal to GMAP. Use it through `gmap-common`.
#![warn(missing_docs)]
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test helper fails its test"
)]

mod database;
mod http;
mod issuer;
mod poll;
mod stub;

pub use database::{TestDatabase, TestServer};
pub use http::{Api, TestRequest, TestResponse};
pub use issuer::TestIssuer;
pub use poll::{eventually, until};
pub use stub::{Seen, Stub};
