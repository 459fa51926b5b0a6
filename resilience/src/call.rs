//! One call's way in through the policies, and out again.
//!
//! It keeps a stack of the policies that it is in. Nested futures would each need an allocation.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use gmap_properties::MAX_DURATION;
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::retry::Attempts;
use crate::{
    BulkheadSlot, CircuitPermit, Classify, Error, FailureKind, Policy, Refusal, TimeLimiter,
    TimeLimiterEvent,
};

/// A policy that the call is in.
enum Frame<'c, E> {
    Breaker(CircuitPermit<'c>),
    Bulkhead {
        _slot: BulkheadSlot<'c>,
    },
    RateLimiter,
    /// With when it fires.
    TimeLimiter(&'c TimeLimiter, Instant),
    /// With the last failure that was no refusal.
    Retry(Attempts<'c>, Option<Error<E>>),
}

/// Outermost first, with room for one policy of each kind.
type Frames<'c, E> = SmallVec<[Frame<'c, E>; 5]>;

type ResultTest<'c, T> = &'c (dyn Fn(&T) -> bool + Sync);

/// One call through a [`Pipeline`](crate::Pipeline), not yet started.
#[must_use = "nothing happens until `run` is awaited"]
pub struct Call<'c, T> {
    policies: &'c [Policy],
    deadline: Option<Instant>,
    deadline_is_callers: bool,
    may_repeat: bool,
    retry_if: Option<ResultTest<'c, T>>,
    record_if: Option<ResultTest<'c, T>>,
}

impl<'c, T> Call<'c, T> {
    pub(crate) fn new(policies: &'c [Policy]) -> Self {
        Self {
            policies,
            deadline: None,
            deadline_is_callers: false,
            may_repeat: true,
            retry_if: None,
            record_if: None,
        }
    }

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
        let mut frames = Frames::new();
        loop {
            let limit = nearest_limit(&frames);
            let ended = match self.policies.get(frames.len()) {
                None => within(limit, pin!(self.attempt(&mut operation))).await,
                Some(policy) => match within(limit, pin!(self.enter(policy))).await {
                    Some(Ok(frame)) => {
                        frames.push(frame);
                        continue;
                    }
                    Some(Err(refusal)) => Some(Err(refusal)),
                    None => None,
                },
            };
            let result = ended.unwrap_or_else(|| time_out(&mut frames));
            if let Some(result) = self.leave(&mut frames, result).await {
                return result;
            }
        }
    }

    async fn enter<E>(&self, policy: &'c Policy) -> Result<Frame<'c, E>, Error<E>> {
        match policy {
            Policy::CircuitBreaker(breaker) => Ok(Frame::Breaker(breaker.try_acquire()?)),
            Policy::Retry(retry) => Ok(Frame::Retry(
                retry.begin(self.deadline, self.may_repeat),
                None,
            )),
            Policy::TimeLimiter(limiter) => Ok(Frame::TimeLimiter(
                limiter,
                Instant::now() + limiter.config().timeout_duration,
            )),
            Policy::RateLimiter(limiter) => match limiter.acquire_within(self.time_left()).await {
                Ok(()) => Ok(Frame::RateLimiter),
                Err(refusal) => {
                    let would_have_waited =
                        refusal.retry_after() <= Some(limiter.config().timeout_duration);
                    Err(self.refused(refusal, would_have_waited))
                }
            },
            Policy::Bulkhead(bulkhead) => {
                match bulkhead.acquire_within(|| self.time_left()).await {
                    Ok(slot) => Ok(Frame::Bulkhead { _slot: slot }),
                    Err(refusal) => Err(self.refused(refusal, self.time_left().is_zero())),
                }
            }
        }
    }

    /// Takes `result` out through the policies. `None` means that a retry has sent the call in again.
    async fn leave<E: Classify>(
        &self,
        frames: &mut Frames<'c, E>,
        mut result: Result<T, Error<E>>,
    ) -> Option<Result<T, Error<E>>> {
        while let Some(frame) = frames.pop() {
            let (mut attempts, earlier_failure) = match frame {
                Frame::Retry(attempts, earlier_failure) => (attempts, earlier_failure),
                other => {
                    self.report(other, &result);
                    continue;
                }
            };
            let wait = match &result {
                Ok(value) if passes(self.retry_if, value) => attempts.after_result(),
                Ok(_) => {
                    attempts.succeeded();
                    continue;
                }
                Err(error) => attempts.after_error(error),
            };
            let goes_on = match wait {
                Some(wait) => within(nearest_limit(frames), pin!(attempts.wait(wait))).await,
                None => Some(false),
            };
            result = match goes_on {
                Some(true) => {
                    let failure = result.err().filter(|error| !error.kind().is_local());
                    frames.push(Frame::Retry(attempts, failure.or(earlier_failure)));
                    return None;
                }
                Some(false) => after_last_attempt(&attempts, result, earlier_failure),
                None => time_out(frames),
            };
        }
        Some(result)
    }

    fn report<E: Classify>(&self, frame: Frame<'c, E>, result: &Result<T, Error<E>>) {
        match (frame, result) {
            (Frame::Breaker(permit), Ok(value)) if passes(self.record_if, value) => {
                permit.failure("the result counts as a failure")
            }
            (Frame::Breaker(permit), Ok(_)) => permit.success(),
            (Frame::Breaker(permit), Err(error)) => permit.error(error),
            (Frame::TimeLimiter(limiter, _), Ok(_)) => limiter.record(TimeLimiterEvent::Success),
            (Frame::TimeLimiter(limiter, _), Err(_)) => limiter.record(TimeLimiterEvent::Error),
            _ => {}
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

fn after_last_attempt<T, E: Classify>(
    attempts: &Attempts<'_>,
    result: Result<T, Error<E>>,
    earlier_failure: Option<Error<E>>,
) -> Result<T, Error<E>> {
    let error = match result {
        Ok(value) => return attempts.unacceptable(value),
        Err(error) => error,
    };
    // A refusal says nothing about the dependency, but an earlier failure does.
    // An open breaker has counted that failure already.
    let says_nothing = error.kind().is_local() && error.kind() != FailureKind::CircuitOpen;
    Err(earlier_failure
        .filter(|_| says_nothing && attempts.prefers_earlier_failure())
        .unwrap_or(error))
}

/// When the first of the time limiters fires.
fn nearest_limit<E>(frames: &[Frame<'_, E>]) -> Option<Instant> {
    let limits = frames.iter().filter_map(|frame| match frame {
        Frame::TimeLimiter(_, limit) => Some(*limit),
        _ => None,
    });
    limits.min()
}

/// Abandons all that is inside the time limiter that has fired.
fn time_out<T, E>(frames: &mut Frames<'_, E>) -> Result<T, Error<E>> {
    let fired = nearest_limit(frames);
    while let Some(frame) = frames.pop() {
        if let Frame::TimeLimiter(limiter, limit) = frame
            && Some(limit) == fired
        {
            limiter.record(TimeLimiterEvent::Timeout);
            break;
        }
    }
    Err(Error::TimedOut)
}

/// `None` if `limit` comes first. Work that is ready at once needs no timer.
async fn within<F: Future>(limit: Option<Instant>, mut work: Pin<&mut F>) -> Option<F::Output> {
    let Some(limit) = limit else {
        return Some(work.await);
    };
    if let Poll::Ready(output) = poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
        return Some(output);
    }
    tokio::time::timeout_at(limit, work).await.ok()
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
