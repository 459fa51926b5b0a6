//! Findings in words.

use crate::flaws::Named;
use crate::words::{lag, millis, percent, refusal, statuses};
use gmap_scenario::judge::{Finding, Outcome, Recovery};
use gmap_scenario::record::{Assumption, Record};
use gmap_simulator::Headroom;

pub(crate) fn all(outcome: &Outcome) -> Vec<String> {
    let record = &outcome.record;
    let flaws = outcome
        .flaws
        .iter()
        .map(|flaw| Named::of(record).flaw(flaw));
    let flaws = flaws.map(|flaw| format!("{}: {}", flaw.id, flaw.message));
    let findings = outcome.findings.iter();
    flaws
        .chain(findings.map(|finding| sentence(record, finding)))
        .collect()
}

pub(crate) fn assumptions(record: &Record) -> Vec<String> {
    let name = |who| record.plan.name_of_caller(who);
    let sentence = |assumption: &Assumption| match assumption {
        Assumption::Client(who, choice) => {
            format!(
                "{} uses {choice}; if that is wrong, name its client with --client, or with `client` in the scenario",
                name(*who)
            )
        }
        Assumption::VerdictTurnsOn(client) => {
            format!(
                "with {client} the verdict would differ, so name the client with --client or `client`"
            )
        }
        Assumption::FallbackIsOutermost(who) => format!(
            "the fallback of {} is outside all its policies; if it is on one of them, name that policy in the scenario, as in `fallback: circuitbreaker`",
            name(*who)
        ),
        Assumption::NoLatency(edge) => {
            format!(
                "{} takes no time, as it has no `latency`",
                name(Some(*edge))
            )
        }
    };
    record.assumptions.iter().map(sentence).collect()
}

pub(crate) fn headroom(headroom: &Headroom) -> Vec<String> {
    let subject = match headroom.expectations_not_measured {
        0 => "The expectations",
        _ => "The expectations that a simulation can measure",
    };
    let checks = match headroom.holds_up_to_per_second {
        _ if !headroom.measures_any => {
            "The expectations were not measured, since only a drill can do that.".to_owned()
        }
        None => format!("{subject} hold at no rate that was tried."),
        Some(rate) if headroom.holds_at_every_rate_tried => {
            format!("{subject} hold at {rate} requests a second, the most that was tried.")
        }
        Some(rate) => format!("{subject} hold up to {rate} requests a second."),
    };
    let recovery = match (
        headroom.never_recovers_from_per_second,
        headroom.recovery_tried_up_to_per_second,
    ) {
        (Some(rate), _) => format!(
            "From {rate} requests a second, the system does not recover within five minutes of the outage."
        ),
        (None, Some(rate)) => format!(
            "The system still recovers at {rate} requests a second, the most that was tried."
        ),
        (None, None) => "No fault ends, so recovery was not measured.".to_owned(),
    };
    let mut sentences = vec![checks, recovery];
    if !headroom.has_limit {
        let advice = "Nothing in the model can run out, so no higher rate was tried. Give it a `capacity`, `threads` or `maxAtOnce`.";
        sentences.push(advice.to_owned());
    }
    sentences
}

fn sentence(record: &Record, finding: &Finding) -> String {
    let during = |phase: usize| format!("in {}", record.plan.phases[phase].name);
    let name = |edge: usize| &record.edges[edge].name;
    // Such as `3 writes to pricing were`.
    let were = |count, thing, edge| match count {
        1 => format!("1 {thing} to {} was", name(edge)),
        _ => format!("{count} {thing}s to {} were", name(edge)),
    };
    match *finding {
        Finding::Died(ref how) => format!("the service died: {how}"),
        Finding::Refused(ref outside) => refusal(outside),
        Finding::Lost { lost, of, what } => format!("{lost} of {of} {what} were LOST"),
        Finding::Unanswered {
            phase,
            share,
            ref met,
        } => format!(
            "{} of the requests {} got no answer{}",
            percent(share),
            during(phase),
            statuses(met)
        ),
        Finding::Errors {
            phase,
            share,
            ref met,
        } => format!(
            "{} of the requests {} got an error{}",
            percent(share),
            during(phase),
            statuses(met)
        ),
        Finding::Slower {
            phase,
            from_ms,
            to_ms,
        } => {
            let (from, to) = (millis(from_ms), millis(to_ms));
            format!("the p99 latency rose from {from} to {to} {}", during(phase))
        }
        Finding::MoreCalls {
            phase,
            edge,
            each,
            usual,
        } => {
            let (name, during) = (name(edge), during(phase));
            format!(
                "each request made {each:.1} calls to {name} {during}, against {usual:.1} at first"
            )
        }
        Finding::CallsInOutage {
            phase,
            edge,
            each,
            has_fallen,
        } => match has_fallen {
            true => format!(
                "calls to {} fell to {each:.2} per request late {}",
                name(edge),
                during(phase)
            ),
            false => format!(
                "the calls to {} did not let up {}",
                name(edge),
                during(phase)
            ),
        },
        Finding::GivenUp { edge, after_ms } => format!(
            "calls to {} were given up after about {}",
            name(edge),
            millis(after_ms)
        ),
        Finding::NeverGivenUp { edge, seconds } => format!(
            "no call to {} was given up within {}s",
            name(edge),
            seconds.floor()
        ),
        Finding::Leaked { edge, count } => format!("{} left open", were(count, "connection", edge)),
        Finding::RepeatedWrites { edge, count } => format!(
            "{} repeated without the same key",
            were(count, "write", edge)
        ),
        Finding::Multiplexed { edge } => format!(
            "{} speaks HTTP/2, whose calls a tcp proxy cannot count; use a grpc or http URL",
            name(edge)
        ),
        Finding::Unreachable { edge, ref error } => {
            format!("the real {} failed at times: {error}", name(edge))
        }
        Finding::Recovered(Recovery::After(0.0)) => {
            "it recovered as soon as the fault ended".to_owned()
        }
        Finding::Recovered(Recovery::After(seconds)) => {
            format!("it recovered {seconds:.1}s after the fault ended")
        }
        Finding::Recovered(Recovery::Never { lag: what, .. }) => {
            format!("it had not recovered by the end of the run: {}", lag(what))
        }
    }
}
