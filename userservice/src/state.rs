//! What the routes work with.

use gmap_common::database::Database;
use gmap_common::server::Throttle;

#[derive(Clone)]
pub(crate) struct AppState {
    pub(crate) database: Database,
    pub(crate) throttle: Throttle,
}
