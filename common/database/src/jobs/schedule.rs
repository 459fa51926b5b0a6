//! When a scheduled job is due.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use gmap_properties::MAX_DURATION;

use gmap_core::config::{ConfigError, Property, Section};

/// When a job is queued.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// Five fields, or Spring's six with seconds of 0. Times are UTC.
    Cron(String),
    /// `initial_delay` counts from when a worker first sees the schedule, not from each restart.
    FixedRate {
        /// The time from one tick to the next.
        rate: Duration,
        /// The time until the first.
        initial_delay: Duration,
    },
}

impl Schedule {
    /// See [`Schedule::Cron`].
    pub fn cron(expression: &str) -> Self {
        Self::Cron(expression.to_owned())
    }

    /// The keys are those of Spring's `@Scheduled`, where a `cron` of `-` turns it off.
    pub(super) fn read(section: &Section<'_>, default: &Self) -> Result<Option<Self>, ConfigError> {
        let (cron, rate, initial_delay) = match default {
            Self::Cron(expression) => (expression.as_str(), Duration::ZERO, Duration::ZERO),
            Self::FixedRate {
                rate,
                initial_delay,
            } => ("", *rate, *initial_delay),
        };
        let cron = section.get(
            "cron",
            if section.has("fixedRate") { "" } else { cron }.to_owned(),
        )?;
        let rate = section.within("fixedRate", rate, Duration::from_secs(1)..=MAX_DURATION)?;
        let initial_delay = section.get("initialDelay", initial_delay)?;
        match cron.as_str() {
            "-" => Ok(None),
            "" if rate.is_zero() => Err(section.error("", "needs cron or fixedRate")),
            "" => Ok(Some(Self::FixedRate {
                rate,
                initial_delay,
            })),
            _ if section.has("fixedRate") => {
                Err(section.error("fixedRate", "cannot be set together with cron"))
            }
            _ => parse(&cron)
                .map(|_| Some(Self::cron(&cron)))
                .map_err(|problem| section.error("cron", problem)),
        }
    }

    pub(super) fn first(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match self {
            Self::Cron(_) => self.next(now, now),
            Self::FixedRate { initial_delay, .. } => Some(now + *initial_delay),
        }
    }

    /// Whether `next_run` is later than this schedule could have made it, unless the clock went
    /// back. A cron schedule may be one tick ahead, so that a small step back repeats no tick.
    pub(super) fn is_too_far_off(
        &self,
        next_run: DateTime<Utc>,
        now: DateTime<Utc>,
        has_run: bool,
    ) -> bool {
        let latest = match self {
            Self::Cron(_) => self.next(now, now).and_then(|next| self.next(next, next)),
            Self::FixedRate { rate, .. } if has_run => Some(now + *rate),
            Self::FixedRate {
                rate,
                initial_delay,
            } => Some(now + *rate.max(initial_delay)),
        };
        latest.is_some_and(|latest| next_run > latest)
    }

    /// The tick after the one that was `due`. Ticks missed while no worker ran are not made up for.
    pub(super) fn next(&self, due: DateTime<Utc>, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match self {
            Self::Cron(expression) => parse(expression)
                .ok()?
                .find_next_occurrence(&whole_seconds(now)?, false)
                .ok(),
            Self::FixedRate { rate, .. } => {
                let missed = (now - due)
                    .to_std()
                    .unwrap_or_default()
                    .div_duration_f64(*rate)
                    .floor();
                Some(due + rate.mul_f64(missed + 1.0))
            }
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron(expression) => write!(f, "cron {expression}"),
            Self::FixedRate {
                rate,
                initial_delay,
            } => {
                write!(
                    f,
                    "every {}, first after {}",
                    rate.show(),
                    initial_delay.show()
                )
            }
        }
    }
}

fn whole_seconds(time: DateTime<Utc>) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(time.timestamp(), 0)
}

fn parse(expression: &str) -> Result<Cron, String> {
    let fields: Vec<_> = expression.split_whitespace().collect();
    let is_springs = fields.len() == 6;
    if is_springs && fields[0].parse() != Ok(0_u8) {
        return Err(
            "the first of six fields is seconds, and must be 0; for less than a minute, use fixedRate"
                .to_owned(),
        );
    }
    // Given both a day of the month and of the week, Spring wants both to match, and Unix either.
    let parser = CronParser::builder()
        .seconds(Seconds::Optional)
        .year(Year::Disallowed)
        .dom_and_dow(is_springs)
        .build();
    let cron = parser
        .parse(expression)
        .map_err(|error| format!("not a cron expression of five or six fields: {error}"))?;
    cron.find_next_occurrence(&Utc::now(), false)
        .map_err(|_| "this cron expression never comes due".to_owned())?;
    Ok(cron)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> DateTime<Utc> {
        text.parse().unwrap()
    }

    #[test]
    fn cron_takes_five_fields_or_springs_six() {
        let now = at("2030-01-01T08:00:00.3Z");
        for (expression, next) in [
            ("0 8 * * *", "2030-01-02T08:00:00Z"),
            ("0 0 8 * * *", "2030-01-02T08:00:00Z"),
            ("0 */5 * * * ?", "2030-01-01T08:05:00Z"),
            ("0 0 0 13 * FRI", "2030-09-13T00:00:00Z"),
            ("0 0 13 * FRI", "2030-01-04T00:00:00Z"),
        ] {
            assert_eq!(
                Schedule::cron(expression).next(now, now),
                Some(at(next)),
                "{expression}"
            );
        }
        assert!(parse("*/10 * * * * *").unwrap_err().contains("must be 0"));
        assert!(parse("0 0 30 2 *").unwrap_err().contains("never"));
        assert!(parse("soon").unwrap_err().contains("five or six"));
    }

    #[test]
    fn a_small_step_back_of_the_clock_repeats_no_cron_tick() {
        let daily = Schedule::cron("0 8 * * *");
        let next_run = at("2030-01-05T08:00:00Z");
        assert!(!daily.is_too_far_off(next_run, at("2030-01-04T07:59:00Z"), true));
        assert!(daily.is_too_far_off(next_run, at("2030-01-03T07:59:00Z"), true));
    }

    #[test]
    fn a_fixed_rate_neither_drifts_nor_catches_up() {
        let schedule = Schedule::FixedRate {
            rate: Duration::from_secs(60),
            initial_delay: Duration::from_secs(5),
        };
        assert_eq!(
            schedule.first(at("2030-01-01T00:00:00Z")),
            Some(at("2030-01-01T00:00:05Z"))
        );
        assert_eq!(
            schedule.next(at("2030-01-01T00:00:05Z"), at("2030-01-01T00:10:06Z")),
            Some(at("2030-01-01T00:11:05Z"))
        );
    }
}
