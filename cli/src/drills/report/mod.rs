//! The drills' results as one page that needs nothing else.

mod charts;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::outcome::Outcome;
use super::terminal::pass_or_fail;

pub(super) struct Destination {
    file: PathBuf,
    folder: PathBuf,
}

impl Destination {
    /// Checked first, so that a typing mistake does not cost a whole run.
    pub(super) fn check(file: &Path) -> Result<Self> {
        let folder = file
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        ensure!(
            !file.is_dir(),
            "--report: {} is a folder; give a file's name",
            file.display()
        );
        tempfile::tempfile_in(folder)
            .with_context(|| format!("--report: cannot write in {}", folder.display()))?;
        Ok(Self {
            file: file.to_owned(),
            folder: folder.to_owned(),
        })
    }

    pub(super) fn write(&self, results: &[Vec<Outcome>]) -> Result<()> {
        std::fs::write(&self.file, page(results).into_string())
            .with_context(|| format!("cannot write {}", self.file.display()))?;
        if nix::unistd::geteuid().is_root() {
            // In a container, root writes to a folder that belongs to the user outside.
            let folder = self.folder.metadata()?;
            let _ = std::os::unix::fs::lchown(&self.file, Some(folder.uid()), Some(folder.gid()));
        }
        eprintln!("The report is in {}", self.file.display());
        Ok(())
    }
}

fn page(results: &[Vec<Outcome>]) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "GMAP drill report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { main { @for outcomes in results { (drill(outcomes)) } } }
        }
    }
}

fn drill(outcomes: &[Outcome]) -> Markup {
    let Some(first) = outcomes.first() else {
        return html! {};
    };
    let scales = charts::Scales::shared_by(outcomes);
    html! {
        section {
            h1 { (first.drill.name()) }
            p.note {
                (first.drill.what_breaks()) ", at " (first.rate) " bids a second. "
                "The shaded time is the outage."
            }
            (charts::legend())
            div.runs {
                @for outcome in outcomes {
                    article {
                        h2 { (outcome.configuration) " " (verdict(outcome.passed)) }
                        p.note { code { (outcome.pipeline) } }
                        (charts::all(outcome, &scales))
                    }
                }
            }
            div.scroll { table {
                tr {
                    td {}
                    @for outcome in outcomes { th scope="col" { (outcome.configuration) } }
                }
                @for (at, promise) in first.promises.iter().enumerate() {
                    tr {
                        th scope="row" { (promise.promise) }
                        @for outcome in outcomes {
                            @let promise = &outcome.promises[at];
                            td { (verdict(promise.held)) " " (promise.seen) }
                        }
                    }
                }
                @for (at, figure) in first.figures.rows().iter().enumerate() {
                    tr {
                        th scope="row" { (figure.name) }
                        @for outcome in outcomes { td { (outcome.figures.rows()[at].value) } }
                    }
                }
            } }
        }
    }
}

fn verdict(held: bool) -> Markup {
    html! { span.verdict.failed[!held] { (pass_or_fail(held)) } }
}
