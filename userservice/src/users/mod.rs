//! Users, each of one tenant.

mod model;
mod routes;
mod store;

pub(crate) use routes::routes;
