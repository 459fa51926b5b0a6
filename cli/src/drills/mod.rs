//! `gmap drill`: breaks a throw-away stack under load, and checks its promises.

mod api;
mod catalog;
mod compose;
mod figures;
mod ledger;
mod load;
mod outage;
mod outcome;
mod plan;
mod promises;
mod record;
mod report;
mod run;
mod setup;
mod target;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::overlay::Overlay;
use crate::say;
use catalog::Drill;
use outcome::Outcome;
use plan::{Plan, Shape};
use setup::Setup;
use target::Target;
use terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The drill to run, or `all`
    #[arg(required_unless_present = "list")]
    name: Option<String>,
    /// List the drills
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    overlay: Overlay,
    /// Run the same outage under this configuration too; may be given several times
    #[arg(long, value_name = "FILE-OR-PROFILE")]
    compare: Vec<String>,
    /// Break containers rather than local processes; run it in the checkout
    #[arg(long)]
    compose: bool,
    /// Write the results and their charts as one page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print the results as JSON, and the progress to standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shape: Shape,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    if arguments.list {
        say!("{}", terminal::catalog(arguments.json));
        return Ok(ExitCode::SUCCESS);
    }
    let mut interrupted = std::pin::pin!(gmap_common::internal::shutdown_signal());
    let drills = Drill::named(arguments.name.as_deref().unwrap_or_default())?;
    let setups = Setup::all(&arguments.overlay, &arguments.compare).await?;
    let plans = drills
        .into_iter()
        .map(|drill| Plan::new(drill, &setups, &arguments.shape))
        .collect::<Result<Vec<_>>>()?;
    let report = arguments
        .report
        .as_deref()
        .map(report::Destination::check)
        .transpose()?;
    let terminal = Terminal {
        results_are_json: arguments.json,
    };
    gmap_common::internal::allow_many_sockets();

    let mut results: Vec<Vec<Outcome>> = Vec::new();
    for plan in &plans {
        let mut outcomes = Vec::new();
        for setup in &setups {
            terminal.announce(plan, setup, arguments.compose);
            let mut target = Target::new(setup, plan.drill, arguments.compose).await?;
            let outcome = tokio::select! {
                outcome = run::run(&mut target, plan, setup, terminal) => Some(outcome),
                () = &mut interrupted => None,
            };
            target.remove().await;
            let Some(outcome) = outcome else {
                bail!("interrupted; the drill's stack has been removed")
            };
            let could_not_run = || format!("the drill {} could not be run", plan.drill.name());
            outcomes.push(outcome.with_context(could_not_run)?);
        }
        terminal.verdict(&outcomes);
        results.push(outcomes);
    }
    terminal.summary(&results)?;
    if let Some(destination) = report {
        destination.write(&results)?;
    }
    if results.iter().flatten().any(|outcome| !outcome.passed) {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
