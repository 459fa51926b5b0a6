//! The settings that the search must leave alone. A pin is one or more names joined by dots, such as
//! `retry.maxAttempts` or `stock.timeout`.

use anyhow::{Result, ensure};
use gmap_properties::same_name;
use gmap_resilience::PolicyKind;
use gmap_resilience::internal::keys;

use super::edits::Edit;
use crate::overlay::SERVICES;

const CLIENT_TIMEOUT: &[&str] = &["timeout", "readTimeout", "responseTimeout"];
/// The keys of each row set the same thing, in a settings file or in the service's code. Pinning
/// only one of them would let the search change the value through another.
const SYNONYMS: [&[&str]; 3] = [
    CLIENT_TIMEOUT,
    &["attempts", "maxAttempts"],
    &["wait", "waitDuration"],
];

fn has(names: &[&str], wanted: &str) -> bool {
    names.iter().any(|name| same_name(name, wanted))
}

/// Whether `name` is part of a key, rather than the name of a service or an instance.
fn is_key(name: &str) -> bool {
    let is_of_policy = |kind: PolicyKind| {
        same_name(kind.section(), name)
            || keys::of(kind).iter().any(|key| same_name(key.name, name))
    };
    PolicyKind::ALL.into_iter().any(is_of_policy)
        || SYNONYMS.iter().any(|row| has(row, name))
        || has(&["resilience4j", "instances", SERVICES, "calls"], name)
}

/// Whether each name in `pin` applies to `edit`.
pub(super) fn is_pinned(edit: &Edit, pin: &str) -> bool {
    let steps = edit.in_overlay().steps;
    let mut names = Vec::from_iter(steps.iter().map(|step| step.trim_matches(['[', ']'])));
    let key = names.last().copied().unwrap_or_default();
    let is_client_timeout = has(CLIENT_TIMEOUT, key);
    // A client's timeout that names no dependency changes the calls to all of them.
    let is_shared = is_client_timeout && !has(&names, &edit.to);

    names.extend(["instances", &edit.to]);
    names.extend(SYNONYMS.into_iter().filter(|row| has(row, key)).flatten());
    if edit.is_inline && !is_client_timeout {
        names.push(PolicyKind::Retry.section());
    }
    pin.split('.')
        .all(|wanted| has(&names, wanted) || (is_shared && !is_key(wanted)))
}

/// Refuses unknown pins, because a misspelt pin would let the search change the key that it was
/// meant to protect.
pub(super) fn check_pins(pins: &[String], names: &[&str]) -> Result<()> {
    for pin in pins {
        ensure!(
            pin.split('.').all(|step| is_key(step) || has(names, step)),
            "--pin: `{pin}` is nothing that the search changes; name a key, a policy or a service, as in maxAttempts, timelimiter or read-timeout"
        );
    }
    Ok(())
}
