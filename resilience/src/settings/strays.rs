//! Warnings about keys that stand outside every config and instance.

use gmap_properties::{Section, closest, same_name};

use super::keys::PolicyKind;

/// Explains the keys under `resilience4j` that nothing has read.
pub(super) fn warn_of_strays(root: &Section<'_>) {
    for unread in root.unread() {
        let Some((first, rest)) = unread.rest.split_first() else {
            continue;
        };
        let origin = &unread.origin;
        let message = match java_only(&unread.rest) {
            Some(reason) => format!("has no effect in Rust ({origin}): {reason}."),
            None => format!("ignored, as in Spring ({origin}). {}", advice(first, rest)),
        };
        root.warn(&unread.rest.join("."), message);
    }
}

/// Why a key that Resilience4j does bind means nothing here.
fn java_only(steps: &[String]) -> Option<&'static str> {
    let path = steps.concat().to_lowercase().replace(['-', '_'], "");
    if path.starts_with("scheduledexecutor") {
        Some("timers run on tokio, so there is no pool of threads")
    } else if path.starts_with("micrometertimer") {
        Some("there is no timer policy, but a breaker times its calls")
    } else if path.ends_with("metricslegacyenabled") {
        Some("there is only one set of meters")
    } else {
        None
    }
}

/// What to write in place of `resilience4j.FIRST.REST`.
fn advice(first: &str, rest: &[String]) -> String {
    let last = rest.last().map_or(first, String::as_str);
    for kind in PolicyKind::ALL {
        if let Some((key, _)) = kind.aspect_order()
            && same_name(key, last)
        {
            return format!("Write `resilience4j.{kind}.{key}`.");
        }
    }
    if same_name(last, "enabled") {
        return "There is no such switch: declared policies are always on.".to_owned();
    }
    let sections = PolicyKind::ALL.map(PolicyKind::section);
    let nearest = closest(first, sections);
    let kind = PolicyKind::ALL
        .into_iter()
        .find(|kind| Some(kind.section()) == nearest);
    match (kind, rest) {
        (Some(kind), _) if !same_name(kind.section(), first) => {
            format!("Write `resilience4j.{kind}`.")
        }
        (Some(kind), [second, below @ ..]) => advice_in_section(kind, second, below),
        _ => format!("The sections are {}.", sections.join(", ")),
    }
}

/// What to write in place of `resilience4j.KIND.SECOND.BELOW`.
fn advice_in_section(kind: PolicyKind, second: &str, below: &[String]) -> String {
    let mut places = vec!["instances", "configs", "metrics.enabled"];
    places.extend(kind.aspect_order().map(|(key, _)| key));
    if let Some(place) = closest(second, places) {
        return format!("Write `resilience4j.{kind}.{place}`.");
    }
    let last = below.last().map_or(second, String::as_str);
    let nearest = closest(last, kind.keys().map(|key| key.name));
    let Some(key) = nearest.and_then(|name| kind.key(name)) else {
        return "Settings go under `instances.NAME` or `configs.NAME`.".to_owned();
    };
    let name = if below.is_empty() { "NAME" } else { second };
    format!(
        "Write `resilience4j.{kind}.instances.{name}.{}`; unless set there, it is {}.",
        key.name,
        key.default()
    )
}

/// Notices a whole `resilience4j` block that is misspelled, or indented under something else.
pub(super) fn warn_of_lost_block(root: &Section<'_>) {
    let is_section = |step: &str| {
        PolicyKind::ALL
            .iter()
            .any(|kind| same_name(kind.section(), step))
    };
    let starts_block =
        |pair: &[&str]| is_section(pair[1]) && closest(pair[0], ["resilience4j"]).is_some();
    for steps in root.written() {
        let Some(at) = steps.windows(2).position(starts_block) else {
            continue;
        };
        let is_in_place = at == 0 && same_name(steps[0], "resilience4j");
        // Log levels and Spring Cloud's own switches use the same words, but declare nothing.
        let declares = steps
            .iter()
            .any(|step| ["instances", "configs", "backends"].contains(step));
        if declares && !is_in_place {
            let message =
                "ignored with all below it, as in Spring. Write `resilience4j`, at the top level.";
            root.warn(&steps[..=at].join("."), message);
        }
    }
}
