//! Runs a scenario in virtual time, through the real policies and the drills' own engine.

mod fleet;
mod guards;

use std::sync::Arc;

use anyhow::{Result, ensure};

pub use self::guards::{Guards, loader};

use self::fleet::Fleet;
use crate::engine::{self, Client, Recorder};
use crate::record::{Answer, Labels, Record};
use crate::{Outcome, Scenario};

const LABELS: Labels = &[
    (Answer::Success, "succeeded"),
    (Answer::Fallback, "fallback"),
    (Answer::Refused, "refused"),
    (Answer::Error, "failed"),
    (Answer::Unanswered, "unanswered"),
];
/// Requests times attempts, which is what takes the time.
const MAX_CALLS: f64 = 2e8;

/// The same `seed` gives the same outcome.
pub fn simulate(scenario: &Scenario, guards: &Guards, seed: u64) -> Result<Outcome> {
    let mut outcome = scenario.judge(record(scenario, guards, seed)?);
    let names = scenario.parts.dependencies.keys();
    let pipelines: Vec<_> = names
        .zip(guards.pipelines())
        .map(|(name, pipeline)| format!("{name}: {pipeline}"))
        .collect();
    outcome.pipeline = pipelines.join("; ");
    outcome.settings = guards.values();
    Ok(outcome)
}

pub(crate) fn record(scenario: &Scenario, guards: &Guards, seed: u64) -> Result<Record> {
    let file = scenario.file.display();
    ensure!(
        most_calls(scenario, guards) <= MAX_CALLS,
        "{file}: with every attempt made, that is over 200 million calls"
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()?;
    // The policies draw their jitter from this thread's generator.
    fastrand::seed(seed.rotate_left(32) ^ 0x5eed);
    let record = runtime.block_on(async {
        let mut record = scenario.blank_record(LABELS);
        record.breaker = Some(Vec::new());
        let recorder = Recorder::new(record);
        let fleet = Arc::new(Fleet::new(scenario, guards, &recorder, seed));
        fleet.watch_breakers();
        engine::run(&recorder, vec![scenario.stream(seed)], &fleet, &mut &*fleet)
            .await?
            .drain()
            .await;
        anyhow::Ok(recorder.finish())
    })?;
    let limit = Fleet::MAX_IN_FLIGHT;
    ensure!(
        record.late == 0,
        "{file}: over {limit} requests wait at once; give the calls a timeout, or lower the rate"
    );
    Ok(record)
}

fn most_calls(scenario: &Scenario, guards: &Guards) -> f64 {
    let attempts_of = |pipeline: &gmap_resilience::Pipeline| {
        let retry = pipeline.policies().iter().find_map(|policy| match policy {
            gmap_resilience::Policy::Retry(retry) => Some(retry.config().max_attempts),
            _ => None,
        });
        f64::from(retry.unwrap_or(1))
    };
    scenario.parts.requests() * guards.pipelines().iter().map(attempts_of).sum::<f64>()
}
