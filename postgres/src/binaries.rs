//! Finds Postgres's programs on this machine, or has them downloaded.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::download;

const OLDEST: u32 = 15;
const DOWNLOADED: u32 = 17;
const PROGRAMS: [&str; 4] = ["postgres", "initdb", "psql", "pg_isready"];

/// The folder of programs to use. Existing data needs the major version that made it.
pub(crate) fn find(data_version: Option<u32>) -> Result<PathBuf> {
    let fits = |version| data_version.map_or(version >= OLDEST, |wanted| version == wanted);
    let mut installed = candidates().into_iter();
    match installed.find(|folder| major_version(folder).is_ok_and(fits)) {
        Some(folder) => Ok(folder),
        None => downloaded(&download::cache(), data_version),
    }
}

fn downloaded(cache: &Path, data_version: Option<u32>) -> Result<PathBuf> {
    let version = data_version.unwrap_or(DOWNLOADED);
    let folder = download::once(cache, version)
        .context("it could not be downloaded")
        .and_then(|folder| {
            major_version(&folder).context("the downloaded one does not run here")?;
            Ok(folder)
        });
    folder.map_err(|cause| {
        let wanted = match data_version {
            Some(version) => format!("{version}, which made this data,"),
            None => format!("{OLDEST} or later"),
        };
        anyhow::anyhow!(
            "Postgres {wanted} is not installed, and {cause:#}\n\
             Install it with one of these, or put its programs on PATH:\n  \
             sudo apt install postgresql          (Debian, Ubuntu)\n  \
             sudo pacman -S postgresql            (Arch)\n  \
             sudo dnf install postgresql-server   (Fedora)\n  \
             brew install postgresql@{version}           (macOS)"
        )
    })
}

fn candidates() -> Vec<PathBuf> {
    let on_path = which::which_all("initdb").into_iter().flatten();
    let mut folders: Vec<PathBuf> = on_path
        .filter_map(|initdb| Some(initdb.canonicalize().ok()?.parent()?.into()))
        .collect();
    folders.extend(first_line(Command::new("pg_config").arg("--bindir")).map(PathBuf::from));
    folders.extend(versions_in(Path::new("/usr/lib/postgresql"), ""));
    for homebrew in [
        "/opt/homebrew/opt",
        "/usr/local/opt",
        "/home/linuxbrew/.linuxbrew/opt",
    ] {
        folders.extend(versions_in(Path::new(homebrew), "postgresql"));
    }
    folders.extend(versions_in(&download::cache(), ""));
    folders
}

/// The `bin` of each folder in `parent` whose name starts with `prefix`, in descending order.
fn versions_in(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(parent) else {
        return Vec::new();
    };
    let mut folders = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            folders.push(entry.path().join("bin"));
        }
    }
    folders.sort_by(|a, b| b.cmp(a));
    folders
}

/// It runs every program, since each needs libraries of its own.
fn major_version(folder: &Path) -> Result<u32> {
    let mut line = String::new();
    for program in PROGRAMS {
        line = first_line(Command::new(folder.join(program)).arg("--version"))?;
    }
    let mut numbers = line.split(|c: char| !c.is_ascii_digit());
    numbers
        .find_map(|digits| digits.parse().ok())
        .context("it names no version")
}

fn first_line(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| command.get_program().display().to_string())?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.lines().next().unwrap_or_default().to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_download_that_does_not_run_is_not_repeated_and_says_why() {
        let cache = tempfile::tempdir().unwrap();
        let folder = cache.path().join("17/bin");
        std::fs::create_dir_all(&folder).unwrap();
        let broken = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lacks-a-library");
        symlink(broken, folder.join("postgres")).unwrap();

        let error = downloaded(cache.path(), None).unwrap_err().to_string();
        assert!(
            error.contains("does not run here: postgres: error while loading"),
            "{error}"
        );
        assert!(error.contains("libxml2.so.2") && error.contains("sudo apt install postgresql"));
    }
}
