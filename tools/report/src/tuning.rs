//! What `gmap tune` found, in words and as JSON.

use serde::Serialize;

use crate::checks;
use crate::json::Json;
use crate::streams::print_json;
use crate::terminal::Terminal;
use crate::words::{fault, millis, percent};
use gmap_scenario::judge::Conclusion;
use gmap_simulator::{
    CONFIRMING_SEEDS, FLAKY_PERCENT, Obstacle, OldValue, Proposal, ROOM, Reason, Regression,
    SEARCH_SEEDS, SURVIVED, Step, Symptom, Traffic, Tuning, UnmetCheck,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TuningJson<'t> {
    meets_target: bool,
    conclusion: Conclusion,
    changes: Vec<ChangeJson>,
    obstacles: Vec<String>,
    cost: Option<String>,
    room: Option<u32>,
    room_before: Option<u32>,
    results: Vec<Vec<Json<'t>>>,
}

#[derive(Serialize)]
struct ChangeJson {
    /// `None` is the one that gets the load.
    service: Option<String>,
    key: String,
    from: Option<String>,
    to: String,
    line: Option<String>,
    buys: String,
}

impl Terminal {
    pub fn step(self, step: Step) {
        match step {
            Step::Tried { step, settings } => {
                self.line(&format!("step {step}: {settings} settings tried"))
            }
            Step::Met => self.line(
                "these settings pass; dropping changes that are not needed, and trying other seeds",
            ),
        }
    }

    pub fn tuning(self, tuning: &Tuning) -> serde_json::Result<()> {
        for outcomes in &tuning.results {
            self.verdict(outcomes);
        }
        self.line(&format!("\n{}", headline(tuning)));
        let changes = Vec::from_iter(tuning.proposals.iter().map(change));
        for (change, proposal) in changes.iter().zip(&tuning.proposals) {
            self.line(&difference(change, proposal));
        }
        let cost = tuning.cost.as_ref().map(harm);
        if let Some(cost) = &cost {
            self.line(&format!(
                "\nThe price: {cost}. Nothing that was tried meets the target without it."
            ));
        }
        if tuning.meets_measurable_checks && tuning.conclusion != Conclusion::Inconclusive {
            let [before, after] = tuning.room.map(room);
            let survived = percent(SURVIVED);
            self.line(&format!(
                "\nRoom for growth: with no outage, {survived} of requests succeed without a fallback\n  before the change: {before}\n  after the change:  {after}"
            ));
        }
        let obstacles = Vec::from_iter(tuning.obstacles.iter().map(obstacle));
        for obstacle in &obstacles {
            self.line(&format!("Not met: {obstacle}."));
        }
        for after in tuning.results.iter().filter_map(|outcomes| outcomes.last()) {
            for left in after
                .judgements
                .iter()
                .filter(|judgement| judgement.needs_drill())
            {
                self.line(&format!(
                    "Left to `gmap drill`: {}.",
                    checks::name(&after.record.plan, &left.check)
                ));
            }
        }
        if !self.results_are_json {
            return Ok(());
        }
        let results = tuning.results.iter();
        print_json(&TuningJson {
            meets_target: tuning.conclusion == Conclusion::Passed,
            conclusion: tuning.conclusion,
            changes,
            obstacles,
            cost,
            room: tuning.room[1],
            room_before: tuning.room[0],
            results: results
                .map(|outcomes| outcomes.iter().map(Json::from).collect())
                .collect(),
        })
    }
}

fn headline(tuning: &Tuning) -> String {
    let seeds = format!(
        "on {SEARCH_SEEDS} seeds, and on {CONFIRMING_SEEDS} more that the search did not use"
    );
    let is_inconclusive = tuning.conclusion == Conclusion::Inconclusive;
    match (tuning.meets_measurable_checks, tuning.proposals.is_empty()) {
        (_, true) if is_inconclusive => {
            "Inconclusive: a part of the target was not measured, and no change was found that helps.".to_owned()
        }
        (_, false) if is_inconclusive => {
            "Inconclusive: a part of the target was not measured. This change is for the rest:\n".to_owned()
        }
        (true, true) => format!("The settings already meet the target, {seeds}."),
        (true, false) => {
            format!("This is the smallest change that was found. It meets the target {seeds}.\n")
        }
        (false, true) => {
            "Nothing that was tried meets the target, or comes closer than your settings."
                .to_owned()
        }
        (false, false) => {
            "Nothing that was tried meets the target. This comes closest:\n".to_owned()
        }
    }
}

