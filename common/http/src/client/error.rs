//! Why a call to a dependency gave no reply.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use gmap_resilience::{Classify, Error, FailureKind, Refusal};

use gmap_core::ApiError;

/// One attempt's failure. Its text holds no address, since it reaches events and clients.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct AttemptError {
    pub(super) kind: FailureKind,
    pub(super) message: String,
    pub(super) retry_after: Option<Duration>,
}

impl AttemptError {
    pub(super) fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
            retry_after: None,
        }
    }
}

impl Classify for AttemptError {
    fn kind(&self) -> FailureKind {
        self.kind
    }

    fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl From<reqwest::Error> for AttemptError {
    fn from(error: reqwest::Error) -> Self {
        let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
        let io_kind = causes()
            .find_map(|cause| cause.downcast_ref::<io::Error>())
            .map(io::Error::kind);
        match (error.is_timeout(), error.is_connect()) {
            (true, true) => Self::new(FailureKind::SocketTimeout, "no connection in time"),
            (true, false) => Self::new(FailureKind::SocketTimeout, "no answer in time"),
            (false, true) if causes().any(|cause| cause.to_string() == "dns error") => {
                Self::new(FailureKind::Connect, "the host name is unknown")
            }
            (false, true) => Self::new(
                FailureKind::Connect,
                io_kind.unwrap_or(io::ErrorKind::NotConnected),
            ),
            (false, false) if error.is_builder() => {
                Self::new(FailureKind::Other, "the request cannot be sent")
            }
            (false, false) => Self::new(FailureKind::Io, "the connection broke"),
        }
    }
}

/// A whole call's failure, after its policies. As an [`ApiError`] it is a 503 that says why, or a 504.
#[derive(Debug, thiserror::Error)]
#[error("{dependency} is unavailable: {reason}")]
pub struct CallError {
    dependency: &'static str,
    problem_type: &'static str,
    reason: String,
    retry_after: Duration,
}

const CALLERS_DEADLINE: &str = "deadline-exceeded";

impl CallError {
    /// `open_for` is how long the call's breaker stays open, if it is now.
    pub(super) fn new(
        dependency: &'static str,
        error: &Error<AttemptError>,
        attempts: u32,
        open_for: Option<Duration>,
    ) -> Self {
        let (problem_type, reason) = match error {
            Error::Cancelled => (CALLERS_DEADLINE, error.to_string()),
            Error::Refused(Refusal::CircuitOpen { .. }) => ("circuit-open", error.to_string()),
            _ if error.kind().is_local() => ("dependency-busy", error.to_string()),
            _ if is_unusable(error.kind()) => ("unusable-answer", error.to_string()),
            _ if attempts > 1 => ("retries-exhausted", format!("retries ran out ({error})")),
            _ => ("retries-exhausted", error.to_string()),
        };
        let asked = match error {
            Error::Refused(refusal) => refusal.retry_after(),
            _ => error.retry_after(),
        };
        Self {
            dependency,
            problem_type,
            reason,
            retry_after: asked.max(open_for).unwrap_or(Duration::from_secs(1)),
        }
    }

    /// Whether only the caller's own short deadline ended the call. That says nothing about the
    /// dependency, so it must not lead to a fallback.
    pub fn is_callers_deadline(&self) -> bool {
        self.problem_type == CALLERS_DEADLINE
    }

    /// When another call is worth trying.
    pub fn retry_after(&self) -> Duration {
        self.retry_after
    }
}

/// The dependency is up, but what it says makes no sense, as with a wrong URL or a missing login.
fn is_unusable(kind: FailureKind) -> bool {
    match kind {
        FailureKind::Http(status) => status < 500 && status != 408 && status != 429,
        kind => kind == FailureKind::Other,
    }
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        if error.is_callers_deadline() {
            return Self::deadline_exceeded();
        }
        Self::unavailable(error.problem_type, error.to_string(), error.retry_after)
    }
}
