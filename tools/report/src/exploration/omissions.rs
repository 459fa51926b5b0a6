//! What an exploration did not try, in words.

use gmap_explore::{CallName, Gap, Omission};
use gmap_scenario::plan::{Plan, RequestPattern};

use crate::words::{millis, refusal};

pub(super) fn request(request: &Option<RequestPattern>) -> String {
    request
        .as_ref()
        .map_or("tcp".to_owned(), ToString::to_string)
}

fn gap(plan: &Plan, name: &CallName, gap: Gap) -> String {
    let [from, to] = [name.from, Some(name.to)].map(|it| plan.name_of_caller(it));
    let call = format!("the call from {from} to {to} ({})", request(&name.request));
    match gap {
        Gap::NotReached => format!("{call}: the exploration ended before it had tried every fault"),
        Gap::NotMet => format!(
            "some faults of {call}: no request made the call then. If a cache is the cause, put {{n}} in the URL"
        ),
        Gap::CutShort => format!(
            "the end of some requests in which {call} failed: there may be more attempts. Raise --patience"
        ),
        Gap::AmongJobs => format!(
            "the attempts of {call}, and findings that rest on them: it is also made with no request. Pass `traceparent` on, or pause that job"
        ),
        Gap::UnsteadyAttempts => format!(
            "the most attempts of {call}: a repeat had fewer, as under a retry budget that GMAP could not fill"
        ),
        Gap::HiddenWaits => format!(
            "the waits of {call}: its caller leaves a hung call open, so the timeout that is given includes the first wait"
        ),
        Gap::DeeperFallbacks => format!(
            "the calls that are made when {call} fails: they need more than three faults at once"
        ),
        Gap::AssumedUndo => format!(
            "whether {call} really undoes the earlier write to {to}: GMAP assumes that it does. To be sure, check the data in a drill, with `run` under `expect`"
        ),
        Gap::Occasional => format!(
            "stalled bodies, 400s, 429s, connection faults and bursts for {call}: only some requests make it. If a cache is the cause, put {{n}} in the URL"
        ),
        Gap::Unconfirmed(id, _) => {
            format!("`{id}` on {call}: an experiment showed it, but no test was seen to fail")
        }
    }
}

pub(super) fn sentence(plan: &Plan, omission: &Omission) -> String {
    let name = |dependency: &usize| plan.name_of_caller(Some(*dependency));
    match omission {
Omission::Call(call, what) => gap(plan, call, *what),
        Omission::Route(route) => format!("the route {}: the exploration ended before it", plan.routes[*route].title()),
        Omission::Outside(outside, _) => refusal(outside),
        Omission::NeverCalled(it) => format!("{}: no request calls it. If one should, check that its caller uses the right address", name(it)),
        Omission::Tcp(it) => format!("statuses, attempts and writes for {}: it requires TLS, or speaks a protocol that GMAP does not read", name(it)),
        Omission::GrpcWrites(it) => format!("repeated writes to {}: gRPC's reads and writes look alike", name(it)),
        Omission::InexactModel { route, predicted, measured } => {
            let [predicted, measured] = [predicted, measured].map(|it| millis(it.as_secs_f64() * 1000.0));
            format!("an exact model of the route {}: the model takes {predicted}, and the real route took {measured}", plan.routes[*route].title())
        }
        Omission::InvalidModel(problem) => format!("a model that the simulator can run: {problem}"),
        Omission::OtherServices(only) => format!("the calls that neither go to {0} nor come from {0}: --only leaves them out", plan.name_of_caller(only.as_caller())),
        Omission::Starvation => "whether a hanging call starves other routes: that needs a second --get, or a second request under `load`".to_owned(),
        Omission::Readiness => "whether the health check fails for an optional dependency: that needs `service.ready`".to_owned(),
        Omission::LongRetryAfter => "a Retry-After of an hour: GMAP could not restart a service that obeys it. That needs `service.start`".to_owned(),
        Omission::LongOutage => "bugs that need a long outage or steady load, such as a client that stops reconnecting, an expired token, a full queue or a retry storm: write a drill for those".to_owned(),
        Omission::SeveralFaults => "bugs that need several dependencies to fail at once, or an answer with wrong content".to_owned(),
    }
}
