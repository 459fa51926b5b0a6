//! What bidservice adds to its monitor page.

use axum::http::Method;
use gmap_common::App;
use gmap_common::admin::{Chart, Demo, Table};
use gmap_common::client::Request;
use gmap_common::config::ConfigError;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::bids::{self, OUTCOMES};

const DEMO_TENANT: &str = "demo";

pub(crate) fn register(app: &mut App) -> Result<(), ConfigError> {
    app.admin.chart(Chart {
        noun: "bid",
        route: Some("POST /bid"),
        outcomes: &OUTCOMES,
    });

    app.admin
        .background_breaker("bidservice-jobs", "only the lookups of background jobs");

    let userservice = app.client("userservice")?;
    let bid = json!({ "bidname": "demo bid", "tenant": { "tenantId": DEMO_TENANT } });
    app.admin.demo(Demo::new("/bid", &bid, move || {
        let userservice = userservice.clone();
        let create = Request::new(Method::POST, "/tenant", &[])
            .json(json!({ "tenantId": DEMO_TENANT, "organizationName": "Demo" }));
        // It may exist already, or userservice may be down; the bid's own answer will show that.
        async move { drop(userservice.send_unguarded::<IgnoredAny>(&create).await) }
    }));

    let database = app.database.clone();
    app.admin.panel(move || {
        let database = database.clone();
        async move {
            let Ok(backlog) = database
                .jobs()
                .run(async |db| bids::largest_backlogs(db).await)
                .await
            else {
                return Table::unavailable("Pending bids");
            };
            Table::new(
                "Pending bids",
                &["Tenant", "Bids"],
                backlog.iter().map(|row| json!(row)),
            )
        }
    });
    Ok(())
}
