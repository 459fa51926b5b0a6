//! An exploration's progress and results as text, and as JSON.

use std::any::Any;
use std::path::PathBuf;
use std::time::Duration;

use gmap_explore::{Exploration, RouteResult, Stage};
use gmap_scenario::judge::Conclusion;
use gmap_scenario::plan::Time;
use serde::Serialize;

use super::omissions::request;
use super::{Listed, findings, not_tried, routes, unused_acceptances, verdict};
use crate::flaws::{FlawJson, HopJson, Named, need, policy};
use crate::streams::print_json;
use crate::terminal::Terminal;
use crate::words::counted;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ExplorationJson<'e> {
    conclusion: Conclusion,
    calls: Vec<CallJson<'e>>,
    findings: Vec<FindingJson<'e>>,
    unused_acceptances: Vec<String>,
    not_tried: Vec<String>,
}

#[derive(Serialize)]
struct CallJson<'e> {
    route: &'e str,
    #[serde(flatten)]
    hop: HopJson<'e>,
}

#[derive(Serialize)]
struct FindingJson<'e> {
    route: &'e str,
    #[serde(flatten)]
    words: FlawJson<'e>,
    accepted: bool,
    /// As `--fault` takes it.
    fault: String,
    scenario: Option<String>,
}

impl gmap_explore::Progress for Terminal {
    fn began(&self, stage: Stage) {
        self.line(match stage {
            Stage::ClientFaults => {
                "Trying stalled bodies, 400s, 429s, connection faults and health checks."
            }
            Stage::Bursts => "Trying bursts of errors and of hanging calls.",
        });
    }

    fn waiting(&self, what: &str, limit: Duration) -> Box<dyn Any> {
        Box::new(gmap_live::Progress::waiting(self, what, Some(limit)))
    }

    fn learned(&self, route: &str, calls: usize) {
        self.line(&format!("{route} makes {}.", counted(calls, "call")));
    }

    fn studied(&self, number: usize, of: usize, from: &str, to: &str, findings: &[&str]) {
        self.line(format!("[{number}/{of}] {from} -> {to}  {}", findings.join(", ")).trim_end());
    }
}

impl Terminal {
    /// `files` has the scenario of each finding, if they were written.
    pub fn exploration(
        self,
        exploration: &Exploration,
        files: &[Option<PathBuf>],
    ) -> serde_json::Result<()> {
        let mut calls = Vec::new();
        for (route, result, named) in routes(exploration) {
            let mut rows = Vec::new();
            add_branches(named, result, None, "", &mut rows);
            let entry = exploration
                .plan
                .scenario
                .service
                .name
                .as_ref()
                .map(|name| format!(", sent to {name}"));
            self.line(&format!("\n{}{}", route.title(), entry.unwrap_or_default()));
            self.table(&rows);
            calls.extend(result.map.iter().map(|hop| CallJson {
                route: &route.name,
                hop: named.hop(hop),
            }));
        }
        self.line("\nEach line gives a call, whether the request needs it, its timeout × its attempts, and the pauses between them.");
        let listed = findings(exploration);
        let file_of = |it: &Listed<'_>| Some(files.get(it.place)?.as_ref()?.display().to_string());
        self.line(&format!(
            "\nFindings: {}, from {} experiments",
            listed.len(),
            exploration.experiments
        ));
        listed.iter().for_each(|it| self.finding(it, file_of(it)));
        if listed
            .iter()
            .any(|it| ["no-timeout", "slow-body"].contains(&it.words.id))
        {
            self.line(&format!(
                "  \"Never\" means not within the patience of {}.",
                Time(exploration.patience)
            ));
        }
        let failing = Vec::from_iter(
            listed
                .iter()
                .filter(|it| it.finding.fails_the_run())
                .map(Listed::acceptance),
        );
        if !failing.is_empty() {
            let lines = failing.join("\n  ");
            self.line(&format!("\nTo accept a finding, paste its line into a scenario file, give the reason, and explore that file.\n`gmap drill --init` writes a first one.\naccept:\n  {lines}"));
        }
        let (unused_acceptances, not_tried) =
            (unused_acceptances(exploration), not_tried(exploration));
        self.list(
            "\nThese entries of `accept` no longer match a finding, and can be deleted:",
            &unused_acceptances,
        );
        self.list("\nNot tried:", &not_tried);
        self.line(&format!("\n{}", verdict(exploration)));
        if !self.results_are_json {
            return Ok(());
        }
        let findings = listed.into_iter().map(|it| FindingJson {
            route: &it.route.name,
            accepted: it.finding.accepted.is_some(),
            fault: format!(
                "{}={}",
                exploration.plan.name_of_caller(Some(it.finding.failed.to)),
                it.finding.fault
            ),
            scenario: file_of(&it),
            words: it.words,
        });
        print_json(&ExplorationJson {
            conclusion: exploration.conclusion(),
            calls,
            findings: findings.collect(),
            unused_acceptances,
            not_tried,
        })
    }

    fn finding(self, listed: &Listed<'_>, file: Option<String>) {
        let FlawJson {
            id, message, fix, ..
        } = &listed.words;
        self.line(&format!("  [{}] {id}: {message}", listed.severity()));
        match &listed.finding.accepted {
            Some(reason) => self.line(&format!("    Because: {reason}")),
            None => self.line(&format!("    Fix: {fix}")),
        }
        if let Some(file) = file.as_deref().and_then(|it| shlex::try_quote(it).ok()) {
            let separator = if file.starts_with(['-']) { "-- " } else { "" };
            self.line(&format!("    Test: gmap drill {separator}{file}"));
        }
    }
}

/// A call that several others lead to stands under each, but what it leads to only under the first.
fn add_branches(
    named: Named<'_>,
    route: &RouteResult,
    parent: Option<usize>,
    stem: &str,
    rows: &mut Vec<Vec<String>>,
) {
    let Named { plan, map } = named;
    let is_child = |hop: &usize| {
        parent.map_or(map[*hop].parents.is_empty(), |it| {
            map[*hop].parents.contains(&it)
        })
    };
    let children = Vec::from_iter((0..map.len()).filter(is_child));
    for &child in &children {
        let hop = &map[child];
        let (fork, below) = if children.last() == Some(&child) {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        let waits =
            Vec::from_iter(hop.waits.iter().take(5).map(|wait| Time(*wait).to_string())).join(", ");
        let waits = (!waits.is_empty()).then(|| format!(", waits {waits}"));
        let limit = hop.max_at_once.map(|it| format!(", {it} at once"));
        let findings = route.findings.iter().filter(|it| it.flaw.hop == child);
        let after = hop
            .after
            .map(|_| format!("if {} fails", plan.name_of_caller(hop.after)));
        let worker = hop
            .from
            .filter(|_| parent.is_none())
            .map(|_| format!("{} -> ", plan.name_of_caller(hop.from)));
        rows.push(vec![
            format!(
                "{stem}{fork}{}{}",
                worker.unwrap_or_default(),
                plan.name_of_caller(Some(hop.to))
            ),
            request(&hop.request),
            after.unwrap_or(need(hop).to_owned()),
            policy(hop) + &waits.unwrap_or_default() + &limit.unwrap_or_default(),
            Vec::from_iter(findings.map(|it| format!("! {}", it.flaw.kind.id()))).join(" "),
        ]);
        if hop.parents.first() == parent.as_ref() {
            add_branches(named, route, Some(child), &format!("{stem}{below}"), rows);
        }
    }
}
