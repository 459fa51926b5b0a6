//! The commands that run GMAP's own services.

use std::process::ExitCode;

use gmap_scenario::plan::FaultKind;

use crate::runtime::block_on;
use crate::serve;
use crate::stack::{self, PartArguments, request_fault};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run Postgres and the services until Ctrl-C; the data is kept
    Up(stack::UpArguments),
    /// Stop userservice, bidservice or postgres in a running `gmap up`, until it is started again
    Stop(PartArguments),
    /// Start a part that was stopped or killed
    Start(PartArguments),
    /// Crash one part with `kill -9`; it stays down until it is started again
    Kill(PartArguments),
    #[command(hide = true)]
    Serve(serve::Arguments),
}

pub(crate) fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Up(arguments) => block_on(stack::up(arguments)),
        Command::Stop(part) => block_on(request_fault(part, Some(FaultKind::Stop))),
        Command::Start(part) => block_on(request_fault(part, None)),
        Command::Kill(part) => block_on(request_fault(part, Some(FaultKind::Kill))),
        Command::Serve(arguments) => serve::run(&arguments),
    }
}
