//! `gmap explore`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gmap_explore::Explorer;
use gmap_live::Interrupted;
use gmap_report::{Found, all_written};
use gmap_scenario::judge::Conclusion;
use gmap_scenario::plan::{Scenario, Time};

use crate::flags::CopyFlags;
use crate::interruptions::Interruptions;
use crate::results::{Results, exit_code};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A Compose file, of which GMAP starts a copy; or a scenario file, such as `gmap drill --init` writes
    file: PathBuf,
    /// Further Compose files, which are laid over the first
    #[arg(value_name = "OVERRIDE")]
    further_files: Vec<PathBuf>,
    #[command(flatten)]
    copy: CopyFlags,
    /// A request to explore, such as http://localhost:8080/product. With a Compose file, give this flag at least once, and use a port that the file publishes
    #[arg(long, value_name = "URL")]
    get: Vec<String>,
    /// How long to wait before saying that a call has no timeout
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Time,
    /// Fail only the calls to or from this service
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Write scenarios to this folder: one for each finding, for `gmap drill`, and model.yml, for `gmap simulate`
    #[arg(long, value_name = "DIR")]
    write: Option<PathBuf>,
    #[command(flatten)]
    results: Results,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    let patience = arguments.patience.0;
    ensure!(
        (1..=600).contains(&patience.as_secs()),
        "--patience: expected from 1s to 10m"
    );
    gmap_live::allow_many_sockets();
    let mut scenario = scenario(&arguments.file, &arguments.further_files, &arguments.get)?;
    arguments.copy.apply(&mut scenario)?;
    let mut explorer = Explorer::new(scenario, patience)?;
    if let Some(name) = &arguments.only {
        explorer.restrict_to(name).context("--only")?;
    }
    let plan = explorer.plan();
    gmap_live::check(&plan)?;
    let found = arguments.write.as_deref().map(Found::check).transpose()?;
    let output = arguments.results.output()?;

    let mut interruptions = Interruptions::listen()?;
    let explore = async |system: &mut _| explorer.explore(system, &output.terminal).await;
    let ended = gmap_live::for_exploration(
        &plan,
        Arc::new(output.terminal),
        interruptions.next(),
        explore,
    )
    .await;
    let Some(exploration) = explorer.results() else {
        return ended.map(|()| exit_code(Conclusion::Inconclusive));
    };
    let (files, written) = found.map_or((Vec::new(), Ok(())), |found| found.write(&exploration));
    output.terminal.exploration(&exploration, &files)?;
    // After Ctrl-C, what was found is the result.
    let ended = ended.or_else(|error| {
        if error.is::<Interrupted>() {
            Ok(())
        } else {
            Err(error)
        }
    });
    all_written([ended, written, output.write_exploration(&exploration)])?;
    Ok(exit_code(exploration.conclusion()))
}

fn scenario(file: &Path, further_files: &[PathBuf], urls: &[String]) -> Result<Scenario> {
    let is_compose = Scenario::is_compose_file(file)?;
    ensure!(
        is_compose || further_files.is_empty(),
        "give one scenario, or else Compose files"
    );
    ensure!(
        is_compose || urls.is_empty(),
        "--get is for a Compose file; a scenario has its requests under `load`"
    );
    ensure!(
        !is_compose || !urls.is_empty(),
        "say which request to explore, as in `--get http://localhost:8080/product`"
    );
    match is_compose {
        true => Scenario::of_compose(file, further_files, urls),
        false => Scenario::read(file),
    }
}
