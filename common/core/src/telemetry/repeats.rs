//! Keeps an outage from flooding the log: past the first few, like warnings are only counted.

use std::collections::HashMap;
use std::fmt::{Debug, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Metadata};
use tracing_subscriber::layer::{Context, Filter};

pub(super) const SUM_UP_EVERY: Duration = Duration::from_secs(10);
const SHOWN_PER_PERIOD: u64 = 5;
/// Past this many kinds of line in a period, all lines from one place in the code count as alike.
const MAX_KINDS: usize = 1000;
const MAX_CHARS: usize = 300;
const SUMMARIES: &str = "repeats";

/// Lines are alike if they come from one place in the code, and differ only in their numbers.
type Likeness = (Identifier, String);

#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<HashMap<Likeness, Seen>>>);

#[derive(Default)]
struct Seen {
    count: u64,
    latest: String,
}

impl Repeats {
    /// Logs what was left out, and begins a new period.
    pub(super) fn sum_up(&self) {
        let period = std::mem::take(&mut *self.0.lock());
        for seen in period
            .into_values()
            .filter(|seen| seen.count > SHOWN_PER_PERIOD)
        {
            let left_out = seen.count - SHOWN_PER_PERIOD;
            tracing::warn!(target: SUMMARIES, "{left_out} more like this: {}", seen.latest);
        }
    }

    fn shows(&self, event: &Event<'_>) -> bool {
        let text = text_of(event);
        let mut likeness = (
            event.metadata().callsite(),
            text.replace(|c: char| c.is_ascii_digit(), ""),
        );
        let mut period = self.0.lock();
        if period.len() >= MAX_KINDS && !period.contains_key(&likeness) {
            likeness.1.clear();
        }
        let seen = period.entry(likeness).or_default();
        seen.count += 1;
        seen.latest = text;
        seen.count <= SHOWN_PER_PERIOD
    }
}

impl<S> Filter<S> for Repeats {
    fn enabled(&self, _: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        true
    }

    fn event_enabled(&self, event: &Event<'_>, _: &Context<'_, S>) -> bool {
        let is_warning = *event.metadata().level() <= Level::WARN;
        // The warnings about configuration are each news, and come only at the start.
        !is_warning
            || [SUMMARIES, "config"].contains(&event.metadata().target())
            || self.shows(event)
    }
}

fn text_of(event: &Event<'_>) -> String {
    let mut text = String::new();
    event.record(&mut |_: &Field, value: &dyn Debug| {
        let _ = write!(text, "{value:?} ");
    });
    text.trim().chars().take(MAX_CHARS).collect()
}
