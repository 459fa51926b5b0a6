//! Why a guarded call gave no value.

use std::time::Duration;

use crate::{Classify, FailureKind};

/// The error of a guarded call whose own error type is `E`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error<E> {
    /// The call ran and failed. After retries, this is the error of the last attempt that ran.
    #[error(transparent)]
    Failed(E),
    /// A policy did not let the call start.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The time limiter or the call's deadline ended it.
    #[error("no answer in time")]
    TimedOut,
    /// The deadline given to [`Call::caller_deadline`](crate::Call::caller_deadline) passed.
    #[error("the caller stopped waiting")]
    Cancelled,
    /// The last result still asked for a retry, and `failAfterMaxAttempts` is set.
    #[error("no acceptable result after the last attempt")]
    MaxRetriesExceeded,
}

/// A policy's reason not to let a call start. It says nothing about the dependency.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The breaker is open, forced open, or has no trial permit left.
    #[error("the circuit breaker is open")]
    #[non_exhaustive]
    CircuitOpen {
        /// What is left of the open wait, if the breaker is in one.
        retry_after: Option<Duration>,
    },
    /// The rate limiter has no permit within its timeout.
    #[error("the rate limit is reached")]
    #[non_exhaustive]
    RateLimited {
        /// How long until the next free permit.
        retry_after: Duration,
    },
    /// The bulkhead had no slot within its wait, or its queue is full.
    #[error("the bulkhead is full")]
    BulkheadFull,
}

impl Refusal {
    /// When a new call could be let through, if that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        match *self {
            Self::CircuitOpen { retry_after } => retry_after,
            Self::RateLimited { retry_after } => Some(retry_after),
            Self::BulkheadFull => None,
        }
    }
}

impl<E: Classify> Classify for Error<E> {
    fn kind(&self) -> FailureKind {
        match self {
            Self::Failed(error) => error.kind(),
            Self::Refused(Refusal::CircuitOpen { .. }) => FailureKind::CircuitOpen,
            Self::Refused(Refusal::RateLimited { .. }) => FailureKind::RateLimited,
            Self::Refused(Refusal::BulkheadFull) => FailureKind::BulkheadFull,
            Self::TimedOut => FailureKind::Timeout,
            Self::Cancelled => FailureKind::Cancelled,
            Self::MaxRetriesExceeded => FailureKind::RetriesExceeded,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Failed(error) => error.retry_after(),
            _ => None,
        }
    }
}

/// A configuration built in code holds an impossible value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field} must be {expected}")]
#[non_exhaustive]
pub struct InvalidConfig {
    /// The field's name.
    pub field: &'static str,
    /// What it may hold.
    pub expected: &'static str,
}

pub(crate) fn ensure(
    holds: bool,
    field: &'static str,
    expected: &'static str,
) -> Result<(), InvalidConfig> {
    if holds {
        Ok(())
    } else {
        Err(InvalidConfig { field, expected })
    }
}

pub(crate) fn ensure_bounded(duration: Duration, field: &'static str) -> Result<(), InvalidConfig> {
    ensure(
        duration <= gmap_properties::MAX_DURATION,
        field,
        "at most 3650 days",
    )
}
