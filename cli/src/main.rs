//! `gmap`: runs GMAP without Docker, and finds, explains, predicts, fixes and proves what breaks any system.
//!
//! Exit status: 0 fine, 1 a check failed, 2 bad input or a failed output, 3 inconclusive.

mod config;
mod drill;
mod explore;
mod flags;
mod interruptions;
mod model;
#[cfg(feature = "system")]
mod overlay;
#[cfg(feature = "system")]
mod own;
mod results;
mod runtime;
#[cfg(feature = "system")]
mod serve;
#[cfg(feature = "system")]
mod services;
mod sidecar;
mod simulate;
#[cfg(feature = "system")]
mod stack;
#[cfg(feature = "system")]
mod system;
mod tune;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gmap_report::require_whole_output;

use runtime::block_on;

/// As in the services' own programs.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Prints a line to standard output.
macro_rules! say {
    ($($arguments:tt)*) => { gmap_report::print_line(&format!($($arguments)*)) };
}
/// Prints a line to standard error.
macro_rules! note {
    ($($arguments:tt)*) => { gmap_report::print_note(&format!($($arguments)*)) };
}
pub(crate) use {note, say};

const TERMS: &str = "\
A scenario is a YAML file that gives a service, its dependencies, a load, the phases of an outage, and checks.
`gmap drill --init` writes one for you to fill in.

Exit status: 0 if all is well, 1 if a check failed, 2 for bad input, and 3 if something could not be measured.";

/// A bid system that keeps working while its parts fail, and tools that test how your own services cope.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
#[cfg_attr(not(feature = "system"), command(after_help = TERMS))]
#[cfg_attr(
    feature = "system",
    command(after_help = format!("With no command, this is `gmap up`.\n\n{TERMS}"))
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[cfg(feature = "system")]
    #[command(flatten)]
    up: stack::UpArguments,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(feature = "system")]
    #[command(flatten)]
    System(system::Command),
    /// Find what breaks a system, and how it really calls its dependencies
    Explore(explore::Arguments),
    /// Show what Resilience4j files really set, and what will go wrong in an outage
    Config(config::Arguments),
    /// Predict an outage from the settings, in a second
    Simulate(simulate::Arguments),
    /// Find the smallest change to the settings with which a scenario's checks pass
    Tune(tune::Arguments),
    /// Break your service's dependency, or GMAP's, under load, and check what must hold
    Drill(drill::Arguments),
    #[command(subcommand, hide = true)]
    Sidecar(sidecar::Command),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.command {
        #[cfg(feature = "system")]
        None => block_on(stack::up(arguments.up)),
        #[cfg(not(feature = "system"))]
        None => Err(anyhow::anyhow!("name a command; `gmap --help` lists them")),
        #[cfg(feature = "system")]
        Some(Command::System(command)) => system::run(command),
        Some(Command::Explore(arguments)) => block_on(explore::run(arguments)),
        Some(Command::Sidecar(command)) => sidecar::run(&command),
        Some(Command::Config(arguments)) => config::report(&arguments),
        Some(Command::Simulate(arguments)) => simulate::run(&arguments),
        Some(Command::Tune(arguments)) => tune::run(&arguments),
        Some(Command::Drill(arguments)) => block_on(drill::run(arguments)),
    };
    let result = result.and_then(|code| require_whole_output().map(|()| code));
    result.unwrap_or_else(|error| {
        note!("gmap: {error:#}");
        ExitCode::from(2)
    })
}
