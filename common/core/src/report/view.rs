//! What the monitor can show.

use std::time::Duration;

use gmap_properties::Property;
use gmap_resilience::CircuitState;
use serde::Serialize;
use serde_json::{Value, json};

/// How something is to be read. The monitor gives each a colour and a sign.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Tone {
    /// As it should be.
    Good,
    /// Working, but degraded.
    Warning,
    /// Not decided yet.
    Waiting,
    /// Failing.
    Bad,
    /// Neither good nor bad.
    Neutral,
}

/// A table on the monitor. The page shows every cell as text, and leaves out a table without rows.
#[derive(Serialize)]
pub struct Table {
    title: &'static str,
    columns: Vec<&'static str>,
    rows: Vec<Value>,
}

impl Table {
    /// Each row is a JSON array.
    pub fn new(
        title: &'static str,
        columns: &[&'static str],
        rows: impl IntoIterator<Item = Value>,
    ) -> Self {
        Self {
            title,
            columns: columns.to_vec(),
            rows: rows.into_iter().collect(),
        }
    }

    /// In place of a table whose numbers cannot be had now.
    pub fn unavailable(title: &'static str) -> Self {
        Self::new(title, &["State"], [json!(["The database does not answer"])])
    }
}

/// One part on a request's way through the system.
#[derive(Serialize)]
pub struct Step {
    name: &'static str,
    tone: Tone,
    state: &'static str,
    detail: String,
    /// Whether the service is unready because of this part.
    #[serde(skip)]
    pub makes_unready: bool,
}

impl Step {
    /// `state` is a word or two, and `detail` a short line below it.
    pub fn new(name: &'static str, (tone, state): (Tone, &'static str), detail: String) -> Self {
        Self {
            name,
            tone,
            state,
            detail,
            makes_unready: false,
        }
    }
}

/// A breaker's state as the monitor says it.
pub fn breaker_in_words(state: CircuitState) -> (Tone, &'static str) {
    match state {
        CircuitState::Closed => (Tone::Good, "closed"),
        CircuitState::Open => (Tone::Bad, "open"),
        CircuitState::HalfOpen => (Tone::Warning, "half-open"),
        CircuitState::ForcedOpen => (Tone::Bad, "forced open"),
        CircuitState::Disabled => (Tone::Neutral, "disabled"),
        _ => (Tone::Neutral, "only counting"),
    }
}

/// In milliseconds below two seconds, and else in seconds.
pub fn rounded(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..2000 => Duration::from_millis(millis as u64).show(),
        _ => format!("{:.0}s", time.as_secs_f64()),
    }
}
