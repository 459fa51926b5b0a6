//! Figures, faults and runs in words.

use std::collections::BTreeMap;

use gmap_scenario::judge::{Conclusion, Figure, Lag, Outcome};
use gmap_scenario::plan::{CallFilter, Errors, Fault, FaultKind, Plan, Status};
use gmap_scenario::record::OutsideHost;

/// Rounded down, so that nearly all never reads as all.
pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0 + 1e-9).floor() / 10.0)
}

pub(crate) fn millis(millis: impl Into<Option<f64>>) -> String {
    match millis.into() {
        None => "-".to_owned(),
        Some(millis) if millis < 1000.0 => format!("{millis:.0}ms"),
        Some(millis) => format!("{:.1}s", millis / 1000.0),
    }
}

pub(crate) fn figure(figure: Figure) -> String {
    match figure {
        Figure::Count(count) => count.to_string(),
        Figure::Share(share) => percent(share),
        Figure::Ratio(ratio) => format!("{ratio:.2}"),
        Figure::PerSecond(rate) => format!("{rate:.0}/s"),
        Figure::Millis(None) => "never".to_owned(),
        Figure::Millis(time) => millis(time),
    }
}

/// Such as ` (503 × 12, 401 × 2)`, the most frequent first; or nothing.
pub(crate) fn statuses(counts: &BTreeMap<String, usize>) -> String {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let each = Vec::from_iter(
        counts
            .iter()
            .take(4)
            .map(|(what, count)| format!("{what} × {count}")),
    );
    if each.is_empty() {
        String::new()
    } else {
        format!(" ({})", each.join(", "))
    }
}

pub(crate) fn lag(lag: Lag) -> &'static str {
    match lag {
        Lag::Failures => "more requests failed than in the first phase",
        Lag::Fallbacks => "more answers came from a fallback than in the first phase",
        Lag::Latency => "answers were slower than in the first phase",
        Lag::MoreCalls => "there were more calls than in the first phase",
        Lag::FewerCalls => "the calls had not come back",
    }
}

pub(crate) fn conclusion(conclusion: Conclusion) -> &'static str {
    match conclusion {
        Conclusion::Passed => "PASS",
        Conclusion::Inconclusive => "INCONCLUSIVE",
        Conclusion::Failed => "FAIL",
    }
}

/// What follows the dependency's name, such as `is down`.
pub(crate) fn fault(fault: &Fault) -> String {
    let mut share = fault
        .share
        .map_or(String::new(), |share| format!(" for {share} of calls"));
    let calls = selected(&fault.calls);
    if !calls.is_empty()
        && fault.kind.is_some()
        && fault.share.is_none_or(|it| it.fraction() >= 1.0)
    {
        share = " for calls".to_owned();
    }
    let status = |errors: Errors| errors.status.unwrap_or(Status::INTERNAL_SERVER_ERROR);
    let effects = [
        fault
            .kind
            .map(|kind| format!("{}{share}", fault_kind(kind))),
        fault.slow.map(|slow| format!("is {slow} slower{share}")),
        fault
            .errors
            .map(|errors| format!("answers {} to {} of calls", status(errors), errors.share)),
        fault
            .command
            .as_ref()
            .map(|_| "is broken by a command".to_owned()),
    ];
    Vec::from_iter(effects.into_iter().flatten()).join(" and ") + &calls
}

pub(crate) fn fault_kind(kind: FaultKind) -> String {
    match kind {
        FaultKind::Down => "is down",
        FaultKind::NoConnect => "answers no attempt to connect",
        FaultKind::Hang => "hangs",
        FaultKind::Reset => "resets connections",
        FaultKind::Stall => "stalls in mid-answer",
        FaultKind::Drip => "sends its answer one byte at a time",
        FaultKind::DropIdle => "has closed its idle connections",
        FaultKind::RetryAfter(seconds) => {
            return format!("answers 429 with a Retry-After of {seconds}s");
        }
        FaultKind::Cut => "closes in mid-answer",
        FaultKind::DropReply => "drops its replies",
        FaultKind::Stop => "is stopped",
        FaultKind::Kill => "is killed",
        FaultKind::Pause => "is frozen",
        FaultKind::Errors => "answers with an error",
        FaultKind::Status(code) => return format!("answers {code}"),
    }
    .to_owned()
}

/// Such as ` (GET /stock/*, from cart)`; or nothing, if all calls are meant.
pub(crate) fn selected(calls: &CallFilter) -> String {
    let parts = [
        calls.request.as_ref().map(ToString::to_string),
        calls.nth.map(|nth| format!("number {nth}")),
        calls.from.as_ref().map(|name| format!("from {name}")),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    if parts.is_empty() {
        String::new()
    } else {
        format!(" ({})", parts.join(", "))
    }
}

pub(crate) fn refusal(OutsideHost { caller, host, port }: &OutsideHost) -> String {
    let stub = match port {
        443 => format!("A stub has no TLS, so give {caller} the address http://{host}, and add"),
        _ => "To stub it, add".to_owned(),
    };
    format!(
        "{caller} tried to reach {host}:{port}, which is outside the copy, and was refused. {stub} \
         `dependencies: {{ {host}: {{ reply: {{}} }} }}` to a scenario. To let it through, give `--allow {host}`"
    )
}

/// What breaks, and when.
pub fn about(plan: &Plan) -> String {
    let mut faults = Vec::new();
    for phase in &plan.phases {
        for (target, what) in &phase.faults {
            faults.push(format!(
                "{} {} in {}",
                plan.name_of(*target),
                fault(what),
                phase.name
            ));
        }
    }
    match &plan.scenario.about {
        Some(about) => about.clone(),
        None if faults.is_empty() => "nothing breaks".to_owned(),
        None => faults.join(", "),
    }
}

pub(crate) fn title(outcome: &Outcome) -> String {
    let name = outcome.record.plan.name();
    if outcome.configuration == name {
        return name;
    }
    format!("{name} under {}", outcome.configuration)
}

/// Such as `1 call` or `3 calls`.
pub(crate) fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
