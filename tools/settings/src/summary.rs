//! Describes a policy's or a client's settings in one line of plain words.

use std::fmt;
use std::time::Duration;

use gmap_properties::Property;
use gmap_resilience::internal::Instance;
use gmap_resilience::internal::keys::{breaker, time_limiter};
use gmap_resilience::{Backoff, Growth, PolicyKind, SlidingWindowType};

use crate::build::Build;
use crate::client::Client;
use crate::evidence::{Certainty, Choice};
use crate::findings::in_words;
use crate::guard::Guard;

pub(crate) fn summary(instance: Instance<'_>) -> String {
    match instance.kind {
        PolicyKind::Retry => retry(instance),
        PolicyKind::CircuitBreaker => circuit_breaker(instance),
        PolicyKind::TimeLimiter => {
            format!(
                "gives up after {}",
                instance.get(time_limiter::TIMEOUT).show()
            )
        }
        PolicyKind::RateLimiter => {
            let limiter = instance.rate_limiter();
            let period = limiter.limit_refresh_period.show();
            format!(
                "{} calls each {period}; {}",
                limiter.limit_for_period,
                others(limiter.timeout_duration)
            )
        }
        PolicyKind::Bulkhead => {
            let bulkhead = instance.bulkhead();
            format!(
                "{} calls at once; {}",
                bulkhead.max_concurrent_calls,
                others(bulkhead.max_wait_duration)
            )
        }
        _ => {
            let pool = instance.bulkhead();
            format!(
                "{} calls at once, and a queue of {}",
                pool.max_concurrent_calls, pool.queue_capacity
            )
        }
    }
}

fn retry(instance: Instance<'_>) -> String {
    let retry = instance.retry();
    match retry.max_attempts {
        1 => "1 attempt".to_owned(),
        attempts => format!(
            "{attempts} attempts, with a wait of {}",
            waits(retry.backoff)
        ),
    }
}

fn circuit_breaker(instance: Instance<'_>) -> String {
    let breaker = instance.circuit_breaker();
    let size = breaker.sliding_window_size;
    let window = match breaker.sliding_window_type {
        SlidingWindowType::CountBased => format!(
            "the last {size} calls (at least {})",
            breaker.minimum_number_of_calls.min(size)
        ),
        _ => format!(
            "the last {size}s of calls (at least {})",
            breaker.minimum_number_of_calls
        ),
    };
    let mut text = format!(
        "opens when {}% of {window} fail",
        breaker.failure_rate_threshold
    );
    if instance.is_set(&breaker::SLOW_CALL_DURATION) || instance.is_set(&breaker::SLOW_CALL_RATE) {
        let threshold = breaker.slow_call_duration_threshold.show();
        text += &format!(
            " or {}% take over {threshold}",
            breaker.slow_call_rate_threshold
        );
    }
    text += &format!(", for {}", waits(breaker.wait_in_open_state));
    if instance.is_set(&breaker::INITIAL_STATE) {
        text += &format!("; it starts {}", breaker.initial_state);
    }
    text
}

fn waits(backoff: Backoff) -> String {
    let mut text = backoff.wait.show();
    if let Some(jitter) = backoff.jitter {
        text += &format!(" ± {}%", (jitter * 100.0).round());
    }
    match backoff.growth {
        Growth::Linear => text += " that grows by as much each time",
        Growth::Exponential(multiplier) => text += &format!(" that grows {multiplier}-fold"),
        _ => {}
    }
    if let Some(cap) = backoff.max_wait {
        text += &format!(", up to {}", cap.show());
    }
    text
}

fn others(wait: Duration) -> String {
    if wait.is_zero() {
        "others are refused".to_owned()
    } else {
        format!("others wait up to {}", wait.show())
    }
}

/// Reads as `Feign (from pom.xml)`, for example.
impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.client, &self.certainty) {
            (client, Certainty::Known) => write!(f, "{client}"),
            (client, Certainty::Assumed) => write!(
                f,
                "{client} (assumed, as the files do not show which client it is)"
            ),
            // The files cannot tell these two apart, and they fail alike.
            (Client::RestTemplate, Certainty::Inferred(source)) => {
                write!(f, "RestTemplate or RestClient (from {source})")
            }
            (Client::NotHttp, Certainty::Inferred(source)) => {
                write!(f, "a client that is not HTTP (from {source})")
            }
            (client, Certainty::Inferred(source)) => write!(f, "{client} (from {source})"),
        }
    }
}

pub(crate) fn versions(build: &Build) -> String {
    match (build.file, build.boot) {
        (Some(file), Some(boot)) => format!("Spring Boot {boot} (from {file})"),
        _ => "no build file shows the version of Spring Boot, so GMAP accepts the keys of every version"
            .to_owned(),
    }
}

/// How long one call can take.
pub(crate) fn longest_call(guard: &Guard<'_>) -> String {
    match (guard.longest_call(), guard.longest_hang()) {
        (Some(time), Some(hang)) if hang < time => format!(
            "One call takes at most {} if the dependency hangs, and {} if it fails with errors that are retried.",
            hang.show(),
            time.show()
        ),
        (Some(time), _) => format!("One call takes at most {}.", time.show()),
        _ if !guard.client().is_http() => "GMAP cannot tell how long one call can take.".to_owned(),
        _ => "One call has no time limit under this name.".to_owned(),
    }
}

pub(crate) fn client(guard: &Guard<'_>, has_timeout_in_code: bool) -> String {
    let (choice, timeout) = (&guard.choice, &guard.timeout);
    if choice.certainty == Certainty::Assumed {
        let candidates = Vec::from_iter(choice.candidates().map(|client| client.to_string()));
        return format!("not known; the candidates are {}", in_words(&candidates));
    }
    let Some(read) = timeout.limit() else {
        return format!("{choice}, with no timeout that GMAP finds in these files");
    };
    let mut text = format!("{choice} waits {} for an answer", read.show());
    if !timeout.connect.is_zero() {
        text += &format!(", after up to {} to connect", timeout.connect.show());
    }
    let origin = timeout.origin.as_ref().map(ToString::to_string);
    let otherwise = if has_timeout_in_code {
        "--read-timeout"
    } else {
        "its default"
    };
    format!("{text} ({})", origin.as_deref().unwrap_or(otherwise))
}
