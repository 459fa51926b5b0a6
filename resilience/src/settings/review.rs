//! `gmap config`'s view of a file: a summary and the findings first, and the details after.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use gmap_properties::{Property, Warning};
use serde_json::{Value as Json, json};

use super::effective::Settings;
use super::findings::{Finding, Usage, findings};
use super::keys::PolicyKind;
use super::summary::summary;

/// A file's settings, judged.
#[derive(Debug)]
pub struct Review {
    /// With an instance for each config that would otherwise not be shown.
    pub settings: Settings,
    /// What will go wrong in an outage.
    pub findings: Vec<Finding>,
}

impl Settings {
    /// A summary of each instance, what will go wrong in an outage, the warnings, and every value
    /// with its source. It is for people, and may change.
    pub fn report(&self) -> String {
        Review::new(self.clone(), Usage::default()).text(true)
    }
}

impl Review {
    /// Judges `settings`.
    pub fn new(mut settings: Settings, usage: Usage) -> Self {
        // In a section with no instances, code makes them from the configs.
        let sections = settings
            .modules
            .values()
            .filter(|module| module.instances.is_empty());
        let unused: BTreeSet<_> = sections
            .flat_map(|module| module.configs.keys().cloned())
            .collect();
        for name in unused {
            settings.declare(&name);
        }
        if settings.names().is_empty() {
            let message =
                "no setting was found. They may be under a profile, in another file, or in code.";
            settings
                .warnings
                .push(Warning::new("resilience4j", message));
        }
        let findings = findings(&settings, usage);
        Self { settings, findings }
    }

    /// [`Settings::report_json`], with the findings.
    pub fn json(&self) -> Json {
        let to_json = |finding: &Finding| {
            let Finding {
                id,
                instance,
                lines,
                message,
                fix,
            } = finding;
            json!({ "id": id, "instance": instance, "lines": lines, "message": message, "fix": fix })
        };
        let mut report = self.settings.json();
        report["findings"] = self.findings.iter().map(to_json).collect();
        report
    }

    /// For people. `everything` adds the defaults, and how each kind of failure is treated.
    pub fn text(&self, everything: bool) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = self.write(&mut text, everything);
        text
    }

    fn write(&self, out: &mut String, everything: bool) -> fmt::Result {
        let settings = &self.settings;
        for name in settings.names() {
            self.write_summary(out, name)?;
        }
        writeln!(out, "\nFindings: {}", self.findings.len())?;
        for finding in &self.findings {
            writeln!(out, "  {} ({})", finding.instance, finding.lines.join(", "))?;
            writeln!(out, "    {}\n    Fix: {}", finding.message, finding.fix)?;
        }
        writeln!(out, "\nWarnings: {}", settings.warnings().len())?;
        for warning in settings.warnings() {
            writeln!(out, "  {}\n    {}", warning.key, warning.message)?;
        }
        settings.write_details(out, everything)
    }

    fn write_summary(&self, out: &mut String, name: &str) -> fmt::Result {
        let settings = &self.settings;
        writeln!(out, "\n{name}: {}", settings.nesting(name))?;
        for (kind, _) in settings.members(name).unwrap_or_default() {
            let is_the_gateways =
                kind == PolicyKind::TimeLimiter && settings.clients.gateway_limits_time;
            let note = if is_the_gateways {
                " (Spring Cloud Gateway gives each breaker one)"
            } else {
                ""
            };
            writeln!(
                out,
                "  {:<15} {}{note}",
                kind.section(),
                summary(settings.instance(kind, name))
            )?;
        }
        if let Some(timeout) = settings.clients.timeout(name) {
            write!(
                out,
                "  {:<15} {} waits {} for an answer",
                "client",
                timeout.client,
                timeout.read.show()
            )?;
            if !timeout.connect.is_zero() {
                write!(out, ", after up to {} to connect", timeout.connect.show())?;
            }
            let origin = timeout.origin.as_ref().map(ToString::to_string);
            writeln!(out, " ({})", origin.as_deref().unwrap_or("its default"))?;
        }
        match settings.worst_case(name) {
            Some(time) => writeln!(out, "  One call takes at most {}.", time.show()),
            None => writeln!(out, "  One call has no time limit under this name."),
        }
    }
}
