//! What the routes work with.

use std::sync::Arc;

use gmap_common::database::{Batcher, Database};
use gmap_common::server::Throttle;
use gmap_common::tenant::Tenant;

#[derive(Clone)]
pub(crate) struct AppState {
    pub(crate) database: Database,
    pub(crate) throttle: Throttle,
    /// Reads a tenant by its `tenantId`.
    pub(crate) tenants: Arc<Batcher<String, Option<Tenant>>>,
}
