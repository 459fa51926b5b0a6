//! Shows outcomes: on the terminal, as JSON, as a page, and for CI.

mod charts;
mod junit;
mod report;
mod table;
mod terminal;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use terminal::Terminal;

use crate::Outcome;

/// Where the results go.
pub struct Output {
    pub terminal: Terminal,
    report: Option<Destination>,
    junit: Option<Destination>,
}

impl Output {
    pub fn new(is_json: bool, report: Option<&Path>, junit: Option<&Path>) -> Result<Self> {
        Ok(Self {
            terminal: Terminal {
                results_are_json: is_json,
            },
            report: report
                .map(|file| Destination::check("--report", file))
                .transpose()?,
            junit: junit
                .map(|file| Destination::check("--junit", file))
                .transpose()?,
        })
    }

    /// Each of `results` holds runs that are compared. It says whether all passed.
    pub fn finish(&self, results: &[Vec<Outcome>]) -> Result<bool> {
        self.terminal.summary(results)?;
        self.write_files(results)?;
        Ok(results.iter().flatten().all(|outcome| outcome.passed))
    }

    pub fn write_files(&self, results: &[Vec<Outcome>]) -> Result<()> {
        if let Some(destination) = &self.report {
            destination.write(&report::page(results).into_string())?;
        }
        if let Some(destination) = &self.junit {
            destination.write(&junit::xml(results)?)?;
        }
        Ok(())
    }
}

/// A file that is to be written at the end.
pub struct Destination {
    file: PathBuf,
    folder: PathBuf,
}

impl Destination {
    /// Checked first, so that a typing mistake does not cost a whole run.
    pub fn check(flag: &str, file: &Path) -> Result<Self> {
        let folder = file
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        ensure!(
            !file.is_dir(),
            "{flag}: {} is a folder; give a file's name",
            file.display()
        );
        tempfile::tempfile_in(folder)
            .with_context(|| format!("{flag}: cannot write in {}", folder.display()))?;
        Ok(Self {
            file: file.to_owned(),
            folder: folder.to_owned(),
        })
    }

    pub fn write(&self, text: &str) -> Result<()> {
        std::fs::write(&self.file, text)
            .with_context(|| format!("cannot write {}", self.file.display()))?;
        if nix::unistd::geteuid().is_root() {
            // In a container, root writes to a folder that belongs to the user outside.
            let folder = self.folder.metadata()?;
            let _ = std::os::unix::fs::lchown(&self.file, Some(folder.uid()), Some(folder.gid()));
        }
        eprintln!("Wrote {}", self.file.display());
        Ok(())
    }
}
