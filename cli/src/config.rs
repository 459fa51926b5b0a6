//! `gmap config`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use gmap_properties::{ConfigError, Loader, Property};
use gmap_report::Terminal;
use gmap_scenario::plan::{Library, Rate};
use gmap_settings::{Application, Review, Usage, applications, loader_for};
use serde_json::{Value, json};

use crate::model::Stated;
use crate::say;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Spring's YAML or .properties files, ConfigMaps, or folders to search for them
    /// [default: SPRING_CONFIG_LOCATION]
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// The profiles to activate [default: the file's spring.profiles.active]
    #[arg(long, value_name = "NAMES")]
    profile: Option<String>,
    /// Also check a Resilience4j instance that your code uses but the file does not declare
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    instance: Vec<String>,
    /// Calls to each dependency from all replicas together, such as 33/s or 50/m
    #[arg(long)]
    rate: Option<Rate>,
    /// How many replicas share that rate
    #[arg(long, default_value_t = 1, requires = "rate", value_parser = clap::value_parser!(u32).range(1..))]
    replicas: u32,
    /// The longest that one call may take with all its retries, such as 800ms
    #[arg(long, value_name = "TIME", value_parser = <Duration as Property>::parse)]
    budget: Option<Duration>,
    #[command(flatten)]
    stated: Stated,
    /// The timeout that your code gives each client whose timeout is in no file, such as 2s
    #[arg(long, value_name = "TIME", value_parser = <Duration as Property>::parse)]
    read_timeout: Option<Duration>,
    /// Also show the defaults, and how each kind of failure is treated
    #[arg(long, visible_alias = "defaults")]
    all: bool,
    /// Exit 1 if there are warnings, which are about keys that have no effect
    #[arg(long)]
    strict: bool,
    /// Exit 1 if there are findings, which are settings that will fail in an outage. Exit 3 if the files do not show enough to tell
    #[arg(long)]
    fail_on_findings: bool,
    /// Print JSON, with durations in milliseconds; for several files or a folder, a list
    #[arg(long)]
    json: bool,
}

/// An exit status. Of the statuses of several applications, the last in this order wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Passed,
    Inconclusive,
    Failed,
    BadInput,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(match status {
            Status::Passed => 0,
            Status::Failed => 1,
            Status::BadInput => 2,
            Status::Inconclusive => 3,
        })
    }
}

pub(crate) fn report(arguments: &Arguments) -> Result<ExitCode> {
    let loader = match &arguments.paths[..] {
        [] => {
            let has_location = std::env::var_os("SPRING_CONFIG_LOCATION").is_some();
            ensure!(
                has_location,
                "name a file or a folder, as in `gmap config application.yml`"
            );
            Loader::new()
        }
        [file] if !file.is_dir() => Loader::new().file(file),
        paths => return report_each(paths, arguments),
    };
    let reviewed = Reviewed::new(loader, arguments)?;
    if arguments.json {
        say!("{:#}", reviewed.review.json());
    } else {
        say!("{}", reviewed.text(arguments));
    }
    require_settings(reviewed.review.has_settings(), arguments)?;
    Ok(reviewed.status(arguments).into())
}

/// A gate that has checked nothing must not pass.
fn require_settings(has_settings: bool, arguments: &Arguments) -> Result<()> {
    ensure!(
        has_settings || !(arguments.strict || arguments.fail_on_findings),
        "nothing was checked, since no Resilience4j setting was found"
    );
    Ok(())
}

