//! Recent events in plain words.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use gmap_resilience::{CircuitBreaker, CircuitBreakerEvent, CircuitState, Retry, RetryEvent};
use parking_lot::Mutex;
use serde::Serialize;

use super::Tone;
use crate::admin::Parts;
use crate::config::Property;

const KEPT: usize = 100;
/// A line that repeats one this recent is counted on it, so that a flood cannot bury other news.
const REPEAT_WITHIN_MS: i64 = 15_000;

#[derive(Default)]
pub(in crate::admin) struct Feed {
    lines: Mutex<VecDeque<Line>>,
    /// Breakers' state changes, for the charts.
    marks: Mutex<VecDeque<Line>>,
    followed: Mutex<HashSet<(&'static str, String)>>,
}

#[derive(Clone, Serialize)]
pub(super) struct Line {
    at: i64,
    tone: Tone,
    text: String,
    times: u64,
}

impl Feed {
    pub(in crate::admin) fn tell(&self, tone: Tone, text: String) {
        keep(&mut self.lines.lock(), tone, text);
    }

    /// Like `tell`, for what may happen many times a second. Lines are alike up to their semicolon.
    fn tell_often(&self, tone: Tone, text: String) {
        let (mut lines, now) = (self.lines.lock(), chrono::Utc::now().timestamp_millis());
        let mut recent = lines
            .iter_mut()
            .rev()
            .take_while(|line| now - line.at < REPEAT_WITHIN_MS);
        match recent.find(|line| line.text.split(';').next() == text.split(';').next()) {
            Some(line) => line.times += 1,
            None => keep(&mut lines, tone, text),
        }
    }

    /// Newest first.
    pub(super) fn lines(&self) -> Vec<Line> {
        self.lines.lock().iter().rev().cloned().collect()
    }

    pub(super) fn marks(&self) -> Vec<Line> {
        self.marks.lock().iter().cloned().collect()
    }
}

fn keep(lines: &mut VecDeque<Line>, tone: Tone, text: String) {
    if lines.len() == KEPT {
        lines.pop_front();
    }
    lines.push_back(Line {
        at: chrono::Utc::now().timestamp_millis(),
        tone,
        text,
        times: 1,
    });
}

/// Has the feed tell of each breaker and retry that it does not follow yet.
pub(in crate::admin) fn follow_policies(parts: &Parts) {
    let (feed, registry) = (&parts.monitor.feed, parts.config.policies());
    let is_new = |kind, name: &str| feed.followed.lock().insert((kind, name.to_owned()));
    for breaker in registry
        .circuit_breakers()
        .into_iter()
        .filter(|breaker| is_new("breaker", breaker.name()))
    {
        let feed = Arc::clone(feed);
        let purpose = parts.added.purposes.get(breaker.name()).copied();
        let mut on_the_path = parts.clients.iter().filter_map(|client| client.breaker());
        let is_charted = on_the_path.any(|other| other.name() == breaker.name());
        parts.tasks.spawn_now("monitor-breaker", move || {
            follow_breaker(Arc::clone(&feed), breaker.clone(), purpose, is_charted)
        });
    }
    for retry in registry
        .retries()
        .into_iter()
        .filter(|retry| is_new("retry", retry.name()))
    {
        let feed = Arc::clone(feed);
        parts.tasks.spawn_now("monitor-retry", move || {
            follow_retry(Arc::clone(&feed), retry.clone())
        });
    }
}

async fn follow_breaker<E>(
    feed: Arc<Feed>,
    breaker: CircuitBreaker,
    purpose: Option<&str>,
    is_charted: bool,
) -> Result<(), E> {
    let purpose = purpose
        .map(|guards| format!(", which guards {guards},"))
        .unwrap_or_default();
    let mut transitions = breaker.transitions();
    while let Some(event) = transitions.next().await {
        let CircuitBreakerEvent::StateTransition { to, .. } = event.kind else {
            continue;
        };
        let (tone, word) = state_in_words(to);
        let meaning = match (to, breaker.metrics().open_for) {
            (CircuitState::Open, Some(wait)) => format!("calls are refused for {}", rounded(wait)),
            (CircuitState::Open | CircuitState::ForcedOpen, _) => "calls are refused".to_owned(),
            (CircuitState::HalfOpen, _) => "trial calls will decide".to_owned(),
            _ => "calls go through".to_owned(),
        };
        feed.tell(
            tone,
            format!("Breaker {}{purpose} is {word}: {meaning}", event.name),
        );
        if is_charted {
            keep(&mut feed.marks.lock(), tone, word.to_owned());
        }
    }
    Ok(())
}

async fn follow_retry<E>(feed: Arc<Feed>, retry: Retry) -> Result<(), E> {
    let mut events = retry.events().subscribe();
    while let Some(event) = events.next().await {
        let most = retry.config().max_attempts;
        let failed = |attempt, error: &str| {
            format!(
                "Attempt {attempt} of {most} failed: {}",
                error.split_once(": ").map_or(error, |(_, message)| message)
            )
        };
        match event.kind {
            RetryEvent::Retry {
                attempts,
                wait,
                error,
                ..
            } => {
                feed.tell_often(
                    Tone::Warning,
                    format!("{}; next in {}", failed(attempts, &error), rounded(wait)),
                );
            }
            RetryEvent::Error {
                attempts, error, ..
            } => feed.tell_often(
                Tone::Bad,
                format!("{}, so it gave up", failed(attempts, &error)),
            ),
            RetryEvent::Success { attempts, .. } => feed.tell_often(
                Tone::Good,
                format!("Attempt {} of {most} succeeded", attempts + 1),
            ),
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn state_in_words(state: CircuitState) -> (Tone, &'static str) {
    match state {
        CircuitState::Closed => (Tone::Good, "closed"),
        CircuitState::Open => (Tone::Bad, "open"),
        CircuitState::HalfOpen => (Tone::Warning, "half-open"),
        CircuitState::ForcedOpen => (Tone::Bad, "forced open"),
        CircuitState::Disabled => (Tone::Neutral, "disabled"),
        _ => (Tone::Neutral, "only counting"),
    }
}

pub(super) fn rounded(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..2000 => Duration::from_millis(millis as u64).show(),
        _ => format!("{:.0}s", time.as_secs_f64()),
    }
}
