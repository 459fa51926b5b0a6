//! The buckets of a timer's histogram: the usual ones, and those of Spring's `slo` keys.

use std::time::Duration;

use crate::config::{ConfigError, Section, TIMEOUTS};

const USUAL: [f64; 12] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0,
];
const MAX_ADDED: usize = 50;

/// Their upper bounds in seconds, lowest first.
pub(super) fn read(root: &Section<'_>, meter: &str) -> Result<Vec<f64>, ConfigError> {
    let slo = root.section("management.metrics.distribution.slo");
    let added = slo.list::<Duration>(meter, inherited(&slo, meter)?)?;
    if added.len() > MAX_ADDED || !added.iter().all(|time| TIMEOUTS.contains(time)) {
        return Err(slo.error(
            meter,
            format!("at most {MAX_ADDED} times, each from 1ms to 24h"),
        ));
    }
    // Through whole microseconds, so that 800ms is written as 0.8.
    let added = added.iter().map(|time| time.as_micros() as f64 / 1e6);
    let mut bounds: Vec<_> = added.chain(USUAL).collect();
    bounds.sort_by(f64::total_cmp);
    bounds.dedup();
    Ok(bounds)
}

/// As in Spring, the longest start of the meter's name counts, and `all` comes last.
fn inherited(slo: &Section<'_>, meter: &str) -> Result<Vec<Duration>, ConfigError> {
    let starts = meter.rmatch_indices('.').map(|(dot, _)| &meter[..dot]);
    for name in [meter].into_iter().chain(starts).chain(["all"]) {
        for key in [format!("[{name}]"), name.to_owned()] {
            if let Some(found) = slo.find_list(&key)? {
                return Ok(found.value);
            }
        }
    }
    Ok(Vec::new())
}
