//! Finds a bid's tenant: from userservice through the policies, or else from a stored copy.
//!
//! No database connection is held while userservice is asked.

mod copies;
mod lookup;
mod refresh;
mod sharing;
mod store;

use gmap_common::App;
use gmap_common::config::ConfigError;

pub(crate) use copies::Asker;
pub(crate) use lookup::{LookupError, Source, TenantLookup};

/// Makes the lookup, and registers the jobs that look after its copies.
pub(crate) fn build(app: &mut App) -> Result<TenantLookup, ConfigError> {
    let lookup = TenantLookup::new(app)?;
    refresh::register(app.jobs(), &lookup)?;
    Ok(lookup)
}
