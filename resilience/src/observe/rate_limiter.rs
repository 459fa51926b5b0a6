//! How a rate limiter is shown.

use gmap_properties::Property;
use serde_json::json;

use super::snapshot::{PolicyEvent, Snapshot};
use crate::{Event, RateLimiter, RateLimiterEvent};

pub(super) fn snapshot(limiter: &RateLimiter, health_may_fail: bool) -> Snapshot {
    let now = limiter.metrics();
    let config = limiter.config();
    let health = if now.available_permissions > 0 || now.waiting == 0 {
        "UP"
    } else if now.next_wait <= config.timeout_duration {
        "UNKNOWN"
    } else if health_may_fail {
        "DOWN"
    } else {
        "RATE_LIMITED"
    };
    let limit = format!(
        "{} per {}",
        config.limit_for_period,
        config.limit_refresh_period.show()
    );
    let mut snapshot = Snapshot {
        figures: vec![
            ("Limit", json!(limit)),
            ("Permits left", json!(now.available_permissions)),
            ("Waiting", json!(now.waiting)),
        ],
        health: Some(health),
        details: vec![
            ("availablePermissions", json!(now.available_permissions)),
            ("numberOfWaitingThreads", json!(now.waiting)),
        ],
        ..Snapshot::default()
    };
    snapshot.gauge(
        "resilience4j.ratelimiter.available.permissions",
        "Permits left in this period",
        now.available_permissions as f64,
    );
    snapshot.gauge(
        "resilience4j.ratelimiter.waiting_threads",
        "Callers waiting for a permit",
        now.waiting,
    );
    snapshot
}

impl From<&Event<RateLimiterEvent>> for PolicyEvent {
    fn from(event: &Event<RateLimiterEvent>) -> Self {
        let event_type = match event.kind {
            RateLimiterEvent::SuccessfulAcquire => "SUCCESSFUL_ACQUIRE",
            RateLimiterEvent::FailedAcquire => "FAILED_ACQUIRE",
            RateLimiterEvent::Drained => "DRAINED",
        };
        Self::new(event, event_type, Vec::new())
    }
}
