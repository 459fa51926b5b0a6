//! Refuses a scenario that parses but makes no sense, and says where.

use gmap_properties::{ConfigError, Section, closest};

use super::fault::{Breakage, Fault};
use super::parts::{Dependency, Expectation, Parts};
use super::values::LONGEST;

const MAX_ITEMS: usize = 100;
const MAX_REQUESTS: f64 = 1e7;
const MAX_REPLICAS: u32 = 1000;
const OWN_KEYS: [&str; 6] = [
    "service",
    "dependencies",
    "load",
    "phases",
    "expect",
    "caller",
];
/// Spring's settings may stand in the same file.
const SETTINGS_KEYS: [&str; 5] = ["resilience4j", "gmap", "spring", "feign", "$schema"];

type Checked = Result<(), ConfigError>;

/// Fails at `key` of `place`, which knows the lines.
fn ensure(holds: bool, place: &Section<'_>, key: &str, problem: &str) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(place.error(key, problem))
    }
}

/// Says what was likely meant by a `name` that is not among the `known`.
pub(super) fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    match closest(name, known.iter().copied()) {
        Some(nearest) => format!("there is no {what} `{name}`; did you mean `{nearest}`?"),
        None => format!(
            "there is no {what} `{name}`; choose from {}",
            known.join(", ")
        ),
    }
}

pub(super) fn top_level_keys(root: &Section<'_>) -> Checked {
    let known = [&OWN_KEYS[..], &SETTINGS_KEYS].concat();
    for steps in root.written() {
        let first = steps.first().copied().unwrap_or_default();
        // A variable in `service.env` that sets a policy is among them, in capitals.
        let is_known = known.contains(&first) || first == "RESILIENCE4J";
        // `x-` is the usual mark of a key that only holds YAML anchors.
        if !is_known && !first.starts_with("x-") {
            return Err(root.error(&steps.join("."), unknown("key", first, &known[..7])));
        }
    }
    Ok(())
}

pub(super) fn parts(parts: &Parts, root: &Section<'_>) -> Checked {
    let how_many = format!("expected from 1 to {MAX_ITEMS}");
    ensure(
        (1..=MAX_ITEMS).contains(&parts.dependencies.len()),
        root,
        "dependencies",
        &how_many,
    )?;
    ensure(
        (1..=MAX_ITEMS).contains(&parts.phases.len()),
        root,
        "phases",
        &how_many,
    )?;
    ensure(parts.expect.len() <= MAX_ITEMS, root, "expect", &how_many)?;
    ensure(
        parts.load.targets().len() <= 1,
        root,
        "load",
        "give only one of get, post, put, patch and delete",
    )?;
    for (name, each) in &parts.dependencies {
        dependency(each, &root.section("dependencies").section(name))?;
    }
    phases(parts, root)?;
    for (index, each) in parts.expect.iter().enumerate() {
        expectation(each, parts, &root.section(&format!("expect[{index}]")))?;
    }
    let replicas = parts.caller.replicas.unwrap_or(1);
    ensure(
        (1..=MAX_REPLICAS).contains(&replicas),
        root,
        "caller.replicas",
        &format!("expected from 1 to {MAX_REPLICAS}"),
    )?;
    ensure(
        parts.caller.threads != Some(0),
        root,
        "caller.threads",
        "expected at least 1",
    )
}

fn dependency(dependency: &Dependency, place: &Section<'_>) -> Checked {
    let is_stub = dependency.proxy.is_none();
    ensure(
        is_stub || dependency.reply.is_none(),
        place,
        "reply",
        "only a stub has a reply; leave out `proxy`",
    )?;
    let status = dependency.reply.as_ref().and_then(|reply| reply.status);
    ensure(
        (200..=599).contains(&status.unwrap_or(200)),
        place,
        "reply.status",
        "expected from 200 to 599",
    )?;
    if let Some(spread) = dependency.latency.map(|latency| latency.spread()) {
        let is_ordered =
            spread.p50 == spread.p99 || (!spread.p50.0.is_zero() && spread.p50.0 < spread.p99.0);
        ensure(
            is_ordered,
            place,
            "latency",
            "expected a p50 above 0, and a p99 of at least the p50",
        )?;
    }
    ensure(
        dependency.warm_up.is_none() || dependency.capacity.is_some(),
        place,
        "warmUp",
        "it needs a `capacity`",
    )
}

