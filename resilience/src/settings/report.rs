//! What a file really sets, for people and for programs.

use std::fmt::{self, Write};

use gmap_properties::Origin;
use serde_json::{Map, Value as Json, json};

use super::effective::Settings;
use super::instance::Instance;
use super::keys::{Key, PolicyKind};
use super::value::{Type, Value};
use crate::FailureKind::{self, *};
use crate::circuit_breaker::Verdict;

/// One line of the table of failure kinds.
struct Treatment {
    failure: String,
    retried: Option<bool>,
    counted: Option<&'static str>,
}

impl Settings {
    /// Each instance's settings and their sources as JSON, with durations in milliseconds:
    /// `{"circuitbreaker":{NAME:{KEY:VALUE}},…,"sources","order","pipelines","warnings"}`.
    pub fn report_json(&self) -> String {
        format!("{:#}", self.json())
    }

    pub(super) fn json(&self) -> Json {
        let mut report = Map::new();
        let mut sources = json!({});
        for kind in PolicyKind::ALL {
            report.insert(kind.to_string(), json!({}));
        }
        for (kind, name) in self.declared() {
            let instance = self.instance(kind, name);
            for key in shown_keys(kind) {
                report[kind.section()][name][key.name] = to_json(instance.value(key.name));
                sources[kind.section()][name][key.name] = source(instance, name, key).into();
            }
        }
        let pipelines = self
            .names()
            .into_iter()
            .map(|name| (name.to_owned(), self.pipeline_json(name)));
        let warnings = self
            .warnings()
            .iter()
            .map(|warning| json!({ "key": warning.key, "message": warning.message }));
        report.insert("sources".to_owned(), sources);
        report.insert(
            "order".to_owned(),
            self.order().map(PolicyKind::section).collect(),
        );
        report.insert("pipelines".to_owned(), Json::Object(pipelines.collect()));
        report.insert("warnings".to_owned(), warnings.collect());
        Json::Object(report)
    }

    fn pipeline_json(&self, name: &str) -> Json {
        let mut failures = Map::new();
        for row in self.treatments(name) {
            let treatment = json!({ "retried": row.retried, "counted": row.counted });
            failures.insert(row.failure, treatment);
        }
        let worst_case = self.worst_case(name).map(|time| to_json(Value::Time(time)));
        json!({ "nesting": self.nesting(name), "worstCase": worst_case, "failures": failures })
    }

    /// Each value that is set, with its source; or with `everything`, all that there is to know.
    pub(super) fn write_details(&self, out: &mut String, everything: bool) -> fmt::Result {
        for name in self.names() {
            writeln!(out, "\nSettings of {name}")?;
            for (kind, _) in self.declared().filter(|(_, declared)| *declared == name) {
                let instance = self.instance(kind, name);
                for key in shown_keys(kind).filter(|key| everything || instance.is_set(key.name)) {
                    let setting = format!("{kind}.{}: {}", key.name, instance.value(key.name));
                    writeln!(out, "  {setting:<64} {}", source(instance, name, key))?;
                }
            }
            if everything {
                write_treatments(out, &self.treatments(name))?;
            }
        }
        Ok(())
    }

    /// Such as `retry(circuitbreaker(call))`.
    pub(super) fn nesting(&self, name: &str) -> String {
        let mut nesting = "call".to_owned();
        for (kind, _) in self.members(name).unwrap_or_default().iter().rev() {
            nesting = format!("{kind}({nesting})");
        }
        nesting
    }

    fn treatments(&self, name: &str) -> Vec<Treatment> {
        let declared = |kind| {
            self.declared()
                .any(|member| member == (kind, name))
                .then(|| self.instance(kind, name))
        };
        let retry = declared(PolicyKind::Retry).map(|instance| instance.retry());
        let breaker =
            declared(PolicyKind::CircuitBreaker).map(|instance| instance.circuit_breaker());
        if retry.is_none() && breaker.is_none() {
            return Vec::new();
        }
        let treat = |kind: FailureKind| Treatment {
            failure: kind.to_string(),
            retried: retry
                .as_ref()
                .map(|retry| retry.max_attempts > 1 && retry.retries(kind)),
            counted: breaker.as_ref().map(|breaker| match breaker.verdict(kind) {
                Verdict::Success => "success",
                Verdict::Failure => "failure",
                Verdict::Ignored | Verdict::NotCounted => "nothing",
            }),
        };
        let mut rows: Vec<_> = [Connect, Io, SocketTimeout, Timeout].map(treat).into();
        for hundred in [500, 400] {
            // No class names the last status of a range, so it stands for the range.
            let usual = Treatment {
                failure: format!("http-{}xx", hundred / 100),
                ..treat(Http(hundred + 99))
            };
            let rule = (usual.retried, usual.counted);
            rows.push(usual);
            for status in hundred..hundred + 99 {
                let row = treat(Http(status));
                if (row.retried, row.counted) != rule {
                    rows.push(row);
                }
            }
        }
        rows.extend([Other, BulkheadFull, RateLimited, CircuitOpen].map(treat));
        rows
    }
}

fn write_treatments(out: &mut String, rows: &[Treatment]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "  {:<18} {:<8} the breaker counts it as",
        "failure", "retried"
    )?;
    for row in rows {
        let retried = match row.retried {
            Some(true) => "yes",
            Some(false) => "no",
            None => "-",
        };
        let counted = row.counted.unwrap_or("-");
        writeln!(out, "    {:<16} {retried:<8} {counted}", row.failure)?;
    }
    Ok(())
}

fn shown_keys(kind: PolicyKind) -> impl Iterator<Item = &'static Key> {
    kind.keys()
        .filter(|key| !matches!(key.value_type, Type::JavaOnly(_)))
}

fn source(instance: Instance<'_>, name: &str, key: &Key) -> String {
    let Some(written) = instance.values.and_then(|values| values.get(key.name)) else {
        return "default".to_owned();
    };
    let origin = match &written.origin {
        Origin::File { .. } => format!("file {}", written.origin),
        Origin::Environment { .. } => written.origin.to_string(),
    };
    let configs = format!("resilience4j.{}.configs.", instance.kind);
    match written.block.strip_prefix(&configs) {
        Some(config) if config == name => format!("config of the same name, {origin}"),
        Some(config) => format!("base config {config}, {origin}"),
        None => origin,
    }
}

fn to_json(value: Value) -> Json {
    let number = |number: f64| {
        if number.fract() == 0.0 {
            json!(number as u64)
        } else {
            json!(number)
        }
    };
    match value {
        Value::Unset => Json::Null,
        Value::Whole(whole) => whole.into(),
        Value::Number(value) => number(value),
        Value::Time(time) => number(time.as_nanos() as f64 / 1e6),
        Value::Flag(flag) => flag.into(),
        Value::Text(text) => text.into(),
        Value::Classes(classes) => classes.into(),
    }
}
