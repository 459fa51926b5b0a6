//! GMAP's own drills, which break a throw-away copy of its services.
//!
//! They are scenario files, run by the same engine, sender and judge as a user's. They plug into the
//! engine at two traits: `load.rs` is its `Client`, and `faults.rs` is its `Faults`.

mod api;
mod auto_sizing;
mod breaker;
mod catalog;
mod chaos;
mod checks;
mod closed_loop;
mod compose;
mod configuration;
mod environment;
mod failover;
mod faults;
mod ledger;
mod links;
mod load;
mod plug_in;
mod run;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use gmap_report::Terminal;
use gmap_scenario::judge::{Conclusion, Outcome};

use crate::flags::{Variant, is_file_name};
use crate::interruptions::Interruptions;
use crate::overlay::Overlay;
use crate::results::{Results, exit_code};
use crate::say;
use configuration::Configuration;
use plug_in::Run;

#[derive(clap::Args)]
#[group(id = "own")]
pub(crate) struct Arguments {
    /// List them
    #[arg(long, group = "instead")]
    list: bool,
    /// Protect bidservice's calls to userservice with only the Resilience4j policies of this name in --config
    #[arg(long, value_name = "NAME", requires = "config")]
    instance: Option<String>,
    /// Break GMAP's containers rather than local processes; run this in a clone of GMAP's repository
    #[arg(long)]
    compose: bool,
}

impl Arguments {
    /// Whether `names` are GMAP's own drills, rather than files.
    pub(crate) fn is_meant(&self, names: &[String]) -> Result<bool> {
        let are_files = names
            .first()
            .is_some_and(|name| !catalog::has(name) && is_file_name(name));
        ensure!(
            !are_files || (!self.compose && self.instance.is_none()),
            "--compose and --instance are for GMAP's own drills; a scenario says these things itself"
        );
        Ok(!are_files)
    }
}

pub(crate) async fn run(
    arguments: &Arguments,
    names: &[String],
    variants: &[Variant],
    results: &Results,
) -> Result<ExitCode> {
    if arguments.list {
        say!("{}", catalog::list(results.json)?);
        return Ok(ExitCode::SUCCESS);
    }
    let output = results.output()?;
    let mut results = Vec::new();
    let ended = run_all(arguments, names, variants, output.terminal, &mut results).await;
    let has_lost_bids = results.iter().flatten().any(ledger::has_lost_bids);
    let conclusion = match results.is_empty() {
        true => Conclusion::Inconclusive,
        false => output.finish(&results)?,
    };
    match ended {
        // Lost bids decide the exit status, whatever else went wrong.
        Err(error) if has_lost_bids => crate::note!("gmap: {error:#}"),
        ended => ended?,
    }
    Ok(exit_code(conclusion))
}

/// After an error, `results` still has what was seen until then.
async fn run_all(
    arguments: &Arguments,
    names: &[String],
    variants: &[Variant],
    terminal: Terminal,
    results: &mut Vec<Vec<Outcome>>,
) -> Result<()> {
    let mut interruptions = Interruptions::listen()?;
    let mut drills = Vec::new();
    for name in names {
        drills.extend(catalog::named(name, arguments.compose)?);
    }
    let mut configurations = Vec::new();
    for variant @ Variant { flags, label, .. } in variants {
        ensure!(
            variant.scenario.is_none(),
            "--compare: GMAP's own drills take settings or a profile"
        );
        let overlay = Overlay {
            profile: flags.profile.clone(),
            config: flags.config.clone(),
            instance: flags.config.as_ref().and(arguments.instance.clone()),
        };
        configurations.push(Configuration::read(overlay, label.as_deref()).await?);
    }
    let flags = &variants[0].flags;
    let seed = flags.seed.unwrap_or_else(|| fastrand::u32(..).into());
    // Every plan is checked before the first one runs.
    let plan = |drill| auto_sizing::plan(drill, &configurations, flags);
    let plans = drills.iter().map(plan).collect::<Result<Vec<_>>>()?;

    for (plan, drill) in plans.iter().zip(&drills) {
        let (mut outcomes, mut ended) = (Vec::new(), Ok(()));
        for configuration in &configurations {
            let run = Run {
                plan,
                plug_in: &drill.plug_in,
                configuration,
                seed,
                in_containers: arguments.compose,
            };
            if ended.is_ok() {
                ended = run.drill(terminal, &mut interruptions, &mut outcomes).await;
            }
        }
        terminal.verdict(&outcomes);
        results.extend(Some(outcomes).filter(|outcomes| !outcomes.is_empty()));
        ended.with_context(|| format!("the drill {} did not run to its end", plan.name()))?;
    }
    Ok(())
}
