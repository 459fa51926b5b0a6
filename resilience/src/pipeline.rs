//! Policies nested around one call.

use std::fmt;
use std::sync::Arc;

use crate::{
    Bulkhead, Call, CircuitBreaker, Classify, Error, Policy, RateLimiter, Retry, TimeLimiter,
};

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
    pub async fn run<T, E, Fut>(&self, operation: impl FnMut() -> Fut) -> Result<T, Error<E>>
    where
        E: Classify,
        Fut: Future<Output = Result<T, E>>,
    {
        self.call().run(operation).await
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
        Call::new(&self.policies)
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
