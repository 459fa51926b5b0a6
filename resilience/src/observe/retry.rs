//! How a retry is shown.

use serde_json::json;

use super::snapshot::Reading::Counter;
use super::snapshot::{PolicyEvent, Snapshot};
use crate::{Event, Retry, RetryEvent};

pub(super) fn snapshot(retry: &Retry) -> Snapshot {
    let now = retry.metrics();
    let mut snapshot = Snapshot {
        figures: vec![
            ("At once", json!(now.successful_without_retry)),
            ("After a retry", json!(now.successful_with_retry)),
            (
                "Failed",
                json!(now.failed_with_retry + now.failed_without_retry),
            ),
            ("Over budget", json!(now.budget_exhausted)),
        ],
        ..Snapshot::default()
    };
    snapshot.by_kind(
        "resilience4j.retry.calls",
        "Calls through the retry",
        &[
            (
                "successful_without_retry",
                Counter(now.successful_without_retry),
            ),
            ("successful_with_retry", Counter(now.successful_with_retry)),
            ("failed_without_retry", Counter(now.failed_without_retry)),
            ("failed_with_retry", Counter(now.failed_with_retry)),
        ],
    );
    snapshot.add(
        "gmap.retry.budget.exhausted",
        "Retries that the budget stopped",
        None,
        Counter(now.budget_exhausted),
    );
    snapshot
}

impl From<&Event<RetryEvent>> for PolicyEvent {
    fn from(event: &Event<RetryEvent>) -> Self {
        let (event_type, error, attempts) = match &event.kind {
            RetryEvent::Retry {
                attempts, error, ..
            } => ("RETRY", error, *attempts),
            RetryEvent::Success { attempts, error } => ("SUCCESS", error, *attempts),
            RetryEvent::Error { attempts, error } => ("ERROR", error, *attempts),
            RetryEvent::IgnoredError { error } => ("IGNORED_ERROR", error, 0),
        };
        let fields = vec![
            ("errorMessage", json!(error)),
            ("numberOfAttempts", json!(attempts)),
        ];
        Self::new(event, event_type, fields)
    }
}
