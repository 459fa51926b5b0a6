//! What a file really sets, for people and for programs.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use gmap_properties::{Origin, Property};
use serde_json::{Map, Value as Json, json};

use super::Settings;
use super::instance::Instance;
use super::keys::{Key, PolicyKind, Type, Value};
use crate::FailureKind::{self, *};
use crate::circuit_breaker::Verdict;

/// One line of the table of failure kinds.
struct Treatment {
    failure: String,
    retried: Option<bool>,
    counted: Option<&'static str>,
}

impl Settings {
    /// Each instance's settings and their sources, the nesting, how each kind of failure is
    /// treated, the longest a call can take, and the warnings. It is for people, and may change.
    pub fn report(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = self.write_report(&mut text);
        text
    }

    /// The same as JSON: `{"circuitbreaker":{NAME:{KEY:VALUE}},…,"sources","order","pipelines","warnings"}`,
    /// with durations in milliseconds.
    pub fn report_json(&self) -> String {
        let (mut report, mut sources) = (Map::new(), json!({}));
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
        let pipelines = self.names().into_iter().map(|name| {
            let row = |t: Treatment| (t.failure, json!({ "retried": t.retried, "counted": t.counted }));
            let failures: Map<_, _> = self.treatments(name).into_iter().map(row).collect();
            let worst_case = self.worst_case(name).map(|time| to_json(Value::Time(time)));
            (
                name.to_owned(),
                json!({ "nesting": self.nesting(name), "worstCase": worst_case, "failures": failures }),
            )
        });
        let warnings = self
            .warnings
            .iter()
            .map(|warning| json!({ "key": warning.key, "message": warning.message }));
        report.insert("sources".to_owned(), sources);
        report.insert(
            "order".to_owned(),
            self.order().map(PolicyKind::section).collect(),
        );
        report.insert("pipelines".to_owned(), Json::Object(pipelines.collect()));
        report.insert("warnings".to_owned(), warnings.collect());
        format!("{:#}", Json::Object(report))
    }

    fn write_report(&self, out: &mut String) -> fmt::Result {
        let order: Vec<_> = self.order().map(PolicyKind::section).collect();
        writeln!(out, "Nesting, outermost first: {}", order.join(" > "))?;
        if self.names().is_empty() {
            writeln!(
                out,
                "\nNo instance is declared. A name gets its settings on first use."
            )?;
        }
        for name in self.names() {
            writeln!(out, "\n{name}: {}", self.nesting(name))?;
            for (kind, _) in self.declared().filter(|(_, declared)| *declared == name) {
                writeln!(out, "  {kind}")?;
                let instance = self.instance(kind, name);
                for key in shown_keys(kind) {
                    let (value, source) = (
                        instance.value(key.name).to_string(),
                        source(instance, name, key),
                    );
                    writeln!(out, "    {:<45} {value:<12} {source}", key.name)?;
                }
            }
            let treatments = self.treatments(name);
            if !treatments.is_empty() {
                writeln!(
                    out,
                    "  {:<18} {:<8} the breaker counts it as",
                    "failure", "retried"
                )?;
            }
            for Treatment {
                failure,
                retried,
                counted,
            } in treatments
            {
                let retried = retried.map_or("-", |retried| if retried { "yes" } else { "no" });
                writeln!(
                    out,
                    "    {failure:<16} {retried:<8} {}",
                    counted.unwrap_or("-")
                )?;
            }
            match self.worst_case(name) {
                Some(time) => writeln!(out, "  One call takes at most {}.", time.show())?,
                None => writeln!(
                    out,
                    "  One call has no time limit: there is no time limiter of this name."
                )?,
            }
        }
        writeln!(out, "\nWarnings: {}", self.warnings.len())?;
        self.warnings
            .iter()
            .try_for_each(|warning| writeln!(out, "  {}\n    {}", warning.key, warning.message))
    }

    fn names(&self) -> BTreeSet<&str> {
        self.declared().map(|(_, name)| name).collect()
    }

    fn nesting(&self, name: &str) -> String {
        let members = self.members(name).unwrap_or_default();
        members
            .iter()
            .rev()
            .fold("call".to_owned(), |inner, (kind, _)| {
                format!("{kind}({inner})")
            })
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
            rows.extend(
                (hundred..hundred + 99)
                    .map(|status| treat(Http(status)))
                    .filter(|t| (t.retried, t.counted) != rule),
            );
        }
        rows.extend([Other, BulkheadFull, RateLimited, CircuitOpen].map(treat));
        rows
    }
}

fn shown_keys(kind: PolicyKind) -> impl Iterator<Item = &'static Key> {
    kind.keys()
        .filter(|key| !matches!(key.kind, Type::JavaOnly(_)))
}

fn source(instance: Instance<'_>, name: &str, key: &Key) -> String {
    let Some(written) = instance.values.and_then(|values| values.get(key.name)) else {
        return "default".to_owned();
    };
    let origin = match &written.origin {
        Origin::File { .. } => format!("file {}", written.origin),
        Origin::Environment { .. } => written.origin.to_string(),
    };
    match written
        .block
        .strip_prefix(&format!("resilience4j.{}.configs.", instance.kind))
    {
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
