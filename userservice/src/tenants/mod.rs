//! Tenants: the organizations that users and bids belong to.

mod model;
mod routes;
mod store;

pub(crate) use routes::routes;
pub(crate) use store::find_all;
