//! Text to typed values, in the forms that Spring accepts.

use std::net::IpAddr;
use std::time::Duration;

/// The longest duration a key may hold. It keeps all arithmetic on clocks far from overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);

/// A type that a configuration value can have.
pub trait Property: Sized {
    /// Reads trimmed text, or says what was expected (such as "a whole number").
    fn parse(text: &str) -> Result<Self, String>;

    /// The value as it would be written.
    fn show(&self) -> String;
}

/// The trimmed, non-empty items of a comma-separated list.
pub(crate) fn split_commas(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

macro_rules! from_str_property {
    ($expected:literal: $($type:ty),+) => {$(
        impl Property for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| $expected.to_owned())
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )+};
}

from_str_property!("text": String);
from_str_property!("an IP address": IpAddr);

macro_rules! whole_number_property {
    ($($type:ty),+) => {$(
        impl Property for $type {
            fn parse(text: &str) -> Result<Self, String> {
                // YAML 1.1, which Spring reads, allows `10_000`.
                text.replace('_', "").parse().map_err(|_| "a whole number".to_owned())
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )+};
}

whole_number_property!(u16, u32, usize, i64);

impl Property for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| "a number".to_owned())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Property for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("true or false".to_owned()),
        }
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// Each unit with its length in nanoseconds, longest first.
const UNITS: [(&str, u128); 7] = [
    ("d", 86_400_000_000_000),
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

impl Property for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        let parsed = if text.starts_with(['P', 'p']) {
            iso_duration(text)
        } else {
            simple_duration(text)
        };
        parsed
            .filter(|duration| *duration <= MAX_DURATION)
            .ok_or_else(|| "a duration such as 10s, 500ms, 10000 or PT10S".to_owned())
    }

    fn show(&self) -> String {
        let nanos = self.as_nanos();
        match UNITS
            .iter()
            .find(|(_, size)| nanos >= *size && nanos.is_multiple_of(*size))
        {
            Some((unit, size)) => format!("{}{unit}", nanos / size),
            None => "0ms".to_owned(),
        }
    }
}

fn simple_duration(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = if number == text {
        "ms"
    } else {
        &text[number.len()..]
    };
    let (_, size) = UNITS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    let count: u64 = number.replace('_', "").parse().ok()?;
    let nanos = u128::from(count) * size;
    Some(Duration::from_nanos(nanos.try_into().ok()?))
}

fn iso_duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.parse().ok()?;
    let signed = span
        .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .ok()?;
    signed.try_into().ok()
}
