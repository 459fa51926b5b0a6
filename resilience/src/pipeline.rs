//! Policies nested around one call.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use gmap_properties::MAX_DURATION;
use tokio::time::Instant;

use crate::{
    Bulkhead, CircuitBreaker, Classify, Error, FailureKind, RateLimiter, Refusal, Retry,
    TimeLimiter,
};

/// Any one policy.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is its type")]
pub enum Policy {
    Retry(Retry),
    CircuitBreaker(CircuitBreaker),
    RateLimiter(RateLimiter),
    TimeLimiter(TimeLimiter),
    Bulkhead(Bulkhead),
}

macro_rules! policies {
    ($($type:ident),+) => {$(
        impl From<$type> for Policy {
            fn from(policy: $type) -> Self {
                Self::$type(policy)
            }
        }

        impl From<$type> for Pipeline {
            fn from(policy: $type) -> Self {
                Self::new().with(policy)
            }
        }
    )+};
}

policies!(Retry, CircuitBreaker, RateLimiter, TimeLimiter, Bulkhead);

/// Policies in order, outermost first. Clones share the policies' state.
///
/// ```
/// # use gmap_resilience::*;
/// // The breaker is outside, so it counts whole calls rather than attempts.
/// let pipeline = Pipeline::new()
///     .with(CircuitBreaker::new("prices", CircuitBreakerConfig::default())?)
///     .with(Retry::new("prices", RetryConfig::default())?);
/// assert_eq!(pipeline.to_string(), "circuit breaker(retry(call))");
/// # Ok::<(), InvalidConfig>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Pipeline {
    policies: Arc<[Policy]>,
}

impl Pipeline {
    /// A pipeline that guards nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `policy` inside those added so far.
    #[must_use]
    pub fn with(self, policy: impl Into<Policy>) -> Self {
        Self {
            policies: self
                .policies
                .iter()
                .cloned()
                .chain([policy.into()])
                .collect(),
        }
    }

    /// The same policies less any retry, for a call that is not safe to repeat.
    #[must_use]
    pub fn without_retry(&self) -> Self {
        let kept = self
            .policies
            .iter()
            .filter(|policy| !matches!(policy, Policy::Retry(_)));
        Self {
            policies: kept.cloned().collect(),
        }
    }

    /// The policies, outermost first.
    pub fn policies(&self) -> &[Policy] {
        &self.policies
    }

    /// Runs `operation` through the policies; it is called once for each attempt.
    pub async fn run<T, E, Fut>(&self, mut operation: impl FnMut() -> Fut) -> Result<T, Error<E>>
    where
        E: Classify,
        Fut: Future<Output = Result<T, E>>,
    {
        self.call()
            .through::<Room, _, _, _>(&self.policies, &mut operation)
            .await
    }

    /// Like [`run`](Self::run), but any error goes to `fallback`, whose answer is returned.
    pub async fn run_or_else<T, E, F, Fut, Fallback>(
        &self,
        operation: impl FnMut() -> Fut,
        fallback: impl FnOnce(Error<E>) -> Fallback,
    ) -> Result<T, F>
    where
        E: Classify,
        Fut: Future<Output = Result<T, E>>,
        Fallback: Future<Output = Result<T, F>>,
    {
        let error = match self.run(operation).await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        fallback(error).await
    }

    /// Prepares one call with a deadline, or with tests on its result.
    pub fn call<T>(&self) -> Call<'_, T> {
        Call {
            pipeline: self,
            deadline: None,
            deadline_is_callers: false,
            may_repeat: true,
            retry_if: None,
            record_if: None,
        }
    }
}

/// The nesting, such as `retry(circuit breaker(call))`.
impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for policy in self.policies() {
            f.write_str(match policy {
                Policy::Retry(_) => "retry(",
                Policy::CircuitBreaker(_) => "circuit breaker(",
                Policy::RateLimiter(_) => "rate limiter(",
                Policy::TimeLimiter(_) => "time limiter(",
                Policy::Bulkhead(_) => "bulkhead(",
            })?;
        }
        write!(f, "call{}", ")".repeat(self.policies.len()))
    }
}

type ResultTest<'c, T> = &'c (dyn Fn(&T) -> bool + Sync);

/// One call through a [`Pipeline`], not yet started.
#[must_use = "nothing happens until `run` is awaited"]
pub struct Call<'c, T> {
    pipeline: &'c Pipeline,
    deadline: Option<Instant>,
    deadline_is_callers: bool,
    may_repeat: bool,
    retry_if: Option<ResultTest<'c, T>>,
    record_if: Option<ResultTest<'c, T>>,
}

impl<'c, T> Call<'c, T> {
    /// No wait is begun that would pass `at`, and an attempt still running then has timed out.
    pub fn deadline(self, at: Instant) -> Self {
        Self {
            deadline: Some(at),
            deadline_is_callers: false,
            ..self
        }
    }

    /// Like [`deadline`](Self::deadline), for one that someone else chose. Running into it is
    /// [`Error::Cancelled`], which no breaker counts, unless an earlier attempt failed by itself.
    pub fn caller_deadline(self, at: Instant) -> Self {
        Self {
            deadline: Some(at),
            deadline_is_callers: true,
            ..self
        }
    }

    /// With `false`, the call is retried only if it never reached the dependency: after a
    /// [`FailureKind::Connect`], or a refusal.
    pub fn safe_to_repeat(self, may_repeat: bool) -> Self {
        Self { may_repeat, ..self }
    }

    /// Retries results that pass `test`, as `resultPredicate` does.
    pub fn retry_if(self, test: &'c (dyn Fn(&T) -> bool + Sync)) -> Self {
        Self {
            retry_if: Some(test),
            ..self
        }
    }

