//! The changes to try for a broken check. Each kind of check has its own likely causes.

use std::time::Duration;

use gmap_resilience::internal::Value;
use gmap_resilience::internal::keys::breaker;
use gmap_resilience::{Backoff, RetryConfig};
use gmap_settings::longest_retry;

use super::edits::EditGroup;
use super::tunable::TunableSettings;
use gmap_scenario::plan::{Counted, Metric};

/// The groups of edits that the search applies in one step.
pub(super) type CandidateChange = Vec<EditGroup>;

const WINDOWS: [u32; 4] = [50, 20, 10, 6];
const PAUSE: Duration = Duration::from_millis(100);

/// The changes that might fix `metric` on one link, with the milder of two similar changes first. A
/// healthy call takes up to `slow`. The caller's own caller gives up after `outer_timeout`.
pub(super) fn changes_to_try(
    tunable: &TunableSettings<'_>,
    metric: Metric,
    slow: Duration,
    outer_timeout: Option<Duration>,
) -> Vec<CandidateChange> {
    let attempts = tunable.policies.attempts();
    let lists = tunable.fixed_exception_lists().into_iter();
    let mut options = Vec::from_iter(lists.map(|group| vec![group]));
    match metric {
        Metric::Share {
            counted, within, ..
        } => {
            if let Some(within) = within {
                options.extend(within_budget(tunable, within.0));
            }
            if counted != Counted::Answered {
                options.extend(more_successes(tunable, slow));
            }
            if within.is_none() || counted == Counted::Answered {
                options.extend(shorter_timeouts(tunable, slow));
            }
            options.extend(opens_sooner(tunable));
        }
        Metric::CallsPerRequest(_) => {
            options.extend(opens_sooner(tunable));
            options.extend(fewer_attempts(tunable, attempts));
            options.extend(open_waits(tunable, |wait| [wait * 2, wait * 4]));
            options.extend(fewer_trials(tunable));
            options.extend(shorter_timeouts(tunable, slow));
        }
        Metric::RecoversWithin(limit) => {
            options.extend(open_waits(tunable, |_| {
                [limit.0 * 2 / 3, limit.0 / 3, limit.0 / 6]
            }));
            options.extend(fewer_trials(tunable));
            options.extend(fewer_attempts(tunable, attempts));
            options.extend(shorter_timeouts(tunable, slow));
            options.extend(opens_sooner(tunable));
        }
        Metric::AbandonedCalls(_) => {
            options.extend(
                outer_timeout
                    .into_iter()
                    .flat_map(|it| within_budget(tunable, it)),
            );
            options.extend(fewer_attempts(tunable, attempts));
            // A longer timeout would only wait for the fault to end, unless the present one cuts off healthy calls.
            if tunable.policies.timeout().is_some_and(|now| now < slow) {
                options.extend(more_successes(tunable, slow));
            }
        }
        Metric::RetryPause(pause) if attempts > 1 => {
            options.push(vec![tunable.wait(round(pause.0 * 2).max(PAUSE))]);
        }
        // The other checks, such as a healthy start, break because requests fail.
        _ => options.extend(more_successes(tunable, slow)),
    }
    options
}

/// Timeouts and waits with which all attempts fit in `budget`, or leave room for other work.
fn within_budget(tunable: &TunableSettings<'_>, budget: Duration) -> Vec<CandidateChange> {
    let mut retry = tunable.policies.retry().cloned().unwrap_or_else(|| {
        let mut none = RetryConfig::default();
        none.backoff = Backoff::fixed(Duration::ZERO);
        none
    });
    let (now, wait) = (tunable.policies.attempts(), retry.backoff.wait);
    retry.backoff.wait = wait.min(round(budget / 15));
    let mut options = Vec::new();
    for attempts in [now, 2, 1].into_iter().filter(|count| *count <= now) {
        retry.max_attempts = attempts;
        let waits = longest_retry(&retry, Duration::ZERO);
        for share in [0.95, 0.7, 0.4] {
            let timeout = round(budget.mul_f64(share).saturating_sub(waits) / attempts);
            let mut rest = vec![tunable.attempts(attempts)];
            if attempts > 1 && retry.backoff.wait < wait {
                rest.push(tunable.wait(retry.backoff.wait));
            }
            if tunable.policies.timeout().is_none_or(|now| timeout < now) {
                rest.push(tunable.timeout(timeout));
            }
            options.push(rest);
        }
    }
    // A client's timeout key may be shared with a dependency that needs longer, so a timeout for
    // this link alone is tried too.
    let alone = tunable.own_timeout(round(budget.mul_f64(0.9)));
    options.push(vec![tunable.attempts(1), alone]);
    options
}