/// A file that cannot be read does not hide the others.
fn report_each(paths: &[PathBuf], arguments: &Arguments) -> Result<ExitCode> {
    let (mut status, mut reports) = (Status::Passed, Vec::new());
    let (mut checked, mut bare, mut unread) = (Vec::new(), Vec::new(), Vec::new());
    for file in applications(paths)? {
        let name = file.display().to_string();
        let loader = if paths.contains(&file) {
            Loader::new().file(&file)
        } else {
            loader_for(&file)
        };
        match Reviewed::new(loader, arguments) {
            Ok(reviewed) => {
                reports.push(named(&file, reviewed.review.json()));
                // Beyond the warning that says so, an application without settings has nothing wrong.
                if !reviewed.review.has_settings()
                    && reviewed.review.application.warnings.len() == 1
                {
                    bare.push(name);
                    continue;
                } else if !arguments.json {
                    say!("==== {name}\n{}\n", reviewed.text(arguments));
                }
                status = status.max(reviewed.status(arguments));
                checked.push((name, reviewed.review));
            }
            Err(error) => {
                eprintln!("gmap: {error}");
                reports.push(named(&file, json!({ "error": error.to_string() })));
                unread.push(name);
                status = Status::BadInput;
            }
        }
    }
    let has_settings = checked.iter().any(|(_, review)| review.has_settings());
    if arguments.json {
        say!("{:#}", Value::Array(reports));
    } else {
        if !bare.is_empty() {
            say!("No Resilience4j settings in: {}\n", bare.join(", "));
        }
        print_table(unread, checked);
    }
    require_settings(has_settings, arguments)?;
    Ok(status.into())
}

/// Prints a row for each application, with the worst first.
fn print_table(unread: Vec<String>, mut checked: Vec<(String, Review)>) {
    let counts = |review: &Review| {
        (
            review.findings.len(),
            review.undecided.len(),
            review.application.warnings.len(),
        )
    };
    checked.sort_by_key(|(_, review)| std::cmp::Reverse(counts(review)));
    let mut rows = vec![
        ["Application", "Findings", "Undecided", "Warnings", ""]
            .map(str::to_owned)
            .into(),
    ];
    rows.extend(unread.into_iter().map(|name| {
        vec![
            name,
            "-".into(),
            "-".into(),
            "-".into(),
            "cannot be read".into(),
        ]
    }));
    for (name, review) in checked {
        let (findings, undecided, warnings) = counts(&review);
        let ids = BTreeSet::from_iter(review.findings.iter().map(|finding| finding.id));
        rows.push(vec![
            name,
            findings.to_string(),
            undecided.to_string(),
            warnings.to_string(),
            Vec::from_iter(ids).join(", "),
        ]);
    }
    if rows.len() > 1 {
        Terminal {
            results_are_json: false,
        }
        .table(&rows);
    }
}

fn named(file: &Path, mut report: Value) -> Value {
    report["file"] = file.display().to_string().into();
    report
}

struct Reviewed {
    profiles: Vec<String>,
    review: Review,
}

impl Reviewed {
    fn new(loader: Loader, arguments: &Arguments) -> Result<Self, ConfigError> {
        let loader = loader.profile(arguments.profile.as_deref().unwrap_or_default());
        let properties = loader.environment().load()?;
        let stated = gmap_settings::Stated {
            client: arguments.stated.client,
            is_rust: arguments
                .stated
                .library
                .map(|library| library == Library::Gmap),
        };
        let mut application = Application::read(&properties, stated)?;
        application.timeout_in_code = arguments.read_timeout;
        for name in &arguments.instance {
            application.declare(name);
        }
        let usage = Usage {
            rate: arguments
                .rate
                .map(|rate| rate.per_second() / f64::from(arguments.replicas)),
            budget: arguments.budget,
        };
        Ok(Self {
            profiles: properties.profiles().to_vec(),
            review: Review::new(application, usage),
        })
    }

    fn text(&self, arguments: &Arguments) -> String {
        let report = self.review.text(arguments.all);
        format!(
            "Profiles: {}\n{}",
            self.profiles.join(", "),
            report.trim_end()
        )
    }

    fn status(&self, arguments: &Arguments) -> Status {
        let has_warnings = !self.review.application.warnings.is_empty();
        let has_findings = !self.review.findings.is_empty();
        if (arguments.strict && has_warnings) || (arguments.fail_on_findings && has_findings) {
            Status::Failed
        } else if arguments.fail_on_findings && !self.review.undecided.is_empty() {
            Status::Inconclusive
        } else {
            Status::Passed
        }
    }
}
