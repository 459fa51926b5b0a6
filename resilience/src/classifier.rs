//! Lets the policies see failures that arrive as responses, such as an HTTP 500.

use std::fmt;
use std::time::Duration;

use crate::{Classify, Error, Failure, FailureKind, Pipeline, Policy};

/// Judges the requests and responses of a tower service.
///
/// `()` takes every response for a success, and a closure from `&Response` to
/// `Option<FailureKind>` is a classifier too.
pub trait Classifier<Request, Response> {
    /// The failure that `response` stands for, if it is one.
    fn failure(&self, response: &Response) -> Option<Failure<String>>;

    /// A failure that counts only if a policy lists its kind by name, such as an HTTP 409.
    fn optional_failure(&self, _response: &Response) -> Option<Failure<String>> {
        None
    }

    /// Whether `request` may be sent again after it may have arrived.
    fn is_safe_to_repeat(&self, _request: &Request) -> bool {
        true
    }
}

impl<Request, Response> Classifier<Request, Response> for () {
    fn failure(&self, _: &Response) -> Option<Failure<String>> {
        None
    }
}

impl<Request, Response, F> Classifier<Request, Response> for F
where
    F: Fn(&Response) -> Option<FailureKind>,
{
    fn failure(&self, response: &Response) -> Option<Failure<String>> {
        Some(Failure::new(
            self(response)?,
            "the response is a failure".to_owned(),
        ))
    }
}

/// An attempt that the policies count as failed, and what the caller gets if it was the last.
pub(crate) struct Failed<T, E> {
    seen_as: Failure<String>,
    result: Result<T, E>,
}

impl<T, E> fmt::Display for Failed<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.seen_as.fmt(f)
    }
}

impl<T, E> Classify for Failed<T, E> {
    fn kind(&self) -> FailureKind {
        self.seen_as.kind
    }

    fn retry_after(&self) -> Option<Duration> {
        self.seen_as.retry_after
    }
}

impl Pipeline {
    /// One attempt's result, as these policies should see it.
    pub(crate) fn judge<Request, T, E>(
        &self,
        result: Result<T, E>,
        classifier: &impl Classifier<Request, T>,
        classify_error: fn(&E) -> Failure<String>,
    ) -> Result<T, Failed<T, E>> {
        let failure_in = |response: &T| {
            let listed = || {
                classifier
                    .optional_failure(response)
                    .filter(|failure| self.lists(failure.kind))
            };
            classifier.failure(response).or_else(listed)
        };
        let (seen_as, result) = match result {
            Ok(response) => match failure_in(&response) {
                Some(failure) => (failure, Ok(response)),
                None => return Ok(response),
            },
            Err(error) => (classify_error(&error), Err(error)),
        };
        Err(Failed { seen_as, result })
    }

    fn lists(&self, kind: FailureKind) -> bool {
        self.policies().iter().any(|policy| match policy {
            Policy::Retry(retry) => retry.config().retry_on.names(kind),
            Policy::CircuitBreaker(breaker) => breaker.config().record.names(kind),
            _ => false,
        })
    }
}

/// Gives a failed response back as the response that it is.
pub(crate) fn last_result<T, E>(result: Result<T, Error<Failed<T, E>>>) -> Result<T, Error<E>> {
    match result {
        Ok(response) => Ok(response),
        Err(Error::Failed(failed)) => failed.result.map_err(Error::Failed),
        Err(Error::Refused(refusal)) => Err(Error::Refused(refusal)),
        Err(Error::TimedOut) => Err(Error::TimedOut),
        Err(Error::Cancelled) => Err(Error::Cancelled),
        Err(Error::MaxRetriesExceeded) => Err(Error::MaxRetriesExceeded),
    }
}
