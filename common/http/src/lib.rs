//! The HTTP server and the HTTP client, neither of which imports the other, OpenID Connect
//! on top of both, and the types that read a request.
//!
//! This crate is internal to GMAP. Use it through `gmap-common`.
#![warn(missing_docs)]

pub mod caller;
pub mod client;
pub mod extract;
pub mod input;
pub mod oidc;
pub mod page;
mod path_step;
pub mod server;
mod spelling;
