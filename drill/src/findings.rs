//! What a run showed, in plain words, whether or not anything was expected.

use crate::figures::{Figures, percent, percentile, share, show_millis};
use crate::record::{Answer, Calls, Connections, Record};

/// Calls per request that are this many times the first phase's are worth a remark.
const AMPLIFIED: f64 = 1.15;

/// `total_outages` holds the phases in which every call to a dependency fails, with its index.
pub(crate) fn findings(
    record: &Record,
    figures: &Figures,
    total_outages: &[(usize, usize)],
) -> Vec<String> {
    let mut findings = Vec::new();
    for phase in (0..record.phases.len()).filter(|phase| record.phases[*phase].has_fault) {
        findings.extend(of_requests(record, figures, phase));
    }
    for (index, calls) in record.dependencies.iter().enumerate() {
        for phase in
            (1..record.phases.len()).filter(|phase| !calls.uncounted_phases.contains(phase))
        {
            findings.extend(amplification(calls, figures, phase));
            if total_outages.contains(&(phase, index)) {
                findings.extend(backing_off(record, calls, figures, phase));
            }
        }
        if let Some(connections) = &calls.connections {
            findings.extend(of_connections(&calls.name, connections));
        }
    }
    if record.repaired.is_some() && !record.phases[0].has_fault {
        findings.push(match figures.seconds_to_recover {
            Some(0.0) => "it recovered as soon as the fault ended".to_owned(),
            Some(seconds) => format!("it recovered {seconds:.1}s after the fault ended"),
            None => "it had not recovered by the end of the run".to_owned(),
        });
    }
    findings
}

fn of_requests(record: &Record, figures: &Figures, index: usize) -> Vec<String> {
    let phase = &figures.phases[index];
    let name = &phase.name;
    let unanswered = share(record.load(index), |sample| {
        sample.answer == Answer::Unanswered
    });
    let mut findings = Vec::new();
    if unanswered > 0.0 {
        findings.push(format!(
            "{} of the requests in {name} got no answer",
            percent(unanswered)
        ));
    }
    if phase.sent > 0 && phase.success_share + unanswered < 1.0 - 1e-9 {
        let failed = 1.0 - phase.success_share - unanswered;
        findings.push(format!(
            "{} of the requests in {name} got an error",
            percent(failed)
        ));
    }
    let usual = figures.phases[0].p99_ms.unwrap_or(0.0);
    if unanswered == 0.0 && phase.p99_ms.is_some_and(|p99| p99 > usual * 2.0 + 50.0) {
        let (from, to) = (show_millis(Some(usual)), show_millis(phase.p99_ms));
        findings.push(format!(
            "the p99 latency rose from {from} to {to} in {name}"
        ));
    }
    findings
}

fn per_request(calls: &Calls, figures: &Figures, phase: usize) -> Option<f64> {
    let sent = Some(figures.phases[phase].sent).filter(|sent| *sent > 0)?;
    Some(calls.by_phase[phase] as f64 / sent as f64)
}

fn amplification(calls: &Calls, figures: &Figures, phase: usize) -> Option<String> {
    let usual = per_request(calls, figures, 0)?;
    let each = per_request(calls, figures, phase).filter(|each| *each > usual * AMPLIFIED)?;
    let name = &figures.phases[phase].name;
    Some(format!(
        "each request made {each:.1} calls to {} in {name}, against {usual:.1} at first",
        calls.name
    ))
}

/// Looks at the second half of an outage, by which a breaker should have opened.
fn backing_off(record: &Record, calls: &Calls, figures: &Figures, phase: usize) -> Option<String> {
    let (began, ended) = record.span(phase);
    let middle = (began + ended) / 2.0;
    let requests = record.load(phase).filter(|sample| sample.due >= middle);
    let count = Some(requests.clone().count()).filter(|count| *count >= 3)?;
    let usual = per_request(calls, figures, 0).filter(|usual| *usual > 0.0)?;
    let each = calls.between(middle, ended) as f64 / count as f64;
    let (dependency, name) = (&calls.name, &figures.phases[phase].name);
    let opened = figures.seconds_until_open.is_some();
    let got_through = share(requests, |sample| {
        sample.answer != Answer::Unanswered && sample.latency() < ended - middle
    });
    Some(if each >= usual * 0.8 && opened {
        format!("calls to {dependency} hardly fell in {name}, although a breaker opened")
    } else if each >= usual * 0.8 {
        format!("calls to {dependency} never fell in {name}, so no breaker opened")
    } else if got_through < 0.5 {
        format!(
            "calls to {dependency} fell in {name}, but requests were stuck, as when all threads are taken"
        )
    } else if each > usual * 0.25 && !opened {
        format!("calls to {dependency} fell only to {each:.2} per request in {name}")
    } else {
        format!(
            "calls to {dependency} fell to {each:.2} per request in {name}, as when a breaker opens"
        )
    })
}

fn of_connections(dependency: &str, connections: &Connections) -> Vec<String> {
    let given_up = percentile(connections.given_up_after.clone(), 0.5);
    let waiting = match (given_up, connections.still_waiting_for) {
        (Some(seconds), _) => Some(format!(
            "calls to {dependency} were given up after about {}",
            show_millis(Some(seconds * 1000.0))
        )),
        (None, Some(seconds)) => Some(format!(
            "no call to {dependency} was given up within {}s",
            seconds.floor()
        )),
        (None, None) => None,
    };
    let leaked: u32 = connections.leaked.iter().sum();
    let by_phase = connections.repeated_writes.as_deref().unwrap_or_default();
    let repeated: u32 = by_phase.iter().sum();
    let alike = match by_phase.first() {
        Some(1..) => "; some in the first phase, so the service's writes may just look alike",
        _ => "",
    };
    let findings = [
        waiting,
        (leaked > 0).then(|| format!("{} left open", were(leaked, "connection", dependency))),
        (repeated > 0).then(|| {
            format!(
                "{} repeated without a key{alike}",
                were(repeated, "write", dependency)
            )
        }),
        connections
            .upstream_error
            .as_ref()
            .map(|error| format!("the real {dependency} failed at times: {error}")),
    ];
    findings.into_iter().flatten().collect()
}

/// Such as `3 writes to pricing were`.
fn were(count: u32, thing: &str, dependency: &str) -> String {
    match count {
        1 => format!("1 {thing} to {dependency} was"),
        _ => format!("{count} {thing}s to {dependency} were"),
    }
}
