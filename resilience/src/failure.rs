//! Failure kinds: what stands in for Java's exception classes.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;
use std::{fmt, io};

/// The longest `Retry-After` that is obeyed, unless `maxRetryAfter` is set.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// What went wrong, as far as a policy cares.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// No connection could be made.
    Connect,
    /// The connection broke.
    Io,
    /// The client's own connect or read timeout ran out.
    SocketTimeout,
    /// The time limiter or a deadline ran out.
    Timeout,
    /// An HTTP answer with this status, 400 to 599.
    Http(u16),
    /// Any other failure, such as an answer that cannot be read.
    Other,
    /// `failAfterMaxAttempts` gave up on a result.
    RetriesExceeded,
    /// A breaker refused. Never counted, never retried.
    CircuitOpen,
    /// A rate limiter refused. Never counted.
    RateLimited,
    /// A bulkhead refused. Never counted.
    BulkheadFull,
    /// The client is obeying an earlier `Retry-After`. Never counted; retried once that has passed.
    Paused,
    /// The caller stopped waiting. Never counted, never retried.
    Cancelled,
}

impl FailureKind {
    /// Whether the call ended on this side, so that it says nothing about the dependency.
    pub fn is_local(self) -> bool {
        matches!(
            self,
            Self::CircuitOpen
                | Self::RateLimited
                | Self::BulkheadFull
                | Self::Paused
                | Self::Cancelled
        )
    }
}

/// The name that YAML lists use.
impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http(status) => return write!(f, "http-{status}"),
            Self::Connect => "connect",
            Self::Io => "io",
            Self::SocketTimeout => "socket-timeout",
            Self::Timeout => "timeout",
            Self::Other => "other",
            Self::RetriesExceeded => "retries-exceeded",
            Self::CircuitOpen => "circuit-open",
            Self::RateLimited => "rate-limited",
            Self::BulkheadFull => "bulkhead-full",
            Self::Paused => "paused",
            Self::Cancelled => "cancelled",
        })
    }
}

/// A set of failure kinds. Collect one from an iterator, or start from [`FailureSet::all`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FailureSet {
    everything: bool,
    kinds: BTreeSet<FailureKind>,
}

impl FailureSet {
    /// Every kind.
    pub fn all() -> Self {
        Self {
            everything: true,
            kinds: BTreeSet::new(),
        }
    }

    /// No kind.
    pub fn none() -> Self {
        Self::default()
    }

    /// Whether `kind` is in the set.
    pub fn contains(&self, kind: FailureKind) -> bool {
        self.everything || self.kinds.contains(&kind)
    }

    /// Whether `kind` was asked for by name, rather than as one of all.
    pub(crate) fn names(&self, kind: FailureKind) -> bool {
        self.kinds.contains(&kind)
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.everything |= other.everything;
        self.kinds.extend(&other.kinds);
    }
}

impl FromIterator<FailureKind> for FailureSet {
    fn from_iter<I: IntoIterator<Item = FailureKind>>(kinds: I) -> Self {
        Self {
            everything: false,
            kinds: kinds.into_iter().collect(),
        }
    }
}

/// An error that can tell the policies what kind it is.
pub trait Classify: fmt::Display {
    /// The kind that lists such as `recordExceptions` are matched against.
    fn kind(&self) -> FailureKind {
        FailureKind::Other
    }

    /// How long the dependency asked to be left alone, as with HTTP's `Retry-After`.
    fn retry_after(&self) -> Option<Duration> {
        None
    }
}

impl Classify for Infallible {}
impl Classify for String {}
impl Classify for &str {}

impl Classify for io::Error {
    fn kind(&self) -> FailureKind {
        use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, TimedOut};
        match io::Error::kind(self) {
            ConnectionRefused | HostUnreachable | NetworkUnreachable => FailureKind::Connect,
            TimedOut => FailureKind::SocketTimeout,
            _ => FailureKind::Io,
        }
    }
}

/// The kind of the first I/O error among its sources, else [`FailureKind::Other`].
impl Classify for Box<dyn std::error::Error + Send + Sync> {
    fn kind(&self) -> FailureKind {
        let top: &dyn std::error::Error = self.as_ref();
        std::iter::successors(Some(top), |error| error.source())
            .find_map(|error| error.downcast_ref::<io::Error>())
            .map_or(FailureKind::Other, Classify::kind)
    }
}

/// Gives a kind to an error type from another crate, for which you cannot implement [`Classify`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Failure<E> {
    /// What the policies see.
    pub kind: FailureKind,
    /// The error itself.
    pub error: E,
    /// How long the dependency asked to be left alone, if it did.
    pub retry_after: Option<Duration>,
}

impl<E> Failure<E> {
    /// Pairs `error` with `kind`.
    pub fn new(kind: FailureKind, error: E) -> Self {
        Self {
            kind,
            error,
            retry_after: None,
        }
    }

    /// Adds the wait that the dependency asked for, as with HTTP's `Retry-After`.
    #[must_use]
    pub fn with_retry_after(self, wait: impl Into<Option<Duration>>) -> Self {
        Self {
            retry_after: wait.into(),
            ..self
        }
    }
}

impl<E: fmt::Display> Classify for Failure<E> {
    fn kind(&self) -> FailureKind {
        self.kind
    }

    fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

/// `kind: message`, as events carry it.
pub(crate) fn describe(error: &impl Classify) -> String {
    format!("{}: {error}", error.kind())
}
