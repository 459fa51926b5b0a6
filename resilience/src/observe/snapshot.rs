//! The one shape in which every policy is shown.

use std::sync::Arc;
use std::time::SystemTime;

use serde_json::Value;

use crate::{CallTotals, Event};

/// Named values, in the order in which they are shown.
pub(super) type Fields = Vec<(&'static str, Value)>;

/// Any one policy at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The policy's name.
    pub name: String,
    /// Its meters, under Resilience4j's names and tags. There are none if `metrics.enabled` is false.
    pub meters: Vec<Meter>,
    /// Its main figures, each under a heading for people.
    pub figures: Vec<(&'static str, Value)>,
    /// Its status in Spring's words, such as `UP`, if it has `registerHealthIndicator`.
    pub health: Option<&'static str>,
    /// The details that Resilience4j's actuator gives.
    pub details: Vec<(&'static str, Value)>,
}

/// One series of a meter.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Meter {
    /// With dots, such as `resilience4j.retry.calls`.
    pub name: &'static str,
    /// What it measures.
    pub description: &'static str,
    /// `name`, the file's own `tags`, and perhaps `kind` or `state`.
    pub tags: Vec<(String, String)>,
    /// Its value.
    pub reading: Reading,
}

/// A meter's value.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Reading {
    /// A number that goes up and down.
    Gauge(f64),
    /// A count since the policy was made.
    Counter(u64),
    /// Calls and their durations since the policy was made.
    Timer(CallTotals),
}

/// Something that any one policy did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PolicyEvent {
    /// The policy's name.
    pub name: Arc<str>,
    /// When it happened.
    pub time: SystemTime,
    /// Resilience4j's name for it, such as `STATE_TRANSITION`.
    pub event_type: &'static str,
    /// Resilience4j's further fields for it.
    pub fields: Vec<(&'static str, Value)>,
}

impl PolicyEvent {
    pub(super) fn new<K>(event: &Event<K>, event_type: &'static str, fields: Fields) -> Self {
        Self {
            name: Arc::clone(&event.name),
            time: event.time,
            event_type,
            fields,
        }
    }
}

impl Snapshot {
    pub(super) fn gauge(
        &mut self,
        name: &'static str,
        description: &'static str,
        value: impl Into<f64>,
    ) {
        self.add(name, description, None, Reading::Gauge(value.into()));
    }

    pub(super) fn by_kind(
        &mut self,
        name: &'static str,
        description: &'static str,
        readings: &[(&str, Reading)],
    ) {
        for (kind, reading) in readings {
            self.add(name, description, Some(("kind", kind)), *reading);
        }
    }

    pub(super) fn add(
        &mut self,
        name: &'static str,
        description: &'static str,
        tag: Option<(&str, &str)>,
        reading: Reading,
    ) {
        let tags = tag
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect();
        self.meters.push(Meter {
            name,
            description,
            tags,
            reading,
        });
    }
}
