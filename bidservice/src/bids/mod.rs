//! Bids.

mod create;
mod idempotency;
mod model;
mod pending;
mod routes;
mod store;

use std::time::Duration;

use gmap_common::config::{ConfigError, Section};
use gmap_common::jobs::{Jobs, Schedule};

pub(crate) use create::OUTCOMES;
pub(crate) use routes::routes;
pub(crate) use store::largest_backlogs;

use crate::AppState;

pub(crate) struct BidSettings {
    max_pending: i64,
    keep_keys: Duration,
}

impl BidSettings {
    pub(crate) fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.bids");
        Ok(Self {
            max_pending: section.within("maxPending", 50_000, 0..=100_000_000)?,
            keep_keys: section.get("keepKeys", Duration::from_secs(24 * 3600))?,
        })
    }
}

pub(crate) fn register_jobs(jobs: &mut Jobs, state: &AppState) -> Result<(), ConfigError> {
    jobs.register(state.clone(), pending::check_pending_bids);
    jobs.register(state.clone(), idempotency::purge_keys);
    let schedule = Schedule::FixedRate {
        rate: Duration::from_secs(600),
        initial_delay: Duration::from_secs(60),
    };
    jobs.schedule(&idempotency::PurgeKeys {}, schedule)
}
