//! `gmap simulate`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use gmap_report::about;
use gmap_scenario::judge::Outcome;
use gmap_scenario::plan::Time;
use gmap_simulator::{Settings, simulate};
use gmap_simulator::{doubt_the_client, headroom};
use serde_json::{Value, json};

use crate::flags::{Comparison, Flags};
use crate::model::Model;
use crate::results::{Results, exit_code};

const USUAL_LATENCY: Time = Time(Duration::from_millis(20));

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also find the highest request rate at which the expectations hold, and the lowest at which the system stays down after the outage
    #[arg(long)]
    headroom: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    comparison: Comparison,
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    model: Model,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { flags, model, .. } = arguments;
    let output = arguments.results.output()?;
    let variants = arguments.comparison.variants(flags)?;
    let mut results = Vec::new();
    for scenario in model.scenarios(flags, Some(USUAL_LATENCY))? {
        let mut outcomes = Vec::new();
        for variant in &variants {
            let plan = model.plan(
                variant.scenario.as_ref().unwrap_or(&scenario),
                &variant.flags,
            )?;
            let settings = Settings::load(&plan)?;
            for warning in settings.warnings() {
                crate::note!("warning: {warning}");
            }
            let mut outcome = Outcome::of(simulate(&plan, &settings, flags.seed())?);
            doubt_the_client(&mut outcome, flags.seed(), Settings::load)?;
            outcome.configuration = variant.label.clone().unwrap_or(plan.name());
            if outcomes.is_empty() {
                let (name, about, pipeline) = (plan.name(), about(&plan), &outcome.record.pipeline);
                output
                    .terminal
                    .line(&format!("\n== {name}, simulated: {about}\n{pipeline}"));
            }
            outcomes.push(outcome);
        }
        output.terminal.verdict(&outcomes);
        for outcome in outcomes.iter_mut().filter(|_| arguments.headroom) {
            output.terminal.line("Trying other rates…");
            let headroom = headroom(outcome, flags.seed())?;
            output.terminal.headroom(&outcome.configuration, &headroom);
            if let Value::Object(fields) = json!(headroom) {
                outcome.extra.extend(fields);
            }
        }
        results.push(outcomes);
    }
    Ok(exit_code(output.finish(&results)?))
}
