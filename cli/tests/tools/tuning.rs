//! What the search proposes, and what it turns down.

use gmap_scenario::judge::Conclusion;
use gmap_scenario::plan::Plan;
use gmap_simulator::{Tuning, tune};

use crate::scenario;

fn try_tune(rest: &str) -> anyhow::Result<Tuning> {
    tune_with_pins(rest, &[])
}

fn tune_with_pins(rest: &str, pins: &[&str]) -> anyhow::Result<Tuning> {
    let pins = Vec::from_iter(pins.iter().map(ToString::to_string));
    let text = format!(
        "load: {{ rate: 30/s }}
phases: [{{ name: a, for: 10s }}, {{ name: b, for: 20s, faults: {{ stock: hang }} }}, {{ name: c, for: 25s }}]
{rest}"
    );
    tune(&[Plan::new(scenario(&text))?], &pins, 1, &|_| {})
}

fn keys(tuning: &Tuning) -> Vec<String> {
    let each = tuning.proposals.iter();
    each.map(|proposal| proposal.edit.in_overlay().path())
        .collect()
}

const STOCK: &str = "stock: { latency: { p50: 40ms, p99: 250ms } }";
const QUICK: &str = "expect: [{ during: b, answered: 99%, within: 1s }]";

#[test]
fn a_blocking_client_gets_the_key_that_it_reads() {
    for (client, key) in [
        ("RestTemplate", "spring.http.client.read-timeout"),
        (
            "Feign",
            "spring.cloud.openfeign.client.config.default.read-timeout",
        ),
        ("OkHttp", "calls.stock.timeout"),
        (
            "WebClient",
            "resilience4j.timelimiter.instances.stock.timeoutDuration",
        ),
    ] {
        let limiter = "resilience4j.timelimiter.instances.stock.timeoutDuration: 5s";
        let rest = format!(
            "dependencies: {{ {STOCK} }}\ncaller: {{ client: {client} }}\n{QUICK}\n{limiter}"
        );
        assert_eq!(keys(&try_tune(&rest).unwrap()), [key]);
    }
}

#[test]
fn a_pinned_value_is_not_changed_through_another_key() {
    let in_file = "caller: { client: RestTemplate }
spring.http.client.read-timeout: 5s
resilience4j.retry.instances.stock.maxAttempts: 1";
    let in_code = "caller: { calls: [{ to: stock, timeout: 900ms, attempts: 3 }] }";
    for (caller, pins, expected) in [
        (in_file, &["read-timeout"][..], &[][..]),
        (in_file, &["stock.timeout"], &[]),
        (in_file, &["stock"], &[]),
        (in_code, &["read-timeout", "maxAttempts"], &[]),
        (in_code, &["timeout", "retry"], &[]),
        (in_code, &["read-timeout"], &["calls.stock.attempts"]),
    ] {
        let rest = format!("dependencies: {{ {STOCK} }}\n{QUICK}\n{caller}");
        // With no new policy to try, the search ends soon.
        let pins = [pins, &["circuitbreaker", "bulkhead"]].concat();
        let tuning = tune_with_pins(&rest, &pins).unwrap();
        assert_eq!(keys(&tuning), expected, "{pins:?}");
    }
}

#[test]
fn a_change_goes_to_the_service_that_it_belongs_in() {
    let tuning = try_tune(&format!(
        "dependencies: {{ {STOCK}, cart: {{ latency: 5ms, calls: [{{ to: stock, timeout: 5s, optional: true }}] }} }}
caller: {{ calls: [{{ to: cart, timeout: 2s }}] }}
expect: [{{ during: b, succeeded: 99%, within: 1s }}]"
    ));
    assert_eq!(
        keys(&tuning.unwrap()),
        ["services.cart.calls.stock.timeout"]
    );
}

#[test]
fn a_timeout_that_a_busy_day_would_meet_is_turned_down() {
    let tuning = try_tune(&format!(
        "dependencies: {{ stock: {{ latency: 300ms }} }}\ncaller: {{ calls: [{{ to: stock, timeout: 5s }}] }}\n{}",
        QUICK.replace("1s", "500ms")
    ));
    assert!(!tuning.unwrap().meets_measurable_checks);
}

#[test]
fn with_no_latency_it_asks() {
    let error = try_tune(&format!("dependencies: {{ stock: {{}} }}\n{QUICK}"))
        .err()
        .unwrap();
    assert!(error.to_string().contains("Give it a `latency`"));
}

#[test]
fn a_write_gets_no_further_attempt() {
    let attempts_are_added = |load: &str, write: bool| {
        let text = format!(
            "dependencies: {{ {STOCK} }}
load: {{ rate: 30/s, {load}: x }}
caller: {{ calls: [{{ to: stock, timeout: 2s, write: {write} }}] }}
phases: [{{ name: a, for: 10s }}, {{ name: b, for: 20s, faults: {{ stock: {{ errors: 10% }} }} }}]
expect: [{{ during: b, succeeded: 97% }}]"
        );
        let tuning = tune(&[Plan::new(scenario(&text)).unwrap()], &[], 1, &|_| {}).unwrap();
        keys(&tuning).contains(&"calls.stock.attempts".to_owned())
    };
    assert!(attempts_are_added("get", false));
    assert!(!attempts_are_added("get", true));
    assert!(!attempts_are_added("post", false));
}

#[test]
fn an_inversion_is_mended_with_no_new_finding() {
    let tuning = try_tune(&format!(
        "dependencies: {{ {STOCK}, cart: {{ latency: 5ms, calls: [{{ to: stock, timeout: 2s, attempts: 3 }}] }} }}
caller: {{ calls: [{{ to: cart, timeout: 4s }}] }}
expect: [{{ dependency: cart, abandonedCalls: 0 }}]"
    ))
    .unwrap();
    assert_eq!(tuning.conclusion, Conclusion::Passed);
    assert_eq!(tuning.results[0][1].flaws, []);
}
