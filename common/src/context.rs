//! What a request or a job carries with it: its id, trace and deadline.
//!
//! It is task-local rather than an argument, so that no query or outbound call can forget it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderName;
use opentelemetry::trace::SpanContext;
use tokio::time::Instant;

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub(crate) const TIMEOUT_MS: HeaderName = HeaderName::from_static("x-timeout-ms");

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Debug, Clone)]
pub(crate) struct Context {
    pub(crate) request_id: Arc<str>,
    pub(crate) trace: SpanContext,
    pub(crate) deadline: Deadline,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    /// All the time there was at the start.
    pub(crate) budget: Duration,
    /// Whether the caller shortened it.
    pub(crate) is_callers: bool,
}

impl Deadline {
    pub(crate) fn after(budget: Duration) -> Self {
        Self {
            at: Instant::now() + budget,
            budget,
            is_callers: false,
        }
    }

    pub(crate) fn current() -> Option<Self> {
        CONTEXT.try_with(|context| context.deadline).ok()
    }

    /// Whole milliseconds left, rounded up and at least 1, since 0 means "no limit" to some readers.
    pub(crate) fn millis_left(self) -> u64 {
        (self.at - Instant::now()).as_millis() as u64 + 1
    }
}

impl Context {
    pub(crate) fn current() -> Option<Self> {
        CONTEXT.try_with(Clone::clone).ok()
    }

    pub(crate) fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, work)
    }
}

/// Runs `work` with at most `limit` left of its deadline.
pub(crate) async fn within<F: Future>(limit: Duration, work: F) -> F::Output {
    match Context::current() {
        Some(context) if context.deadline.at > Instant::now() + limit => {
            Context {
                deadline: Deadline::after(limit),
                ..context
            }
            .scope(work)
            .await
        }
        _ => work.await,
    }
}
