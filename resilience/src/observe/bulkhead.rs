//! How a bulkhead is shown.

use serde_json::json;

use super::snapshot::{PolicyEvent, Snapshot};
use crate::{Bulkhead, BulkheadEvent, Event};

pub(super) fn snapshot(bulkhead: &Bulkhead, is_thread_pool: bool) -> Snapshot {
    let now = bulkhead.metrics();
    let config = bulkhead.config();
    let size = config.max_concurrent_calls;
    let mut snapshot = Snapshot {
        figures: vec![
            ("In use", json!(now.in_use)),
            ("Size", json!(size)),
            ("Waiting", json!(now.waiting)),
            ("Refused", json!(now.rejected)),
        ],
        ..Snapshot::default()
    };
    // There are no threads: a slot stands for one, and all of them always exist.
    let of_a_thread_pool = [
        (
            "resilience4j.bulkhead.queue.depth",
            "Callers in the queue",
            now.waiting,
        ),
        (
            "resilience4j.bulkhead.queue.capacity",
            "The queue's capacity",
            config.queue_capacity,
        ),
        ("resilience4j.bulkhead.thread.pool.size", "All slots", size),
        (
            "resilience4j.bulkhead.core.thread.pool.size",
            "All slots",
            size,
        ),
        (
            "resilience4j.bulkhead.max.thread.pool.size",
            "All slots",
            size,
        ),
        (
            "resilience4j.bulkhead.active.thread.count",
            "Slots in use",
            now.in_use,
        ),
        (
            "resilience4j.bulkhead.available.thread.count",
            "Free slots",
            now.available,
        ),
    ];
    let of_a_semaphore = [
        (
            "resilience4j.bulkhead.available.concurrent.calls",
            "Free slots",
            now.available,
        ),
        (
            "resilience4j.bulkhead.max.allowed.concurrent.calls",
            "All slots",
            size,
        ),
    ];
    let gauges: &[_] = if is_thread_pool {
        &of_a_thread_pool
    } else {
        &of_a_semaphore
    };
    for (name, description, value) in gauges {
        snapshot.gauge(name, description, *value);
    }
    snapshot
}

impl From<&Event<BulkheadEvent>> for PolicyEvent {
    fn from(event: &Event<BulkheadEvent>) -> Self {
        let event_type = match event.kind {
            BulkheadEvent::CallPermitted => "CALL_PERMITTED",
            BulkheadEvent::CallRejected => "CALL_REJECTED",
            BulkheadEvent::CallFinished => "CALL_FINISHED",
        };
        Self::new(event, event_type, Vec::new())
    }
}
