//! Checks and their verdicts in words.

use crate::words::{figure, lag, millis, percent, selected, statuses};
use gmap_scenario::engine::LATE;
use gmap_scenario::judge::{Figure, Judgement, Recovery, Seen, Verdict, Why};
use gmap_scenario::plan::{Check, Counted, Metric, Plan, Target};

/// What must hold.
pub(crate) fn name(plan: &Plan, check: &Check) -> String {
    if let Some(name) = &check.name {
        return name.clone();
    }
    let route = check.route.map_or(String::new(), |route| {
        format!(" of {}", plan.routes[route].name)
    });
    let by = route.replacen(" of ", " by ", 1);
    let when = check.phase.map_or(String::new(), |phase| {
        format!(" in {}", plan.phases[phase].name)
    });
    let only = Some(0).filter(|_| plan.scenario.dependencies.len() == 1);
    let edge = check.edge.or(only);
    let dependency = edge.map_or("any dependency", |edge| {
        plan.name_of(Target::Dependency(edge))
    });
    let dependency = format!("{dependency}{}", selected(&check.calls));
    match check.metric {
        Metric::Share {
            counted,
            at_least,
            within,
        } => {
            let verb = match counted {
                Counted::Answered => "are answered",
                Counted::Succeeded => "succeed",
                Counted::Live => "are live",
            };
            let time = within.map_or(String::new(), |within| format!(" within {within}"));
            format!("{at_least}{route} {verb}{time}{when}")
        }
        Metric::CallsPerRequest(limit) => {
            format!("at most {limit} calls to {dependency} per request{route}{when}")
        }
        Metric::RecoversWithin(limit) => {
            let route = check.route.map_or("it", |route| &plan.routes[route].name);
            let phase = check.phase.map(|phase| &plan.phases[phase]);
            let when = phase
                .filter(|phase| phase.has_fault)
                .map_or(when, |phase| format!(" after {}", phase.name));
            format!("{route} recovers within {limit}{when}")
        }
        Metric::LeakedConnections(limit) => {
            format!("at most {limit} connections to {dependency} are left open{by}{when}")
        }
        Metric::RepeatedWrites(limit) => {
            format!("at most {limit} writes to {dependency} are repeated{by}{when}")
        }
        Metric::AbandonedCalls(limit) => {
            format!("at most {limit} calls to {dependency} are given up{by}{when}")
        }
        Metric::RetryPause(pause) => {
            format!("a failed call to {dependency} is not tried again{by} within {pause}{when}")
        }
        Metric::LostWrites(limit) => format!(
            "at most {limit} requests{route} succeed without their write to {dependency}{when}"
        ),
        Metric::HalfDone(limit) => format!(
            "at most {limit} requests{route} fail and leave their write to {dependency} standing{when}"
        ),
        Metric::StaysReady(service) => format!(
            "the health check of {} keeps passing{when}",
            plan.name_of_caller(service.as_caller())
        ),
        Metric::Command(expectation) => {
            format!("the command of expectation {} exits 0", expectation + 1)
        }
        Metric::HealthyStart => "the first phase is healthy".to_owned(),
        Metric::IsCalled => format!("{dependency} is called"),
        Metric::FaultIsMet => format!("calls meet the fault of {dependency}{when}"),
        Metric::SenderKeepsUp => "the sender keeps up".to_owned(),
        Metric::ServiceStaysUp => "the service stays up".to_owned(),
        Metric::PlugIn => String::new(),
    }
}

/// What its verdict rests on.
pub(crate) fn seen(judgement: &Judgement) -> String {
    if let (Verdict::Unmeasured(why), Seen::Nothing) = (judgement.verdict, &judgement.seen) {
        return format!("not measured: {}", why_not(why));
    }
    match (judgement.check.metric, &judgement.seen) {
        (_, Seen::Health(share, failures)) => {
            format!("{} succeeded{}", percent(*share), statuses(failures))
        }
        (Metric::IsCalled, Seen::One(Figure::Count(0))) => "it was never called".to_owned(),
        (Metric::IsCalled | Metric::FaultIsMet, Seen::One(calls)) => {
            format!("{} calls", figure(*calls))
        }
        (Metric::StaysReady(_), Seen::One(count)) => format!("it failed {} times", figure(*count)),
        (Metric::RetryPause(_), Seen::One(share)) => format!("{} were", figure(*share)),
        (Metric::FaultIsMet, _) => {
            "inferred, since refused connections cannot be counted".to_owned()
        }
        (_, Seen::Nothing) => "it ended".to_owned(),
        (_, Seen::Output(output)) => output.clone(),
        (_, Seen::One(one)) => figure(*one),
        (_, Seen::Recovery(Recovery::After(seconds))) => {
            format!("after {}", millis(seconds * 1000.0))
        }
        (_, Seen::Recovery(Recovery::Never { lag: what, .. })) => {
            format!("it did not: {}", lag(*what))
        }
        (_, Seen::Late { late: 0, .. }) => "none was late".to_owned(),
        (_, Seen::Late { late, of }) => {
            let start = if judgement.held() {
                "only"
            } else {
                "it fell behind:"
            };
            format!(
                "{start} {late} of {of} requests were over {} late or not sent",
                millis(LATE * 1000.0)
            )
        }
        (_, Seen::Named(figures)) if figures.is_empty() => "it did not".to_owned(),
        (_, Seen::Named(figures)) => {
            let named = figures
                .iter()
                .map(|(name, value)| format!("{name} {}", figure(*value)));
            Vec::from_iter(named).join(", ")
        }
    }
}

fn why_not(why: Why) -> &'static str {
    match why {
        Why::NoRequests => "no request was due",
        Why::NoCalls => "there was no such call",
        Why::RefusedCalls => "refused connections cannot be counted; use `reset` for `down`",
        Why::NoRepair => "no healthy phase follows a fault",
        Why::NoBaseline => "there is no healthy first phase to compare with",
        Why::NeedsDrill => "only a drill can measure that",
        Why::TcpHidesWrites => {
            "the proxy could not read its connections, as over tcp or TLS, so it cannot tell writes"
        }
        Why::NoUsualWrite => {
            "no such write was seen that each healthy request of a writing route causes"
        }
        Why::NoProbe => {
            "no health check passed before the fault; give `service.ready`, or a `healthcheck` in Compose"
        }
        Why::FallbacksUnknown => {
            "a fallback cannot be told from a live answer; give the load a `fallbackIf`"
        }
        Why::TcpHidesCalls => "a tcp proxy cannot count HTTP/2 calls; use a grpc or http URL",
        Why::SignNeverMatched => {
            "`fallbackIf` matched no answer, though requests succeeded while their calls failed"
        }
        Why::CausesUnknown => {
            "it is unclear which requests caused the calls; have the service pass `traceparent` on"
        }
        Why::CallerUnknown => {
            "it is unclear who made the calls; use Compose, or on Linux give each service its own `start`"
        }
        Why::CacheOrFallback => {
            "calls stayed fewer than at first, which a cache or a fallback would explain; give the load a `fallbackIf`"
        }
        Why::TooShortToRecover => {
            "it had not recovered, but the healthy time after the fault is shorter than that"
        }
        Why::NoFault => "no phase has a fault",
        Why::FaultNotMet => "no call was seen to meet a fault",
        Why::UnhealthyStart => "the first phase was not healthy",
        Why::StillWarmingUp => "the service was still getting faster; give it a `warmUp`",
        Why::Overloaded => "the latency kept rising before any fault, as when the load is too high",
        Why::BusyMachine => "this machine was too busy, by enough to explain the result",
        Why::CutShort => "the run ended too early",
    }
}
