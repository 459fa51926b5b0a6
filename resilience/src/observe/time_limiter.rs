//! How a time limiter is shown.

use gmap_properties::Property;
use serde_json::json;

use super::snapshot::Reading::Counter;
use super::snapshot::{PolicyEvent, Snapshot};
use crate::{Event, TimeLimiter, TimeLimiterEvent};

pub(super) fn snapshot(limiter: &TimeLimiter) -> Snapshot {
    let now = limiter.metrics();
    let mut snapshot = Snapshot {
        figures: vec![
            ("Limit", json!(limiter.config().timeout_duration.show())),
            ("In time", json!(now.successful + now.failed)),
            ("Timed out", json!(now.timed_out)),
        ],
        ..Snapshot::default()
    };
    snapshot.by_kind(
        "resilience4j.timelimiter.calls",
        "Calls through the time limiter",
        &[
            ("successful", Counter(now.successful)),
            ("failed", Counter(now.failed)),
            ("timeout", Counter(now.timed_out)),
        ],
    );
    snapshot
}

impl From<&Event<TimeLimiterEvent>> for PolicyEvent {
    fn from(event: &Event<TimeLimiterEvent>) -> Self {
        let event_type = match event.kind {
            TimeLimiterEvent::Success => "SUCCESS",
            TimeLimiterEvent::Timeout => "TIMEOUT",
            TimeLimiterEvent::Error => "ERROR",
        };
        Self::new(event, event_type, Vec::new())
    }
}
