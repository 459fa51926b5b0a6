//! The keys under `gmap.jobs`.

use std::time::Duration;

use gmap_resilience::Backoff;

use gmap_core::config::{ConfigError, Section, TIMEOUTS};

/// The keys under `gmap.jobs`.
#[derive(Debug, Clone, Copy)]
pub struct JobSettings {
    /// Of one run.
    pub timeout: Duration,
    pub(super) concurrency: usize,
    pub(super) attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) keep_dead_letters: Duration,
}

impl JobSettings {
    /// Reads them from the root section.
    pub fn read(root: &Section<'_>) -> Result<Self, ConfigError> {
        let section = root.section("gmap.jobs");
        let first_wait = section.within("backoff", Duration::from_secs(1), TIMEOUTS)?;
        let mut backoff = Backoff::exponential(first_wait, 2.0);
        backoff.max_wait = Some(section.within("maxBackoff", Duration::from_secs(30), TIMEOUTS)?);
        Ok(Self {
            timeout: section.within("timeout", Duration::from_secs(60), TIMEOUTS)?,
            concurrency: section.within("concurrency", 4, 1..=256)?,
            attempts: section.within("attempts", 3, 1..=1000)?,
            backoff,
            keep_dead_letters: section
                .get("keepDeadLetters", Duration::from_secs(7 * 24 * 3600))?,
        })
    }
}