fn shorter_timeouts(tunable: &TunableSettings<'_>, slow: Duration) -> Vec<CandidateChange> {
    let times =
        [slow.saturating_mul(12), slow.saturating_mul(5)].map(|time| round(time.max(PAUSE)));
    let shorter = times
        .into_iter()
        .filter(|time| tunable.policies.timeout().is_none_or(|now| *time < now));
    shorter.map(|time| vec![tunable.timeout(time)]).collect()
}

fn more_successes(tunable: &TunableSettings<'_>, slow: Duration) -> Vec<CandidateChange> {
    let attempts = tunable.policies.attempts();
    let mut options = vec![vec![tunable.larger_bulkhead()]];
    for more in [attempts.saturating_add(1), attempts.saturating_add(2)]
        .into_iter()
        .filter(|it| *it <= 6)
    {
        let pause = if tunable.policies.retry().is_none() {
            tunable.wait(PAUSE)
        } else {
            Vec::new()
        };
        options.push(vec![tunable.attempts(more), pause]);
    }
    if let Some(now) = tunable.policies.timeout() {
        options.push(vec![
            tunable.timeout(round(now.saturating_mul(2).max(slow.saturating_mul(4)))),
        ]);
    }
    options.push(vec![
        tunable.of_breaker(breaker::FAILURE_RATE.any, Value::Number(80.0)),
    ]);
    options
}

fn fewer_attempts(tunable: &TunableSettings<'_>, attempts: u32) -> Vec<CandidateChange> {
    let fewer = [2, 1].into_iter().filter(|count| *count < attempts);
    let groups = fewer
        .map(|count| tunable.attempts(count))
        .chain([tunable.retry_budget()]);
    groups.map(|group| vec![group]).collect()
}

fn opens_sooner(tunable: &TunableSettings<'_>) -> Vec<CandidateChange> {
    let is_smaller = |calls: &u32| {
        tunable.policies.breaker().is_none_or(|breaker| {
            *calls < breaker.sliding_window_size
                || breaker.sliding_window_type != gmap_resilience::SlidingWindowType::CountBased
        })
    };
    WINDOWS
        .into_iter()
        .filter(is_smaller)
        .map(|calls| vec![tunable.window(calls)])
        .collect()
}

fn fewer_trials(tunable: &TunableSettings<'_>) -> Vec<CandidateChange> {
    let now = tunable
        .policies
        .breaker()
        .map_or(0, |it| it.permitted_number_of_calls_in_half_open_state);
    let fewer = [5, 2].into_iter().filter(|calls| *calls < now);
    fewer
        .map(|calls| vec![tunable.of_breaker(breaker::TRIAL_CALLS.any, Value::Whole(calls))])
        .collect()
}

fn open_waits<const N: usize>(
    tunable: &TunableSettings<'_>,
    waits: impl Fn(Duration) -> [Duration; N],
) -> Vec<CandidateChange> {
    let now = tunable
        .policies
        .breaker()
        .map(|breaker| breaker.wait_in_open_state.wait);
    let waits = now.into_iter().flat_map(waits);
    waits
        .map(|wait| vec![tunable.of_breaker(breaker::OPEN_WAIT.any, Value::Time(round(wait)))])
        .collect()
}

/// Rounds down to a value that a person would choose, such as 650ms, 1250ms or 5s.
fn round(time: Duration) -> Duration {
    let millis = u64::try_from(time.as_millis())
        .unwrap_or(u64::MAX)
        .clamp(10, 3_600_000);
    let magnitude = 10_u64.pow(millis.ilog10());
    let step = match millis / magnitude {
        1 if magnitude >= 100 => magnitude / 4,
        _ => magnitude / 2,
    };
    Duration::from_millis(millis / step * step)
}