fn phases(parts: &Parts, root: &Section<'_>) -> Checked {
    let mut seconds = 0.0;
    for (index, phase) in parts.phases.iter().enumerate() {
        let place = root.section(&format!("phases[{index}]"));
        let is_new = parts.phases[..index]
            .iter()
            .all(|earlier| earlier.name != phase.name);
        ensure(is_new, &place, "name", "another phase has this name")?;
        ensure(
            phase.length.seconds() >= 0.1,
            &place,
            "for",
            "expected at least 100ms",
        )?;
        seconds += phase.length.seconds();
        for (name, each) in &phase.faults {
            let place = place.section("faults").section(name);
            fault(each, named_dependency(name, parts, &place)?, &place)?;
        }
    }
    ensure(
        seconds <= LONGEST.as_secs_f64(),
        root,
        "phases",
        "together they may last 24h",
    )?;
    ensure(
        parts.requests() <= MAX_REQUESTS,
        root,
        "load.rate",
        "that is over 10 million requests; lower it, or shorten the phases",
    )
}

fn named_dependency<'p>(
    name: &str,
    parts: &'p Parts,
    place: &Section<'_>,
) -> Result<&'p Dependency, ConfigError> {
    let known: Vec<_> = parts.dependencies.keys().map(String::as_str).collect();
    parts
        .dependencies
        .get(name)
        .ok_or_else(|| place.error("", unknown("dependency", name, &known)))
}

fn fault(fault: &Fault, dependency: &Dependency, place: &Section<'_>) -> Checked {
    let needs_http = matches!(
        fault.breakage(),
        Some(Breakage::Stall | Breakage::DropReply)
    ) || fault
        .details()
        .is_some_and(|details| details.errors.is_some());
    ensure(
        !(needs_http && dependency.is_tcp()),
        place,
        "",
        "a tcp dependency has only down, hang, reset, slow and run",
    )?;
    let Some(details) = fault.details() else {
        return Ok(());
    };
    let has_errors = details.errors.is_some();
    ensure(
        details.slow.is_some() || has_errors || details.run.is_some(),
        place,
        "",
        "expected `slow`, `errors` or `run`",
    )?;
    ensure(
        has_errors || (details.status.is_none() && details.retry_after.is_none()),
        place,
        "",
        "`status` and `retryAfter` need `errors`",
    )?;
    ensure(
        (400..=599).contains(&details.error_status()),
        place,
        "status",
        "expected from 400 to 599",
    )?;
    ensure(
        details.undo.is_none() || details.run.is_some(),
        place,
        "undo",
        "it needs a `run`",
    )
}

fn expectation(expectation: &Expectation, parts: &Parts, place: &Section<'_>) -> Checked {
    let phases: Vec<_> = parts
        .phases
        .iter()
        .map(|phase| phase.name.as_str())
        .collect();
    if let Some(name) = &expectation.during {
        ensure(
            phases.contains(&name.as_str()),
            place,
            "during",
            &unknown("phase", name, &phases),
        )?;
    }
    if let Some(name) = &expectation.dependency {
        named_dependency(name, parts, &place.section("dependency"))?;
    }
    let is_about_requests = expectation.answered.is_some() || expectation.succeeded.is_some();
    ensure(
        is_about_requests || expectation.within.is_none(),
        place,
        "within",
        "it needs `answered` or `succeeded`, such as `answered: 99%`",
    )?;
    let is_about_calls = expectation.calls_per_request.is_some()
        || expectation.leaked_connections.is_some()
        || expectation.repeated_writes.is_some();
    let expects_something =
        is_about_requests || is_about_calls || expectation.recovers_within.is_some();
    ensure(
        expects_something,
        place,
        "",
        "expected answered, succeeded, callsPerRequest, recoversWithin, leakedConnections or repeatedWrites",
    )?;
    ensure(
        expectation
            .calls_per_request
            .is_none_or(|calls| calls >= 0.0),
        place,
        "callsPerRequest",
        "expected 0 or more",
    )
}
