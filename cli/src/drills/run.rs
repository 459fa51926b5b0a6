//! One drill under one configuration, from its first bid to its verdict.

use std::sync::Arc;

use anyhow::Result;
use tokio::time::Instant;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::figures::{Figures, Second};
use super::ledger::Ledger;
use super::load::{self, Load};
use super::outage;
use super::outcome::Outcome;
use super::plan::{Plan, RESTORED};
use super::promises;
use super::record::{Record, Recorder};
use super::setup::Setup;
use super::target::Target;
use super::terminal::Terminal;

pub(super) async fn run(
    target: &mut Target,
    plan: &Plan,
    setup: &Setup,
    terminal: Terminal,
) -> Result<Outcome> {
    target.start().await?;
    load::create_tenants(&target.api).await?;

    let recorder = Arc::new(Recorder {
        began: Instant::now(),
        record: Record::default().into(),
    });
    let load = Load {
        api: target.api.clone(),
        plan: plan.clone(),
        recorder: Arc::clone(&recorder),
        requests: TaskTracker::new(),
    };
    // In tasks of their own, since starting and stopping Postgres blocks this one.
    let watcher = in_background(load.clone().watch(setup.breaker_name.clone()));
    let progress = in_background(terminal.follow(Arc::clone(&recorder)));
    for (phase, length) in plan.lengths.into_iter().enumerate() {
        outage::before(phase, plan, target).await?;
        recorder.record.lock().boundaries.push(recorder.now());
        let began = Instant::now();
        let _sender = in_background(load.clone().send_in(phase));
        outage::during(phase, plan, target).await?;
        // Newcomers start only now: a userservice that is still stopping could answer for them.
        let _newcomers = in_background(load.clone().send_newcomers_in(phase));
        if phase == RESTORED {
            // However long the repair took, the whole phase follows it.
            recorder.record.lock().repaired = recorder.now();
            tokio::time::sleep(length).await;
        }
        tokio::time::sleep_until(began + length).await;
    }
    recorder.record.lock().boundaries.push(recorder.now());
    load.requests.close();
    load.requests.wait().await;
    drop(watcher);
    drop(progress);

    let record = recorder.record.lock().clone();
    let ledger = Ledger::reconcile(&target.api, &record.acknowledged).await?;
    let figures = Figures::of(&record);
    let promises = promises::check(plan, setup, &record, &figures, &ledger);
    Ok(Outcome {
        drill: plan.drill,
        configuration: setup.label.clone(),
        pipeline: setup.pipeline.clone(),
        rate: plan.rate,
        passed: promises.iter().all(|promise| promise.held),
        ledger,
        promises,
        figures,
        seconds: Second::all(&record),
        record,
    })
}

fn in_background(work: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(work))
}
