//! The meters of bids.

use std::sync::Arc;
use std::time::Duration;

use gmap_common::App;
use gmap_common::database::Database;
use gmap_common::tasks::TaskError;
use gmap_common::telemetry::Counter;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::model::TenantCheck;
use super::store;

const LOOK_EVERY: Duration = Duration::from_secs(5);

/// New bids, by how their tenant was checked.
pub(super) struct Created([(TenantCheck, Counter); 4]);

impl Created {
    pub(super) fn new(app: &App) -> Self {
        let checks = [
            (TenantCheck::Live, "live"),
            (TenantCheck::Recent, "recent"),
            (TenantCheck::Stale, "stale"),
            (TenantCheck::Pending, "pending"),
        ];
        Self(checks.map(|(check, name)| {
            let tags = [("check", name)];
            (
                check,
                app.meters.counter("gmap.bids.stored", "New bids", &tags),
            )
        }))
    }

    pub(super) fn count(&self, check: TenantCheck) {
        if let Some((_, counter)) = self.0.iter().find(|(counted, _)| *counted == check) {
            counter.increment();
        }
    }
}

/// The pending bids when they were last looked at.
struct Backlog {
    bids: i64,
    oldest_age_seconds: Option<f64>,
    seen: Instant,
}

pub(super) fn watch_backlog(app: &App) {
    let latest = Arc::new(Mutex::new(None::<Backlog>));
    let (database, stored) = (app.database.clone(), Arc::clone(&latest));
    app.tasks.spawn("watch-pending-bids", move || {
        look(database.clone(), Arc::clone(&stored))
    });
    app.meters.observe(move |samples| {
        let Some(backlog) = &*latest.lock() else {
            return;
        };
        // It goes on growing while Postgres cannot be asked.
        let since = backlog.seen.elapsed().as_secs_f64();
        let age = backlog.oldest_age_seconds.map_or(0.0, |age| age + since);
        samples.gauge(
            "gmap.bids.pending",
            "Bids that wait for their tenant's check",
            &[],
            backlog.bids as f64,
        );
        samples.gauge(
            "gmap.bids.pending.oldest.age.seconds",
            "How long the oldest of them has waited",
            &[],
            age,
        );
    });
}

async fn look(database: Database, latest: Arc<Mutex<Option<Backlog>>>) -> Result<(), TaskError> {
    loop {
        let found = database
            .jobs()
            .run(async |db| store::backlog(db).await)
            .await;
        if let Ok((bids, oldest_age_seconds)) = found {
            *latest.lock() = Some(Backlog {
                bids,
                oldest_age_seconds,
                seen: Instant::now(),
            });
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
