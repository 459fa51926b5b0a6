//! What a request or a job carries with it: its id, trace and deadline.
//!
//! It is task-local rather than an argument, so that no query or outbound call can forget it.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderName;
use futures_util::FutureExt;
use opentelemetry::trace::SpanContext;
use tokio::time::Instant;

/// The header that carries the id.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// The header that carries what is left of the deadline.
pub const TIMEOUT_MS: HeaderName = HeaderName::from_static("x-timeout-ms");

tokio::task_local! {
    static CONTEXT: Context;
    static ELSEWHERE: Cell<Duration>;
}

/// What the current request or job carries with it.
#[derive(Debug, Clone)]
pub struct Context {
    /// Finds it in the logs.
    pub request_id: Arc<str>,
    /// The trace that it belongs to.
    pub trace: SpanContext,
    /// When it is given up.
    pub deadline: Deadline,
}

/// When work is given up.
#[derive(Debug, Clone, Copy)]
pub struct Deadline {
    /// The moment.
    pub at: Instant,
    /// All the time there was at the start.
    pub budget: Duration,
    /// Whether the caller shortened it.
    pub is_callers: bool,
}

impl Deadline {
    /// A deadline of our own, `budget` from now.
    pub fn after(budget: Duration) -> Self {
        Self {
            at: Instant::now() + budget,
            budget,
            is_callers: false,
        }
    }

    /// That of the current request or job, if there is one.
    pub fn current() -> Option<Self> {
        CONTEXT.try_with(|context| context.deadline).ok()
    }

    /// Whole milliseconds left, rounded up and at least 1, since 0 means "no limit" to some readers.
    pub fn millis_left(self) -> u64 {
        (self.at - Instant::now()).as_millis() as u64 + 1
    }
}

impl Context {
    /// That of the current request or job, if there is one.
    pub fn current() -> Option<Self> {
        CONTEXT.try_with(Clone::clone).ok()
    }

    /// Runs `work` with this as the current context.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, work)
    }
}

/// Runs `work` with at most `limit` left of its deadline.
pub async fn within<F: Future>(limit: Duration, work: F) -> F::Output {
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

/// Until it is dropped, the current request waits for something outside this service.
pub struct Elsewhere(Instant);

impl Elsewhere {
    /// From now.
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    /// Runs `work`, and says for how long it waited like that.
    pub fn measure<F: Future>(work: F) -> impl Future<Output = (F::Output, Duration)> {
        let measured = work.map(|output| (output, ELSEWHERE.with(Cell::get)));
        ELSEWHERE.scope(Cell::default(), measured)
    }
}

impl Drop for Elsewhere {
    fn drop(&mut self) {
        let _ = ELSEWHERE.try_with(|total| total.set(total.get() + self.0.elapsed()));
    }
}