fn change(proposal: &Proposal) -> ChangeJson {
    let buys = match &proposal.reason {
        Reason::Check(missed) => format!("Without it, {}.", miss(missed)),
        Reason::Closer(missed) => format!(
            "It comes closer to \"{}\", but is not enough.",
            checks::name(&missed.plan, &missed.judgement.check)
        ),
        Reason::Regression(how) => format!("Without it, {}.", harm(how)),
        Reason::SomeSeeds => "Without it, the target is met on only some seeds.".to_owned(),
        Reason::Companion => "It goes with the change above.".to_owned(),
    };
    let edit = &proposal.edit;
    ChangeJson {
        service: edit.service.clone(),
        key: edit.change.path(),
        from: if let OldValue::Value(value) = &edit.was {
            Some(value.to_string())
        } else {
            None
        },
        to: edit.change.value.to_string(),
        line: edit.change.replaces.as_ref().map(ToString::to_string),
        buys,
    }
}

fn difference(change: &ChangeJson, proposal: &Proposal) -> String {
    let ChangeJson { key, to, buys, .. } = change;
    let service = change
        .service
        .as_ref()
        .map_or(String::new(), |name| format!("in {name}: "));
    let place = match (&change.line, &proposal.edit.was) {
        _ if proposal.edit.is_inline => "set this in the service's code",
        (Some(line), _) => line,
        (None, OldValue::NoPolicy) => "a new policy, which your code must apply",
        (None, _) => "not set in the files",
    };
    match &change.from {
        Some(from) => {
            format!("- {service}{key}: {from}  # {place}\n+ {service}{key}: {to}\n    {buys}")
        }
        None => format!("+ {service}{key}: {to}  # {place}\n    {buys}"),
    }
}

fn room(factor: Option<u32>) -> String {
    match factor {
        None => "not even at the usual load".to_owned(),
        Some(1) => {
            "at the usual request rate and dependency latency, but not at twice both".to_owned()
        }
        Some(factor) if ROOM.last() == Some(&factor) => {
            format!(
                "up to {factor} times both the request rate and the dependency latency, or more"
            )
        }
        Some(factor) => {
            format!("up to {factor} times both the request rate and the dependency latency")
        }
    }
}

fn miss(UnmetCheck { plan, judgement }: &UnmetCheck) -> String {
    let check = checks::name(plan, &judgement.check);
    format!(
        "\"{check}\" fails in the scenario {} ({})",
        plan.name(),
        checks::seen(judgement)
    )
}

fn obstacle((missed, obstacle): &(Option<UnmetCheck>, Obstacle)) -> String {
    let why = match obstacle {
        Obstacle::NeedsFallback(dependency, what) => {
            format!("no setting makes requests succeed while {dependency} {}; that needs a fallback", fault(what))
        }
        Obstacle::Regression(how) => format!("the settings that meet it do worse than yours when there is no outage: {}", harm(how)),
        Obstacle::TooMuchWork => "the search reached its limit of work; shorter or quieter scenarios let it try more".to_owned(),
        Obstacle::NothingFound => {
            "no change that the search may make passes it along with the other checks. If you gave --pin, try pinning less. The search also refuses a change that repeats a write, causes a new finding, or does worse when there is no outage".to_owned()
        }
        Obstacle::SomeSeeds => "the expectations hold on some seeds, but not on all".to_owned(),
    };
    missed
        .as_ref()
        .map_or(why.clone(), |missed| format!("{}: {why}", miss(missed)))
}

fn harm(harm: &Regression) -> String {
    let what = match &harm.symptom {
        Symptom::BreakerOpens => "a breaker opens by chance".to_owned(),
        Symptom::FewerSucceed { now, before } => format!(
            "{} of requests get a live answer, down from {}",
            percent(*now),
            percent(*before)
        ),
        Symptom::CallsCutOff => "a timeout cuts off healthy calls".to_owned(),
        Symptom::Slower { p99_ms } => format!("the p99 rises to {}", millis(*p99_ms)),
        Symptom::CannotRun(error) => error.clone(),
    };
    match harm.traffic {
        Traffic::Flaky => format!("when {FLAKY_PERCENT}% of calls fail, {what}"),
        Traffic::Usual => format!("when nothing fails, {what}"),
        Traffic::Busy(factor) => format!("at {factor} times the rate and latency, {what}"),
    }
}