    /// Has the breaker count results that pass `test` as failures, as `recordResultPredicate` does.
    pub fn record_if(self, test: &'c (dyn Fn(&T) -> bool + Sync)) -> Self {
        Self {
            record_if: Some(test),
            ..self
        }
    }

    /// Runs `operation` through the policies; it is called once for each attempt.
    pub async fn run<E, Fut>(self, mut operation: impl FnMut() -> Fut) -> Result<T, Error<E>>
    where
        E: Classify,
        Fut: Future<Output = Result<T, E>>,
    {
        self.through::<Room, _, _, _>(&self.pipeline.policies, &mut operation)
            .await
    }

    /// The first of `policies`, around the rest.
    async fn through<Inner: Nesting, E, Fut, Op>(
        &self,
        policies: &[Policy],
        operation: &mut Op,
    ) -> Result<T, Error<E>>
    where
        E: Classify,
        Op: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        let Some((policy, inner)) = policies.split_first() else {
            return self.attempt(operation).await;
        };
        match policy {
            Policy::CircuitBreaker(breaker) => {
                let permit = breaker.try_acquire()?;
                let result = Inner::run(self, inner, operation).await;
                match &result {
                    Ok(value) if passes(self.record_if, value) => {
                        permit.failure("the result counts as a failure")
                    }
                    Ok(_) => permit.success(),
                    Err(error) => permit.error(error),
                }
                result
            }
            Policy::RateLimiter(limiter) => {
                limiter
                    .acquire_within(self.time_left())
                    .await
                    .map_err(|refusal| {
                        self.refused(
                            refusal,
                            refusal.retry_after() <= Some(limiter.config().timeout_duration),
                        )
                    })?;
                Inner::run(self, inner, operation).await
            }
            Policy::Bulkhead(bulkhead) => {
                let slot = bulkhead.acquire_within(|| self.time_left()).await;
                let _slot =
                    slot.map_err(|refusal| self.refused(refusal, self.time_left().is_zero()))?;
                Inner::run(self, inner, operation).await
            }
            Policy::TimeLimiter(limiter) => {
                let call = pin!(Inner::run(self, inner, operation));
                limiter.limit(call).await
            }
            Policy::Retry(retry) => {
                let mut attempts = retry.begin(self.deadline, self.may_repeat);
                let mut earlier_failure = None;
                loop {
                    let result = Inner::run(self, inner, operation).await;
                    let wait = match &result {
                        Ok(value) if passes(self.retry_if, value) => attempts.after_result(),
                        Ok(_) => {
                            attempts.succeeded();
                            return result;
                        }
                        Err(error) => attempts.after_error(error),
                    };
                    let again = match wait {
                        Some(wait) => attempts.wait(wait).await,
                        None => false,
                    };
                    match result {
                        Err(error) if again && !error.kind().is_local() => {
                            earlier_failure = Some(error)
                        }
                        _ if again => {}
                        Ok(value) => return attempts.unacceptable(value),
                        // A refusal says nothing about the dependency, but an earlier failure does.
                        // An open breaker has counted that failure already.
                        Err(error)
                            if error.kind().is_local()
                                && error.kind() != FailureKind::CircuitOpen
                                && attempts.prefers_earlier_failure() =>
                        {
                            return Err(earlier_failure.unwrap_or(error));
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
        }
    }

    async fn attempt<E, Fut>(&self, operation: &mut impl FnMut() -> Fut) -> Result<T, Error<E>>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        let Some(deadline) = self.deadline else {
            return operation().await.map_err(Error::Failed);
        };
        if Instant::now() < deadline
            && let Ok(result) = tokio::time::timeout_at(deadline, operation()).await
        {
            return result.map_err(Error::Failed);
        }
        Err(if self.deadline_is_callers {
            Error::Cancelled
        } else {
            Error::TimedOut
        })
    }

    /// A wait that only the caller's deadline cut short is no refusal.
    fn refused<E>(&self, refusal: Refusal, for_lack_of_time: bool) -> Error<E> {
        if for_lack_of_time && self.deadline_is_callers {
            Error::Cancelled
        } else {
            refusal.into()
        }
    }

    fn time_left(&self) -> Duration {
        self.deadline
            .map_or(MAX_DURATION, |deadline| deadline - Instant::now())
    }
}

/// Where the futures of the inner policies live. A future cannot hold itself, so the depth that
/// needs no allocation is spelt out as a type.
trait Nesting {
    async fn run<T, E: Classify, Fut: Future<Output = Result<T, E>>, Op: FnMut() -> Fut>(
        call: &Call<'_, T>,
        policies: &[Policy],
        operation: &mut Op,
    ) -> Result<T, Error<E>>;
}

struct Inline<Inner>(Inner);
struct Boxed;
/// For one policy of each kind.
type Room = Inline<Inline<Inline<Inline<Boxed>>>>;

impl<Inner: Nesting> Nesting for Inline<Inner> {
    fn run<T, E: Classify, Fut: Future<Output = Result<T, E>>, Op: FnMut() -> Fut>(
        call: &Call<'_, T>,
        policies: &[Policy],
        operation: &mut Op,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        call.through::<Inner, _, _, _>(policies, operation)
    }
}

impl Nesting for Boxed {
    async fn run<T, E: Classify, Fut: Future<Output = Result<T, E>>, Op: FnMut() -> Fut>(
        call: &Call<'_, T>,
        policies: &[Policy],
        operation: &mut Op,
    ) -> Result<T, Error<E>> {
        if policies.is_empty() {
            return call.attempt(operation).await;
        }
        Box::pin(call.through::<Self, _, _, _>(policies, operation)).await
    }
}

fn passes<T>(test: Option<ResultTest<'_, T>>, value: &T) -> bool {
    test.is_some_and(|test| test(value))
}

impl<T> fmt::Debug for Call<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}
