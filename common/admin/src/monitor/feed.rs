//! Recent events in plain words.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use gmap_core::Core;
use gmap_core::report::{Tone, breaker_in_words, rounded};
use gmap_core::tasks::TaskError;
use gmap_resilience::{
    CircuitBreaker, CircuitBreakerEvent, CircuitState, PolicyKind, Retry, RetryEvent,
};
use parking_lot::Mutex;
use serde::Serialize;

const KEPT: usize = 100;
/// A line that repeats one this recent is counted on it, so that a flood cannot bury other news.
const REPEAT_WITHIN_MS: i64 = 15_000;

#[derive(Clone)]
pub(crate) struct Feed(Arc<Shared>);

struct Shared {
    core: Core,
    /// What each breaker guards that no request goes through.
    background_breakers: BTreeMap<&'static str, &'static str>,
    lines: Mutex<VecDeque<Line>>,
    /// Breakers' state changes, for the charts.
    marks: Mutex<VecDeque<Line>>,
    followed: Mutex<HashSet<(PolicyKind, String)>>,
}

#[derive(Clone, Serialize)]
pub(super) struct Line {
    at: i64,
    tone: Tone,
    text: String,
    times: u64,
}

impl Feed {
    pub(crate) fn new(
        core: &Core,
        background_breakers: BTreeMap<&'static str, &'static str>,
    ) -> Self {
        let feed = Self(Arc::new(Shared {
            core: core.clone(),
            background_breakers,
            lines: Mutex::default(),
            marks: Mutex::default(),
            followed: Mutex::default(),
        }));
        feed.follow_new_policies();
        feed
    }

    pub(crate) fn tell(&self, tone: Tone, text: String) {
        keep(&mut self.0.lines.lock(), tone, text);
    }

    /// Like `tell`, for what may happen many times a second. Lines are alike up to their semicolon.
    fn tell_often(&self, tone: Tone, text: String) {
        let now = chrono::Utc::now().timestamp_millis();
        let mut lines = self.0.lines.lock();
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
        self.0.lines.lock().iter().rev().cloned().collect()
    }

    pub(super) fn marks(&self) -> Vec<Line> {
        self.0.marks.lock().iter().cloned().collect()
    }

    pub(super) fn purpose_of(&self, breaker: &CircuitBreaker) -> Option<&'static str> {
        self.0.background_breakers.get(breaker.name()).copied()
    }

    /// Tells of each breaker and retry from now on, unless it does already.
    pub(crate) fn follow_new_policies(&self) {
        let Core { config, tasks, .. } = &self.0.core;
        let is_new = |kind, name: &str| self.0.followed.lock().insert((kind, name.to_owned()));
        for breaker in config.policies().circuit_breakers() {
            if is_new(PolicyKind::CircuitBreaker, breaker.name()) {
                let feed = self.clone();
                tasks.spawn_now("monitor-breaker", move || {
                    feed.clone().follow_breaker(breaker.clone())
                });
            }
        }
        for retry in config.policies().retries() {
            if is_new(PolicyKind::Retry, retry.name()) {
                let feed = self.clone();
                tasks.spawn_now("monitor-retry", move || {
                    feed.clone().follow_retry(retry.clone())
                });
            }
        }
    }

    async fn follow_breaker(self, breaker: CircuitBreaker) -> Result<(), TaskError> {
        let purpose = self.purpose_of(&breaker);
        let name = match purpose {
            Some(guards) => format!("{}, which guards {guards},", breaker.name()),
            None => breaker.name().to_owned(),
        };
        let mut transitions = breaker.transitions();
        while let Some(event) = transitions.next().await {
            let CircuitBreakerEvent::StateTransition { to, .. } = event.kind else {
                continue;
            };
            let (tone, state) = breaker_in_words(to);
            let meaning = match (to, breaker.metrics().open_for) {
                (CircuitState::Open, Some(wait)) => {
                    format!("calls are refused for {}", rounded(wait))
                }
                (CircuitState::Open | CircuitState::ForcedOpen, _) => {
                    "calls are refused".to_owned()
                }
                (CircuitState::HalfOpen, _) => "trial calls will decide".to_owned(),
                _ => "calls go through".to_owned(),
            };
            self.tell(tone, format!("Breaker {name} is {state}: {meaning}"));
            if purpose.is_none() {
                keep(&mut self.0.marks.lock(), tone, state.to_owned());
            }
        }
        Ok(())
    }

    async fn follow_retry(self, retry: Retry) -> Result<(), TaskError> {
        let mut events = retry.events().subscribe();
        while let Some(event) = events.next().await {
            let most = retry.config().max_attempts;
            let failed = |attempt, error: &str| {
                let (_kind, message) = error.split_once(": ").unwrap_or(("", error));
                format!("Attempt {attempt} of {most} failed: {message}")
            };
            let (tone, text) = match event.kind {
                RetryEvent::Retry {
                    attempts,
                    wait,
                    error,
                    ..
                } => (
                    Tone::Warning,
                    format!("{}; next in {}", failed(attempts, &error), rounded(wait)),
                ),
                RetryEvent::Error {
                    attempts, error, ..
                } => (
                    Tone::Bad,
                    format!("{}, so it gave up", failed(attempts, &error)),
                ),
                RetryEvent::Success { attempts, .. } => (
                    Tone::Good,
                    format!("Attempt {} of {most} succeeded", attempts + 1),
                ),
                _ => continue,
            };
            self.tell_often(tone, text);
        }
        Ok(())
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
