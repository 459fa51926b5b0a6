//! Replays behaviour recorded from Resilience4j; `fixtures/README.md` has the format.
#![cfg(test)]

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gmap_resilience::{CircuitState, Failure, FailureKind, Loader, Registry, Settings};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

#[derive(Deserialize)]
struct Trace {
    name: String,
    config: Value,
    steps: Vec<Step>,
}

#[derive(Debug, Deserialize)]
struct Step {
    op: String,
    id: Option<u64>,
    permitted: Option<bool>,
    outcome: Option<String>,
    ms: Option<u64>,
    #[serde(default)]
    late: bool,
    expect: (String, f32, f32, u64, u64, u64, u64),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RetryCase {
    name: String,
    config: Value,
    attempts: usize,
    min_waits_ms: Vec<u128>,
    max_waits_ms: Vec<u128>,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

fn lines<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let text =
        std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let cases: Vec<T> = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert!(!cases.is_empty(), "{} is empty", path.display());
    cases
}

/// JSON is YAML, so the recorded config takes the same way in as a user's file.
fn registry(section: &str, config: &Value) -> Registry {
    let yaml = format!("resilience4j.{section}.instances.it: {config}");
    Registry::new(
        Settings::from_properties(&Loader::new().yaml("trace", &yaml).load().unwrap()).unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn the_breaker_matches_every_recorded_step() {
    // Cargo runs tests in the package's folder; a relative path is meant from where it was typed.
    let typed_in = PathBuf::from(std::env::var_os("PWD").unwrap_or_default());
    let path = std::env::var_os("BREAKER_TRACES")
        .map_or(fixture("circuitbreaker.jsonl"), |path| typed_in.join(path));
    let traces: Vec<Trace> = lines(&path);
    let mut steps = 0;
    for trace in &traces {
        steps += replay(trace).await;
    }
    println!("{steps} steps of {} traces match", traces.len());
}

async fn replay(trace: &Trace) -> usize {
    let mut config = trace.config.clone();
    config["ignoreExceptions"] = "other".into();
    let breaker = registry("circuitbreaker", &config).circuit_breaker("it");
    let mut permits = HashMap::new();
    let steps: Vec<_> = trace.steps.iter().take_while(|step| !step.late).collect();
    for (number, step) in steps.iter().enumerate() {
        let place = format!("{}, step {number}: {step:?}", trace.name);
        match (step.op.as_str(), step.outcome.as_deref()) {
            ("acquire", _) => {
                let permit = breaker.try_acquire().ok();
                assert_eq!(Some(permit.is_some()), step.permitted, "{place}");
                permits.extend(permit.map(|permit| (step.id, permit)));
            }
            ("finish", Some("success")) => permits.remove(&step.id).unwrap().success(),
            ("finish", Some(outcome)) => {
                let kind = if outcome == "ignored" {
                    FailureKind::Other
                } else {
                    FailureKind::Io
                };
                permits
                    .remove(&step.id)
                    .unwrap()
                    .error(&Failure::new(kind, outcome));
            }
            ("release", _) => drop(permits.remove(&step.id).unwrap()),
            ("advance", _) => tokio::time::advance(Duration::from_millis(step.ms.unwrap())).await,
            ("force_open", _) => breaker.transition_to(CircuitState::ForcedOpen),
            ("disable", _) => breaker.transition_to(CircuitState::Disabled),
            ("metrics_only", _) => breaker.transition_to(CircuitState::MetricsOnly),
            ("close", _) => breaker.transition_to(CircuitState::Closed),
            ("reset", _) => breaker.reset(),
            _ => panic!("unknown operation at {place}"),
        }
        let seen = breaker.metrics();
        let (failure_rate, slow_rate) = (
            seen.failure_rate.unwrap_or(-1.0),
            seen.slow_call_rate.unwrap_or(-1.0),
        );
        let seen = (
            seen.state.to_string(),
            failure_rate,
            slow_rate,
            seen.buffered_calls,
            seen.failed_calls,
            seen.slow_calls,
            seen.not_permitted_calls,
        );
        assert_eq!(seen, step.expect, "{place}");
    }
    steps.len()
}

#[tokio::test(start_paused = true)]
async fn the_retry_makes_the_recorded_attempts_and_waits() {
    for case in lines::<RetryCase>(&fixture("retry.jsonl")) {
        let registry = registry("retry", &case.config);
        let mut starts = Vec::new();
        let always_failing = || {
            starts.push(Instant::now());
            async { Err::<(), _>("down") }
        };
        registry
            .pipeline("it")
            .unwrap()
            .run(always_failing)
            .await
            .unwrap_err();
        assert_eq!(starts.len(), case.attempts, "{}", case.name);

        let backoff = registry.retry("it").config().backoff;
        for (index, pair) in starts.windows(2).enumerate() {
            let recorded = case.min_waits_ms[index]..=case.max_waits_ms[index];
            let bounds = backoff.bounds(index as u32 + 1);
            assert_eq!(
                bounds.start().as_millis()..=bounds.end().as_millis(),
                recorded,
                "{}, wait {index}",
                case.name
            );
            assert!(
                recorded.contains(&(pair[1] - pair[0]).as_millis()),
                "{}, wait {index}",
                case.name
            );
        }
    }
}
